"""What a newcomer meets first: the dependencies, the help's examples and the shell's completion."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import typer.main

from nnspec.cli import COMMANDS, make_app
from tests.docs.pages import ROOT
from tests.docs.shell import parse


def plain(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for module in re.findall(
            r"(?m)^ *((?:import [\w.]+|from [\w.]+(?= import ))).*$", file.read_text("utf-8")
        ):
            yield module.split()[1].partition(".")[0]


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras, providers = project["optional-dependencies"], packages_distributions()
    for_users = [*project["dependencies"], *extras["onnx"], *extras["sweep"], *extras["tensorboard"]]
    for folder, requirements in (("nnspec", for_users), ("tests", [*for_users, *extras["dev"]])):
        declared = {"nnspec", *map(plain, requirements)}
        used = set(imported(folder)) & providers.keys() - sys.stdlib_module_names - {"tests"}
        assert not {name for name in used if declared.isdisjoint(map(plain, providers[name]))}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_a_commands_help_parses(name):
    help = typer.main.get_command(make_app(name)).commands[name].help
    examples = re.findall(rf"Example: nnspec ({name}\b[^>\n]*)", inspect.cleandoc(help))
    assert examples
    for example in examples:
        parse(shlex.split(example))


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_options_and_names():
    for name in ("lemon.toml", "le$(pwd).toml"):
        Path(name).touch()
    script = """
    eval "$(nnspec --show-completion)"
    COMP_WORDS=(nnspec tra) COMP_CWORD=1; _nnspec_completion nnspec; echo "${COMPREPLY[@]}"
    COMP_WORDS=(nnspec train lenet --ep) COMP_CWORD=3; _nnspec_completion nnspec; echo "${COMPREPLY[@]}"
    COMP_WORDS=(nnspec train le) COMP_CWORD=2; _nnspec_completion nnspec; echo "${COMPREPLY[@]}"
    COMP_WORDS=(nnspec train x --data mnist-) COMP_CWORD=4; _nnspec_completion nnspec; echo "${COMPREPLY[@]}"
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == ["train", "--epochs", "lenet", "lemon.toml", "mnist-sample"]
