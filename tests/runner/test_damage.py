"""Run folders that were damaged, or that come from someone else, and data whose names are not tame."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nnspec
from nnspec.cli.results import write_predictions
from nnspec.runfolder.folder import RunFolder
from tests.runner.support import fit, spec

LABELS = ["=1+1", "'''\"\"\"); open('ran', 'w') #", "../<script>${1 / 0}"]
USES = {
    "load_run": lambda: repr(nnspec.load_run("run")) and nnspec.load_run("run").model,
    "eval": lambda: nnspec.load_run("run").evaluate(progress=False),
    "predict": lambda: nnspec.load_run("run").predict("table.csv", progress=False),
    "export": lambda: nnspec.export("run", "out/net.py"),
    "resume": lambda: fit("run", None, resume=True, epochs=3),
}
READERS = {
    "run.json": set(USES),
    "data.json": set(USES),
    "best.safetensors": set(USES) - {"resume"},
    "resume.safetensors": {"resume"},
    "history.csv": {"load_run", "eval", "predict"},
    "result.json": {"load_run", "eval", "predict"},
}


@pytest.fixture
def run():
    with Path("table.csv").open("w", newline="") as file:
        rows = ([i, i % 5, i % 7, i * i % 11, LABELS[i % 3]] for i in range(30))
        csv.writer(file).writerows([["a", "@b", "${c}", "<script>", "label"], *rows])
    written = spec(data={"val_split": 0.2, "normalize": True}) | {"name": "../../up"}
    return fit(written, "table.csv", out="run")


def assert_named(name, uses):
    for use in sorted(uses, key="resume".__eq__):
        with pytest.raises(nnspec.NnspecError, match=name):
            USES[use]()


@pytest.mark.parametrize("name", READERS)
def test_each_use_names_the_file_that_it_cannot_read(run, name):
    whole = (run.path / name).read_bytes()
    for content in (b"", whole[:40], b"{}", b"null", b"[" * 100_000):
        (run.path / name).write_bytes(content)
        assert_named(name, READERS[name])


def changes(value):
    for key in value if isinstance(value, dict) else ():
        yield {name: item for name, item in value.items() if name != key}
        yield from (value | {key: other} for other in ([7], *changes(value[key])))


@pytest.mark.parametrize("name", ["run.json", "data.json"])
def test_no_changed_value_goes_unnoticed(run, name):
    whole = json.loads((run.path / name).read_text())
    for changed in changes(whole):
        (run.path / name).write_text(json.dumps(changed))
        assert_named(name, ["load_run"])
    (run.path / name).write_text(json.dumps(whole, indent=4), newline="\r\n")
    assert nnspec.load_run("run").history == run.history


def test_a_spec_that_is_cut_off_before_its_loss_is_refused(run):
    text = (run.path / "spec.toml").read_text()
    (run.path / "spec.toml").write_text(text[: text.index("loss")].removesuffix("["))
    assert_named("trained with label", ["eval", "predict"])


def test_what_another_run_learned_is_refused(run):
    other = fit(spec(), "table.csv", out="other")
    shutil.copy(other.path / "data.json", run.path)
    assert_named("data.json", USES)


@pytest.mark.parametrize("change", [{"extra.weight": torch.ones(1)}, {"out.bias": torch.ones(3).long()}])
def test_another_models_weights_are_refused(run, change):
    path = run.path / "best.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(path).items()} | change, path)
    assert_named("best.safetensors", READERS["best.safetensors"])


@pytest.mark.parametrize("name", [".partial", ".lock", "tensorboard", ".partial/history.csv", "history.csv"])
def test_a_link_in_the_folder_leads_no_write_outside(run, name):
    kept = Path("outside/history.csv").absolute()
    kept.parent.mkdir()
    kept.write_text("mine")
    link = run.path / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(kept.parent if name in (".partial", "tensorboard") else kept)
    try:
        fit("run", None, resume=True, epochs=3, set={"train.tensorboard": name == "tensorboard"})
    except nnspec.RunError as error:
        assert name in str(error)
    assert (list(kept.parent.iterdir()), kept.read_text()) == ([kept], "mine")


def test_a_run_cannot_choose_where_data_is_downloaded_to(run):
    folder = RunFolder(run.path)
    folder.write_manifest(folder.manifest()._replace(source="mnist", data_dir=str(Path("chosen").absolute())))
    with pytest.raises(nnspec.DataError, match="could not be downloaded"):
        USES["eval"]()
    assert not Path("chosen").exists()


def test_labels_and_names_stay_text_everywhere(run):
    assert "<script" not in (run.path / "report.html").read_text()
    USES["export"]()
    assert sorted(runpy.run_path("out/net.py")["CLASSES"]) == sorted(LABELS)
    write_predictions([{"input": label, "prediction": label} for label in LABELS], Path("out/answers.csv"))
    assert Path("out/answers.csv").read_text().splitlines()[1] == "'=1+1,'=1+1"
    assert {row["prediction"] for row in USES["predict"]()} <= set(LABELS)
    assert fit("run", "table.csv").path == Path("runs/up-1")
    assert {path.name for path in Path().glob("[!.]*")} == {"table.csv", "run", "runs", "out"}
