"""Sweeps over a tiny model, held to single runs of the same values."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
from safetensors.torch import save_file

import nnspec
from nnspec.catalog.layers import LAYERS as LAYER_CATALOG
from nnspec.search import api
from tests.runner.support import MLP, blobs, finish, fit, save_blobs, spec, start, timeless

RATE = {"low": 1e-3, "high": 1.0, "log": True}
LAYERS = [MLP[0] | {"out_features": "${width}"}, *MLP[1:]]


def searching(space, train=None, layers=LAYERS, **sweep):
    data = {"val_split": 0.25, "source": save_blobs(train=48, test=12)}
    return spec(layers, train=train, data=data, params={"width": 8}, sweep={"set": space, **sweep})


def search(written, data=None, **options):
    return nnspec.sweep(written, data, progress=False, **options)


def saved(written, path="net.toml"):
    Path(path).write_text(nnspec.load(written).to_toml())
    return path


def outcomes(sweep):
    return {tuple(trial.values.values()): trial.state for trial in sweep.trials}


def test_the_ranking_is_that_of_single_runs_and_the_best_spec_works_anywhere(monkeypatch):
    written = searching({"optimizer.lr": RATE, "width": {"low": 2, "high": 10, "step": 4}}, trials=4)
    sweep = search(written)
    assert (sweep.path, sweep.metric, len(sweep.trials)) == (Path("runs/small-sweep-1"), "val_loss", 4)
    scores = [min(row["val_loss"] for row in fit(written, None, set=t.values).history) for t in sweep.trials]
    assert [trial.score for trial in sweep.trials] == scores == sorted(scores)
    assert {trial.values["width"] for trial in sweep.trials} <= {2, 6, 10}
    best = nnspec.load_run(sweep.best_run)
    assert best.test is None
    text = sweep.best_spec.read_text()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("best.toml").write_text(text)
    assert timeless(fit("best.toml", None).history) == timeless(best.history)
    assert "sweep" not in nnspec.load("best.toml").tree


@pytest.mark.parametrize("budget", [{"max_parameters": 67}, {"max_macs": 56}])
def test_faulty_and_costly_candidates_are_dropped_unbuilt_and_none_is_tried_twice(budget):
    sweep = search(searching({"width": [0, 4, 8, 9, 10**12]}, **budget))
    expected = {(4,): "complete", (8,): "complete", (0,): "dropped", (9,): "dropped", (10**12,): "dropped"}
    assert (outcomes(sweep), len(sweep.trials)) == (expected, 5)
    assert len(list((sweep.path / "trials").iterdir())) == 2


def test_the_budget_counts_the_sizes_that_the_data_sets():
    layers = [*LAYERS[:2], MLP[2] | {"out_features": "${classes}"}]
    written = searching({"width": [8, 9]}, layers=layers, max_parameters=67)
    written["params"]["classes"] = 1000
    written["data"]["fields"] = {"label": {"type": "category", "sets": "classes"}}
    sweep = search(written)
    assert outcomes(sweep) == {(8,): "complete", (9,): "dropped"}
    assert nnspec.summary(sweep.best_spec).parameters == 67


def test_a_trial_that_diverges_ends_only_itself():
    layers = [MLP[0], MLP[2]]
    sweep = search(searching({"optimizer.lr": [1e30, 0.1, 1e35]}, layers=layers))
    assert outcomes(sweep) == {(0.1,): "complete", (1e30,): "failed", (1e35,): "failed"}
    assert "diverged" in sweep.trials[-1].reason


def test_whatever_a_plugin_raises_ends_only_its_trial(monkeypatch):
    monkeypatch.setattr(LAYER_CATALOG, "_entries", dict(LAYER_CATALOG._entries))

    @nnspec.register
    def brittle(x, breaks: bool = False):
        return [][0] if breaks and not x.is_meta else x * 2

    sweep = search(searching({"layers.3.breaks": [True, False]}, layers=[*LAYERS, "brittle"]))
    assert outcomes(sweep) == {(False,): "complete", (True,): "failed"}
    assert "IndexError" in sweep.trials[-1].reason


def test_a_sweep_with_no_result_says_why():
    with pytest.raises(nnspec.RunError, match=r"(?s)no trial was completed.*over the budget of 5"):
        search(searching({"width": [4, 8]}, max_parameters=5))


@pytest.mark.parametrize("prune", [True, False])
def test_pruning_stops_a_trial_that_is_below_the_median(prune):
    sweep = search(searching({"optimizer.lr": RATE}, {"epochs": 4}, trials=8, prune=prune))
    pruned = [trial for trial in sweep.trials if trial.state == "pruned"]
    assert bool(pruned) == prune
    assert all(2 <= trial.epochs < 4 and trial.score > sweep.best.score for trial in pruned)


def test_a_slow_schedule_is_not_pruned_unless_that_is_asked_for():
    written = searching({"scheduler.warmup_steps": [0, 1, 2, 3, 200, 300, 400]}, {"epochs": 3})
    assert set(outcomes(search(written)).values()) == {"complete"}
    assert "pruned" in outcomes(search(written, set={"sweep.prune": True})).values()


@pytest.mark.parametrize("change", [lambda: save_blobs(train=60), lambda: Path("blobs.npz").unlink()])
def test_data_that_changes_stops_the_sweep_and_costs_no_trial(change, monkeypatch):
    written = searching({"width": [2, 4, 6]})
    original = Path("blobs.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("nnspec.search.session.show_trial", lambda *_: str(change()))
        with pytest.raises(nnspec.RunError, match=r"blobs.npz"):
            search(written, out="sweep")
    Path("blobs.npz").write_bytes(original)
    assert search("sweep").trials == search(written).trials


def test_a_range_may_change_how_the_data_is_read():
    sweep = search(searching({"data.normalize": [False, {"mean": 1, "std": 2}]}))
    assert [trial.state for trial in sweep.trials] == ["complete"] * 2


@pytest.mark.parametrize("continues", [False, True])
def test_seeds_vary_on_one_split(continues):
    written = searching({"train.seed": [0, 1, 2]}, {"shuffle": True})
    start = {"train.weights": str(nnspec.train(written, seed=9, progress=False).path)} if continues else {}
    sweep = search(written, set=start)
    manifests = [json.loads(path.read_text()) for path in sweep.path.glob("trials/*/run.json")]
    assert len({manifest["fingerprint"] for manifest in manifests}) == 1
    assert len({trial.score for trial in sweep.trials}) == 3


def test_a_param_cannot_move_the_split():
    written = searching({"width": [8, 16]})
    written["data"]["val_split"] = "${2 / width}"
    assert outcomes(search(written)) == {(8,): "complete", (16,): "dropped"}


def test_a_loss_that_varies_does_not_rank():
    sweep = search(searching({"loss.scale": [1e-4, 1.0]}))
    assert (sweep.metric, sweep.best.values) == ("val_accuracy", {"loss.scale": 1.0})


def test_paths_of_weights_are_relative_to_the_spec():
    written = searching({"train.weights": ["a.safetensors", "b.safetensors"]})
    Path("specs").mkdir()
    for seed, name in enumerate("ab"):
        save_file(nnspec.build(written, seed=seed).state_dict(), f"specs/{name}.safetensors")
    sweep = search(saved(written, "specs/net.toml"), "blobs.npz")
    assert [trial.state for trial in sweep.trials] == ["complete"] * 2
    assert fit(sweep.best_spec, None).result["val"]["loss"] == sweep.best.score


@pytest.mark.parametrize(("ranged", "fixed"), [("width", "params.width"), ("params.width", "width")])
def test_set_fixes_a_range_and_arrays_serve_as_data(ranged, fixed):
    written = searching({ranged: [2, 4], "optimizer.lr": {"low": 0.1, "high": 0.35, "step": 0.1}})
    sweep = search(written, blobs(40), set={fixed: 5})
    assert set(outcomes(sweep)) == {(0.1,), (0.2,), (0.3,)}
    assert {trial.parameters for trial in sweep.trials} == {43}
    with pytest.raises(nnspec.RunError, match="passed again"):
        search(sweep.path)


def test_more_trials_go_on_as_one_longer_sweep_would_also_after_a_move():
    written = searching({"optimizer.lr": RATE}, {"epochs": 1})
    whole = search(written, trials=12, out="whole")
    search(written, trials=2)
    assert len(search(written, trials=3, resume=True).trials) == 3
    shutil.move("runs/small-sweep-1", "moved? 100%")
    assert search("moved? 100%", trials=12).trials == whole.trials


def test_refusals_leave_a_sweep_as_it_was(monkeypatch):
    written = searching({"width": [4]})
    sweep = search(written, out="sweep")
    for arguments, options, words in [
        ([written], {"out": "sweep"}, "already holds a sweep"),
        (["sweep"], {"set": {"optimizer.lr": 0.5}}, "differs from the sweep's in optimizer"),
        (["sweep", save_blobs("other.npz", train=30)], {}, "data has changed"),
        ([written], {"set": {"data.val_split": 0}}, "val_split above 0"),
        ([written], {"resume": True}, "no sweep of small"),
        ([written, blobs(20)], {"workers": 2}, "name or a path"),
        (["lenet"], {}, "no ranges"),
        ([searching({"optimizer": ["SGD", "Adam"]})], {"set": {"optimizer.lr": 0.5}}, "no effect"),
    ]:
        with pytest.raises(nnspec.RunError, match=words):
            search(*arguments, **options)
    assert search("sweep").trials == sweep.trials
    assert not Path("runs").exists()
    monkeypatch.setattr(api, "find_spec", lambda name: None)
    with pytest.raises(nnspec.RunError, match=r"nnspec\[sweep\]"):
        search(written)


@pytest.mark.parametrize(
    ("name", "content"), [("study.db", b"junk" * 99), ("study.db", b""), ("sweep.json", b'{"format": 1}')]
)
def test_a_damaged_file_is_named(name, content):
    sweep = search(searching({"width": [4]}))
    (sweep.path / name).write_bytes(content)
    with pytest.raises(nnspec.RunError, match=name):
        search(sweep.path)


def test_users_text_stays_text_in_the_report():
    hostile = "</td><script>alert(1)</script>"
    written = searching({"description": [hostile], "layers.1": ["ReLU", hostile]}) | {"name": f"../{hostile}"}
    sweep = search(written)
    page = (sweep.path / "report.html").read_text()
    assert sweep.path.parent == Path("runs")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<svg") >= 3


GATE = """
import os, time, torch, nnspec

@nnspec.register
class Gate(torch.nn.Module):
    '''Once the sweep has three trials, holds each at the start of an epoch until the file "open" exists.'''

    def forward(self, x):
        runs = os.listdir("sweep/trials") if os.path.isdir("sweep/trials") else []
        saved = sum(os.path.exists(f"sweep/trials/{run}/resume.safetensors") for run in runs)
        while saved >= 3 and not x.is_meta and not os.path.exists("open"):
            print("held")
            open("held", "w").close()
            time.sleep(0.05)
        return x * 2
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_sweep_goes_on(workers):
    Path("gate.py").write_text(GATE)
    written = searching({"optimizer.lr": RATE}, {"epochs": 3}, [*LAYERS, "Gate"], trials=5)
    options = ["--workers", workers, "--plugin", "gate.py"]
    process = start("sweep", saved(written), "--out", "sweep", *options)
    while not Path("held").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    children = psutil.Process(process.pid).children()
    os.kill(process.pid, signal.SIGKILL)
    # The workers share its standard error, which therefore closes only when they have ended too.
    finish(process, -signal.SIGKILL)
    assert len(children) == (workers if workers > 1 else 0)
    kept = {path: path.stat().st_mtime_ns for path in Path("sweep").glob("trials/*/result.json")}
    Path("open").touch()
    result = json.loads(finish(start("sweep", "sweep", "--json", *options))[0])
    assert sorted(trial["number"] for trial in result["trials"]) == [0, 1, 2, 3, 4]
    assert kept
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    doubled = written | {"layers": [*LAYERS, {"type": "Mul", "other": 2}]}
    for trial in result["trials"]:
        history = fit(doubled, None, set=trial["values"]).history
        assert (trial["epochs"] < 3) == (trial["state"] == "pruned")
        assert trial["score"] == pytest.approx(min(row["val_loss"] for row in history[: trial["epochs"]]))


def test_a_worker_that_dies_ends_only_its_trial():
    layer = "@nnspec.register\ndef Fatal(x, dies: bool = False):\n"
    layer += "    return os._exit(9) if dies and not x.is_meta else x * 2\n"
    Path("fatal.py").write_text(f"import os, nnspec\n{layer}")
    written = searching({"layers.3.dies": [True, False]}, layers=[*LAYERS, "Fatal"])
    out, err = finish(start("sweep", saved(written), "--workers", 2, "--plugin", "fatal.py"))
    assert "failed: its process ended with status 9" in err
    assert [line.split()[-1] for line in out.splitlines()[:3]] == ["state", "complete", "failed"]
