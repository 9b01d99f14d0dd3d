import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nnspec.spec import bundled

GOOD = 'input = [8]\nlayers = [{ type = "Linear", name = "fc", out_features = 4 }]\n'
COMMAND = [sys.executable, "-m", "nnspec", "graph"]


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False, timeout=180)


def test_alone_it_draws_the_bundled_specs():
    assert run().returncode == 0
    index = Path("diagrams/index.html").read_text(encoding="utf-8")
    for name in bundled():
        assert f'href="./{name}.html"' in index
        assert Path(f"diagrams/{name}.svg").stat().st_size > 1000


def test_only_its_own_index_is_replaced():
    assert [run("mlp", "lenet", "-o", "site").returncode for _ in range(2)] == [0, 0]
    Path("site/index.html").write_text("<h1>My site</h1>")
    assert run("mlp", "lenet", "-o", "site").returncode == 1
    assert Path("site/index.html").read_text() == "<h1>My site</h1>"


def test_alone_it_draws_a_folder_past_its_faults():
    Path("specs").mkdir()
    files = {
        "index.toml": f'name = "../escape"\n{GOOD}',
        "a.toml": GOOD.replace("name =", "in_features = 3, name ="),
        "a.json": '{"input": [2], "layers": ["ReLU"]}',
        "broken.toml": "input = [",
        "parts.toml": '[blocks.Part]\nlayers = ["ReLU"]',
    }
    for name, text in files.items():
        Path("specs", name).write_text(text)
    done = run("--json", "--format", "svg")
    assert done.returncode == 1
    assert [each["ok"] for each in json.loads(done.stdout)["diagrams"]] == [True, False, False, True]
    assert {path.name for path in Path("diagrams").iterdir()} == {
        "a.svg",
        "a-2.svg",
        "index-2.svg",
        "index.html",
    }
    assert "in_features" in Path("diagrams/a-2.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("call", ["lenet -o x.jpg", "lenet mlp -o x.svg", "lenet --theme pink"])
def test_a_wrong_call_writes_nothing(call, tmp_path):
    done = run(*call.split())
    assert (done.returncode, "Traceback" in done.stderr, list(tmp_path.iterdir())) == (2, False, [])


def test_drawing_imports_neither_torch_nor_numpy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "lenet", "-o", "x.png"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {line.rpartition("|")[2].strip() for line in log.splitlines()} & {"torch", "numpy", "PIL"}


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_watch_follows_the_spec_and_its_base():
    Path("base.toml").write_text(GOOD)
    Path("net.toml").write_text('extends = "base.toml"')
    with subprocess.Popen(
        [*COMMAND, "net.toml", "-o", "x.svg", "--watch"], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            for name, text, expected in (
                ("base.toml", GOOD.replace("fc", "second"), ">fc<"),
                ("net.toml", "extends = [", ">second<"),
                ("net.toml", GOOD.replace("fc", "third"), ">second<"),
                ("unrelated.toml", "", ">third<"),
            ):
                assert any("Watching" in line for line in child.stderr)
                assert expected in Path("x.svg").read_text(encoding="utf-8")
                Path(name).write_text(text)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 130
        finally:
            child.kill()


def test_the_committed_gallery_has_every_picture(tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    runpy.run_path(str(docs / "make_gallery.py"))["main"](tmp_path / "gallery")
    names = [sorted(path.name for path in (folder / "gallery").iterdir()) for folder in (tmp_path, docs)]
    assert names[0] == names[1]
