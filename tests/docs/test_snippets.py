"""Each page's snippets run in order, in a folder that holds what the page takes a reader to have."""

import configparser
import json
import re
import shutil
import sys
import tomllib
import types
from pathlib import Path

import pytest

import nnspec
from nnspec.catalog import arguments
from nnspec.catalog.layers import base
from nnspec.graph import layer
from tests.data.support import class_folders, noise, save_image, write
from tests.docs.pages import PAGES, ROOT, snippets, title
from tests.docs.shell import run_line

FAULT = re.compile(r"(?m)^error\[([\w-]+)\]")
BASE = "lenet"
"""A fragment, which has no layers of its own, extends this."""

PROPS = {
    "seven.png": lambda sample: save_image("seven.png", noise(28, 28)),
    "plays.txt": lambda sample: write("plays.txt", "ROMEO: What light is that?\n" * 40),
    "photos": lambda sample: class_folders("photos", ["cat", "dog"]),
    "houses.csv": lambda sample: write("houses.csv", "town,rooms,price\n" + "Bern,2,400\nOslo,3,550\n" * 9),
    "moved/here": lambda sample: shutil.copytree(sample, "moved/here"),
    "net.toml": lambda sample: run_line("nnspec new net"),
    "runs/lenet-1": lambda sample: nnspec.train("lenet", "mnist-sample", epochs=1, progress=False),
    "specs/": lambda sample: shutil.copytree(ROOT / "specs", "specs", dirs_exist_ok=True),
    "nnspec graph\n": lambda sample: write("specs/mlp.toml", (ROOT / "specs/mlp.toml").read_bytes()),
}
"""Each is made when a snippet first mentions it, unless the page has made it."""


def own_name(snippet):
    """A snippet that is a file says so in its first line."""
    named = re.match(r"# (\S+\.(?:toml|py))\b", snippet.text)
    return named[1] if named else None


def check_spec(snippet, following):
    tree = tomllib.loads(snippet.text) if snippet.language == "toml" else json.loads(snippet.text)
    file = own_name(snippet) or f"{tree.get('name', 'snippet')}.{snippet.language}"
    write(file, snippet.text)
    if not tree.keys() & {"layers", "extends"}:
        if snippet.language == "json":
            return
        file = write("completed.toml", f'extends = "{BASE}"\n{snippet.text}')
    report = nnspec.check(file)
    shown = {code for each in following for code in FAULT.findall(each.text)}
    assert report.ok or {error.code for error in report.errors} <= shown, "\n".join(map(str, report.errors))


def run_python(snippet, module):
    if name := own_name(snippet):
        write(name, snippet.text)
    exec(compile("\n" * snippet.line + snippet.text, snippet.page, "exec"), vars(module))


def run_shell(snippet, following):
    fails = any(FAULT.search(each.text) for each in following[:1])
    for line in snippet.text.replace("\\\n", " ").splitlines():
        if result := run_line(line):
            assert result.exit_code in (0, fails), f"{line}\n{result.output}"


def run_console(snippet):
    """The output shown is part of the real one, but for lines that `...` cuts short."""
    for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", snippet.text):
        if result := run_line(line):
            assert result.exit_code == bool(FAULT.search(shown)), f"{line}\n{result.output}"
            for piece in re.split(r"\n|\.\.\.", shown):
                assert piece.strip() in result.output


def test_the_entry_that_the_architecture_shows_is_a_working_one():
    """It is an excerpt of a catalog file, so it is given that file's imports."""
    entry = next(each for each in snippets(ROOT / "docs/architecture.md") if "@LAYERS.add" in each.text)
    exec(entry.text, vars(layer) | vars(base) | vars(arguments))
    assert nnspec.summary({"input": [3, 8], "layers": ["LayerScale"]}).parameters == 8


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=title)
def test_a_page_runs(page, small_world, monkeypatch):
    found, module = snippets(page), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for position, snippet in enumerate(found):
        print(f"{title(page)}:{snippet.line}")
        following = found[position + 1 : position + 3]
        for mention, make in PROPS.items():
            if mention in snippet.text and not Path(mention).exists():
                make(small_world)
        match snippet.language:
            case "toml" | "json":
                check_spec(snippet, following)
            case "python":
                run_python(snippet, module)
            case "sh":
                run_shell(snippet, following)
            case "console":
                run_console(snippet)
            case "ini":
                configparser.ConfigParser().read_string(snippet.text)
            case language:
                assert language in ("", "text")
