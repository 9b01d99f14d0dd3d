"""What an export of a run carries, which files are written, and the command."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open

import nnspec
from tests.exporting.support import CLASSIFIER, LABELS, assert_same_weights, command, images, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("runs") / "run")


def test_the_source_of_a_run_predicts_as_the_run_does(run):
    files = nnspec.export(run.path, "out/net.py")
    assert [file.name for file in files] == ["net.py", "net.weights.safetensors"]
    assert "nnspec" not in files[0].read_text(encoding="utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "check", "--no-cache", "--isolated", "out"], check=True)
    exported, (pixels, _) = runpy.run_path("out/net.py"), images(seed=1)
    scores = exported["load"]()(exported["preprocess"](torch.from_numpy(pixels).permute(0, 3, 1, 2)))
    chances, ids = scores.softmax(1).max(1)
    rows = run.predict(pixels, progress=False)
    assert [exported["CLASSES"][index] for index in ids] == [row["prediction"] for row in rows]
    assert chances.tolist() == pytest.approx([row["probability"] for row in rows], abs=1e-4)


def test_the_source_of_a_regression_gives_its_units():
    x = np.random.default_rng(0).normal([5, -300], [1, 40], (40, 2)).astype(np.float32)
    spec = {"input": [2], "layers": [{"type": "Linear", "out_features": 1}], "loss": "MSELoss"}
    run = nnspec.train(spec, (x, x.sum(1) * 10), epochs=1, progress=False)
    nnspec.export(run, "net.py")
    exported = runpy.run_path("net.py")
    found = exported["to_units"](exported["load"]()(exported["preprocess"](torch.from_numpy(x))))
    expected = [row["prediction"] for row in run.predict(x, progress=False)]
    assert found[:, 0].tolist() == pytest.approx(expected, rel=1e-4)


def test_the_binary_formats_of_a_run_carry_its_preprocessing_and_classes(run):
    for ending in ("onnx", "pt2", "safetensors"):
        nnspec.export(run, f"net.{ending}")
    of_program = {"classes": "", "preprocessing": ""}
    program = torch.export.load("net.pt2", extra_files=of_program)
    x = torch.randn(5, 3, 8, 8)
    torch.testing.assert_close(program.module()(x), run.model(x))
    of_onnx = {entry.key: entry.value for entry in onnx.load("net.onnx").metadata_props}
    learned = json.loads((run.path / "data.json").read_text())["fields"]["input"]
    for metadata in (of_program, of_onnx, safe_open("net.safetensors", "pt").metadata()):
        assert json.loads(metadata["classes"]) == sorted(LABELS)
        field = json.loads(metadata["preprocessing"])["inputs"]["input"]
        for key in ("mean", "std"):
            assert np.array(field[key]) == pytest.approx(np.reshape(learned[key], (3, 1, 1)))


def test_training_from_exported_weights_holds_out_what_the_run_did(run):
    nnspec.export(run, "net.safetensors")
    later = [
        nnspec.train(CLASSIFIER, images(), seed=5, weights=weights, progress=False)
        for weights in (run.path, "net.safetensors")
    ]
    assert later[1].result["val"] == pytest.approx(later[0].result["val"])


@pytest.mark.parametrize("factor", [np.int32(200), np.float32(1), np.float32(1 / 255), np.float32(200)])
def test_pixels_of_any_type_are_scaled_as_in_training(factor):
    pixels, labels = images()
    run = nnspec.train(CLASSIFIER, (deep := pixels.astype(factor.dtype) * factor, labels), progress=False)
    nnspec.export(run, "net.py")
    exported = runpy.run_path("net.py")
    scores = exported["load"]()(exported["preprocess"](torch.from_numpy(deep).permute(0, 3, 1, 2)))
    expected = [row["probability"] for row in run.predict(deep, progress=False)]
    assert scores.softmax(1).amax(1).tolist() == pytest.approx(expected, abs=1e-4)


def test_a_spec_written_elsewhere_still_finds_its_files():
    nnspec.export(CLASSIFIER, "project/first.safetensors", seed=5)
    tree = CLASSIFIER | {"train": {"weights": "first.safetensors"}, "data": {"source": "images"}}
    Path("project/net.json").write_text(json.dumps(tree))
    nnspec.export("project/net.json", "other/deep/net.toml")
    assert_same_weights(nnspec.build("other/deep/net.toml"), nnspec.build(CLASSIFIER, seed=5))
    assert nnspec.load("other/deep/net.toml").tree["data"]["source"] == "../../project/images"


def test_no_source_is_overwritten(run):
    nnspec.export(CLASSIFIER, "base.toml")
    Path("net.toml").write_text('extends = "base.toml"')
    Path("link.toml").symlink_to("net.toml")
    cases = [("net.toml", name) for name in ("net.toml", "base.toml", "link.toml")]
    cases += [(run.path, run.path / name) for name in ("spec.toml", "run.json", "last.safetensors")]
    cases += [(CLASSIFIER, run.path / "best.safetensors")]
    for spec, file in cases:
        before = Path(file).read_bytes()
        with pytest.raises(nnspec.NnspecError, match="one of the files"):
            nnspec.export(spec, file)
        assert Path(file).read_bytes() == before


@pytest.mark.parametrize("name", ["net.py", "net.toml", "net.json"])
def test_an_earlier_export_is_replaced_and_handwork_is_not(name):
    nnspec.export("mlp" if name.endswith(".py") else "lenet", name)
    nnspec.export("lenet", name)
    edited = Path(name).read_text().replace("conv1", "mine")
    Path(name).write_text(edited)
    with pytest.raises(nnspec.NnspecError, match="--force"):
        nnspec.export("mlp", name)
    assert "mine" in Path(name).read_text()
    nnspec.export("mlp", name, force=True)
    assert "mine" not in Path(name).read_text()


def test_a_failed_export_leaves_the_old_file():
    Path("net.safetensors").write_text("old")
    with pytest.raises(nnspec.SpecError):
        nnspec.export(CLASSIFIER, "net.safetensors", set={"train.weights": "absent.pt"})
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"net.safetensors": "old"}


def test_plugins_are_copied_without_nnspec():
    Path("export_helpers.py").write_text("import torch as t\n\n\ndef causal_mask(x):\n    return t.tanh(x)\n")
    Path("export_plugin.py").write_text(
        "import torch.nn as nn\nfrom export_helpers import causal_mask\nfrom nnspec import register\n\n"
        "GAIN = 3\n\n\n"
        '@register(\n    name="Boost"\n)\nclass Net(nn.Module):\n'
        "    def forward(self, x):\n        return GAIN * causal_mask(x)\n\n\n"
        "@register\ndef halve(x):\n    return x / 2\n\n\n@register\ndef unused(x):\n    return x\n"
    )
    Path("net.json").write_text(json.dumps({"input": [4], "layers": ["Boost", "halve"]}))
    arguments = ["export", "net.json", "-o", "out/net.py", "--plugin", "export_plugin.py"]
    subprocess.run([sys.executable, "-m", "nnspec", *arguments], check=True)
    source, exported = Path("out/net.py").read_text(), runpy.run_path("out/net.py")
    assert not any(word in source for word in ("nnspec", "unused", "export_helpers"))
    x = torch.randn(2, 4)
    torch.testing.assert_close(exported["Net2"]()(x), 1.5 * x.tanh())


def test_source_specs_and_diff_need_no_torch():
    code = (
        "import sys, nnspec; nnspec.diff('gpt', 'llama');"
        "[nnspec.export('gpt', 'gpt' + ending) for ending in ('.py', '.json', '.toml')];"
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command(monkeypatch, capsys):
    assert command(monkeypatch, "export", "lenet", "-o", "net.json", "--set", "classes=4", "--json") == 0
    assert json.loads(capsys.readouterr().out)["file"] == "net.json"
    assert nnspec.summary("net.json").outputs == {"fc3": ["N", 4]}
    assert command(monkeypatch, "export", "lenet", "-o", "net.safetensors") == 0
    assert "untrained" in capsys.readouterr().err
    assert command(monkeypatch, "export", "lenet", "-o", "net.h5") == 2
    assert command(monkeypatch, "export", "net.json", "-o", "net.json") == 1
    assert command(monkeypatch, "export", "lenet", "-o", "net.json/net.py") == 1
