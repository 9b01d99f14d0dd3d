"""Several processes give what one gives."""

import json
import multiprocessing
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nnspec
from nnspec.diagnostics import RunError
from tests.runner import interruptions
from tests.runner.support import (
    MLP,
    assert_same_run,
    blobs,
    busy_spec,
    finish,
    fit,
    save_pictures,
    spec,
    start,
    timeless,
)


def steady_spec(**train):
    """Without dropout, whose masks differ between processes. Of 41 samples, the last batch holds one."""
    written = busy_spec({"precision": "fp32", "accumulate": 2, "clip_grad_norm": 0.5, "ema": 0.7} | train)
    written["layers"] = [layer for layer in written["layers"] if "Dropout" not in str(layer)]
    written["optimizer"] = {"type": "SGD", "lr": 0.1, "momentum": 0.9}
    written["loss"] = {"type": "CrossEntropyLoss", "weight": [1.0, 3.0, 0.5]}
    written["data"]["val_split"] = 21 / 62
    return written


def assert_close_to_one_process(path, written):
    many, one = nnspec.load_run(path), fit(written, "pictures.npz", set={"train.fsdp": False})
    for name in ("best.safetensors", "last.safetensors"):
        torch.testing.assert_close(load_file(many.path / name), load_file(one.path / name))
    assert timeless(many.history) == [pytest.approx(row, abs=1e-5) for row in timeless(one.history)]
    assert many.result["processes"] == 2
    assert many.result["samples"] == {"train": 41, "val": 21, "test": 17}
    details, expected = many.result["details"], one.result["details"]
    assert details["confusion"] == expected["confusion"]
    assert sum(map(sum, details["confusion"])) == 17
    assert [row["index"] for row in details["mistakes"]] == [row["index"] for row in expected["mistakes"]]


@pytest.mark.parametrize("fsdp", [False, True])
def test_two_processes_stop_and_resume_within_an_epoch(fsdp, monkeypatch):
    save_file(nnspec.build(steady_spec(), seed=9).state_dict(), "first.safetensors")
    written, data = steady_spec(fsdp=fsdp, weights="first.safetensors"), save_pictures(62, 17)
    with interruptions.ctrl_c_in_step(monkeypatch, 4), pytest.raises(KeyboardInterrupt):
        fit(written, data, out="run", devices=2)
    fit("run", None, resume=True, devices=2)
    assert_close_to_one_process("run", written)
    assert not torch.distributed.is_initialized()


def test_two_processes_resume_to_the_same_bits(monkeypatch):
    job = busy_spec(), save_pictures()
    with interruptions.ctrl_c_in_step(monkeypatch, 8), pytest.raises(KeyboardInterrupt):
        fit(*job, out="run", devices=2)
    fit("run", None, resume=True, devices=2)
    assert_same_run("run", fit(*job, devices=2).path)


def test_two_torchrun_nodes_on_loopback():
    Path("net.json").write_text(json.dumps(steady_spec()))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    train = ["-m", "nnspec", "train", Path("net.json").absolute(), "--json", "--out", "run"]
    train += ["--data", Path(save_pictures(62, 17)).absolute()]
    # The second node has a working folder of its own, as another machine would.
    Path("other").mkdir()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={rank}", *train], cwd=folder, env=environment, **options)
        for rank, folder in enumerate((".", "other"))
    ]
    # torchrun waits for minutes for a node that has failed, so the first to end is heard first.
    with ThreadPoolExecutor() as pool:
        endings = [pool.submit(finish, node) for node in nodes]
        try:
            for ending in as_completed(endings):
                ending.result()
        finally:
            for node in nodes:
                node.terminate()
    first, second = (ending.result()[0] for ending in endings)
    assert (json.loads(first)["run"], second, list(Path("other").iterdir())) == ("run", "", [])
    assert_close_to_one_process("run", steady_spec())


@pytest.mark.parametrize(
    ("lacking", "message"), [("pictures.npz", "process 1 failed: .*pictures.npz"), ("run", "same run folder")]
)
def test_a_node_that_lacks_a_file_keeps_no_other_waiting(lacking, message):
    job = busy_spec(), save_pictures()
    fit(*job, out="run", epochs=1)
    shutil.copytree(".", "other", ignore=shutil.ignore_patterns(lacking, "other"))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.runner.interruptions"])
    nodes = [
        context.Process(target=interruptions.train_as_node, args=(*job, rank, Path.cwd(), folder))
        for rank, folder in enumerate((".", "other"))
    ]
    for node in nodes:
        node.start()
    for node in nodes:
        node.join(300)
        node.kill()
    assert re.search(message, Path("error").read_text())
    assert Path("other/error").exists()


def test_a_worker_that_dies_ends_the_run_with_a_message():
    Path("trip.py").write_text(interruptions.PLUGIN)
    Path("net.json").write_text(json.dumps(busy_spec() | {"layers": ["Flatten", MLP[-1], "Trip"]}))
    train = [
        "train",
        "net.json",
        "--data",
        save_pictures(),
        "--plugin",
        "trip.py",
        "--devices",
        2,
        "--out",
        "run",
    ]
    _, err = finish(start(*train, env=interruptions.trip_at(9, signal.SIGKILL, rank=1)), 1)
    assert "process" in err.splitlines()[-1]
    assert Path("run/resume.safetensors").exists()


def test_data_in_memory_cannot_reach_workers():
    with pytest.raises(RunError, match="torchrun"):
        fit(spec(), blobs(9), devices=2)
