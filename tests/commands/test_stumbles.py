"""What a newcomer gets wrong, or tries first, with the commands that need data."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import nnspec
from nnspec.cli import make_app
from nnspec.diagnostics import DataError, RunError
from tests.data.support import embedded, write

SPEC = 'input = [1]\nlayers = [{ type = "Linear", out_features = 2 }, "ReLU"]\n'


def invoke(line):
    return CliRunner().invoke(make_app(line.split()[0]), line.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def files(isolated):
    write("rows.csv", "x,label\n" + "1,a\n2,b\n" * 9)
    write("net.toml", SPEC + 'loss = "CrossEntropyLoss"')


@pytest.mark.parametrize(
    "command",
    [
        "train --data rows.csv --json",
        "data --data rows.csv",
        "graph -o a.svg",
        "sweep --data rows.csv --set sweep.set={'optimizer.lr'=[0.1]}",
    ],
)
def test_a_specs_warnings_are_shown_once(command):
    result = invoke(f"{command} net.toml")
    assert (result.exit_code, result.stderr.count("warning[loss-mismatch]")) == (0, 1)
    assert "warning[" not in result.stdout


def test_a_missing_loss_is_named_before_the_data_is_blamed():
    with pytest.raises(RunError, match=r"has no \[loss\]"):
        nnspec.train(write("bare.toml", SPEC), "rows.csv")


def test_a_spec_in_place_of_a_run():
    with pytest.raises(RunError, match="it is a file"):
        invoke("predict net.toml rows.csv")


@pytest.mark.parametrize("output", ["rows.csv", "run/history.csv", "run/data.json"])
def test_predictions_replace_neither_the_run_nor_its_data(output):
    nnspec.train("net.toml", "rows.csv", out="run", epochs=1, progress=False)
    write("new.csv", "x\n1\n")
    before = Path(output).read_bytes()
    assert invoke(f"predict run new.csv -o {output}").exit_code == 2
    assert Path(output).read_bytes() == before


def test_a_language_model_writes_as_much_as_is_asked():
    spec = embedded(4, target="input.next") | {"optimizer": {"lr": 0.1}}
    run = nnspec.train(spec, write("a.txt", "ab\n" * 200), out="run", epochs=20, progress=False)
    assert invoke("predict run a --length 300").stdout == "a: " + "b\na" * 100 + "\n"
    drawn = [run.predict("a", temperature=50, seed=seed)[0]["continuation"] for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert run.predict("a", temperature=1e-9, length=3)[0]["continuation"] == "b\na"


def test_naming_the_training_data_scores_what_was_held_out():
    def samples(options):
        return json.loads(invoke(f"eval run --json {options}").stdout)["samples"]

    nnspec.train("net.toml", "rows.csv", out="run", epochs=1, progress=False)
    write("copy.csv", Path("rows.csv").read_text().replace(",", ";"))
    write("new.csv", "x,label\n" + "1,a\n3,b\n" * 9)
    assert [samples(f"--data {name}.csv") for name in ("rows", "copy", "new")] == [2, 2, 18]
    assert samples("--data rows.csv --all") == 18
    write("contest/train.csv", Path("rows.csv").read_text())
    write("contest/test.csv", "x\n1\n")
    assert [samples("--data contest"), samples("--data contest --all")] == [2, 18]
    write("rows.csv", Path("rows.csv").read_text() + "5,a\n")
    with pytest.raises(DataError, match=r"has changed since.*--all"):
        samples("--data rows.csv")


def test_a_history_that_a_spreadsheet_has_saved_does_not_keep_a_run_from_answering():
    nnspec.train("net.toml", "rows.csv", out="run", epochs=1, progress=False)
    before = [invoke(line).stdout for line in ("eval run", "predict run rows.csv")]
    write("run/history.csv", Path("run/history.csv").read_text().replace(",", ";"))
    assert [invoke(line).stdout for line in ("eval run", "predict run rows.csv")] == before
