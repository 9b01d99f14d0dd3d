"""Brings the processes of a run together: those of torchrun, or workers started here."""

from __future__ import annotations

import gc
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from nnspec.catalog import plugins
from nnspec.data import Data
from nnspec.diagnostics import RunError
from nnspec.drafts import drafting
from nnspec.runner.devices import choose_device
from nnspec.runner.distributed import Group
from nnspec.runner.job import Job

_MOST_WORKERS = 64
# Nothing works in place under FSDP, and DDP copies a gradient whose strides it does not expect.
_HARMLESS = "FSDP2-wrapped module .* returned a view|Grad strides do not match"


class LostContact(RunError):
    """Another process of the run has gone."""


class Orders(NamedTuple):
    """What a worker needs to take part, as JSON holds it."""

    rank: int
    size: int
    threads: int
    meeting_place: str
    plugins: list[str]
    spec: str
    source: str
    data_dir: str | None
    out: str | None
    resumes: bool
    scores_test: bool

    @property
    def reply(self) -> Path:
        """The worker makes this file once it is ready, and writes any error of its own into it."""
        return Path(self.meeting_place, f"reply-{self.rank}")

    def report(self, error: Exception) -> None:
        """In one step, since the chief would take an empty reply for readiness, and wait for the worker."""
        with suppress(FileNotFoundError), drafting(self.reply) as draft:
            draft.write_text(str(error), encoding="utf-8", errors="backslashreplace")


@contextmanager
def join_torchrun(devices: int) -> Iterator[Group]:
    size = int(os.environ["WORLD_SIZE"])
    if devices not in (1, size):
        raise RunError(f"--devices is {devices}, but torchrun has started {size} processes: leave it out")
    with _connection():
        yield Group(int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@contextmanager
def join_locally(orders: Orders) -> Iterator[Group]:
    """The processes meet through a file and talk over loopback, so no port is open to other machines."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    address = f"file://{orders.meeting_place}/store"
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(orders.threads)
        for name in {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"} - set(os.environ):
            os.environ[name] = loopback
            stack.callback(os.environ.pop, name)
        stack.enter_context(_connection(init_method=address, rank=orders.rank, world_size=orders.size))
        yield Group(orders.rank, orders.size)


@contextmanager
def start_workers(job: Job, data: Data, devices: int) -> Iterator[Group]:
    """This process stays the chief, so it keeps the terminal, the signals and the callback."""
    if devices > _MOST_WORKERS:
        raise RunError(f"--devices is {devices}, and at most {_MOST_WORKERS} fit on one machine")
    if data.source is None:
        raise RunError(
            "several devices need data that each process can open: pass a name or a path, "
            "or start this script with torchrun"
        )
    choose_device(data.graph.recipe.train.device, processes=devices)
    # A worker gets the spec as text, which no longer says what its paths are relative to.
    weights = data.graph.recipe.train.weights
    spec = job.spec.with_values({"train.weights": weights}) if weights else job.spec
    with ExitStack() as stack:
        own = Orders(
            rank=0,
            size=devices,
            threads=max(1, torch.get_num_threads() // devices),
            meeting_place=stack.enter_context(tempfile.TemporaryDirectory(prefix="nnspec-")),
            plugins=list(map(str, plugins.FILES)),
            spec=spec.to_toml(),
            source=data.source,
            data_dir=job.data_dir,
            out=str(job.out) if job.out else None,
            resumes=job.resumes,
            scores_test=job.scores_test,
        )
        everyone = [own._replace(rank=rank) for rank in range(1, devices)]
        workers = [stack.enter_context(_worker(orders)) for orders in everyone]
        while not all(orders.reply.exists() for orders in everyone):
            _require_alive(everyone, workers)
            time.sleep(0.02)
        _require_alive(everyone, workers)
        try:
            with join_locally(own) as group:
                yield group
        except LostContact:
            _require_alive(everyone, workers)
            raise


@contextmanager
def _connection(**meeting: Any) -> Iterator[None]:
    """A group that the caller has set up is used as it is, and stays."""
    is_own = not dist.is_initialized()
    try:
        if is_own:
            dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", **meeting)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _HARMLESS)
            yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        cause = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
        raise LostContact(
            f"lost contact with another process of the run ({cause}); --resume goes on"
        ) from error
    finally:
        if is_own and dist.is_initialized():
            # DDP holds the group from a reference cycle, and its threads must not outlive the interpreter.
            gc.collect()
            dist.destroy_process_group()


@contextmanager
def _worker(orders: Orders) -> Iterator[subprocess.Popen[bytes]]:
    """A worker ends when its standard input closes, which happens however this process ends."""
    command = [sys.executable, "-P", "-m", "nnspec.cli.worker"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=2, env=environment, start_new_session=True
    ) as worker:
        assert worker.stdin
        worker.stdin.write(json.dumps(orders).encode() + b"\n")
        worker.stdin.flush()
        yield worker


def _require_alive(everyone: list[Orders], workers: list[subprocess.Popen[bytes]]) -> None:
    for orders, worker in zip(everyone, workers, strict=True):
        error = orders.reply.read_text(encoding="utf-8") if orders.reply.exists() else ""
        has_ended = worker.poll() is not None and (worker.returncode or not orders.reply.exists())
        if error or has_ended:
            raise RunError(
                f"process {orders.rank} failed: {error or f'it ended with status {worker.returncode}'}"
            )
