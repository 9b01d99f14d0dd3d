"""Ways to stop a run at a moment that a seed picks, and that no clock affects."""

import itertools
import os
import resource
import signal
import socket
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch.distributed as dist

import nnspec.runner.session  # noqa: F401 - so that the fork server has done the imports
from nnspec.builder.schedule import Schedule
from nnspec.diagnostics import NnspecError, RunError
from tests.runner.support import fit

PLUGIN = """
import os, pathlib, signal
import nnspec, torch

pathlib.Path("loaded").touch()

@nnspec.register
class Trip(torch.nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += self.training and not x.is_meta
        step, number, rank = map(int, os.environ.get("TRIP", "-1 0 0").split())
        own_rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        if (self.steps, own_rank) == (step, rank):
            os.kill(os.getpid(), number)
        return x
"""


def trip_at(step, number=signal.SIGINT, rank=0):
    """The environment in which the plugin's layer signals its own process."""
    return os.environ | {"TRIP": f"{step} {int(number)} {rank}"}


def train_until(written, data, out, moments, moment, number):
    """Signals itself at that call or file operation, counted from when the session begins."""
    counter = itertools.count()

    def count():
        if next(counter) == moment:
            os.kill(os.getpid(), number)

    def at_calls(frame, event, _):
        if event == "call" and "runner" in frame.f_code.co_filename:
            count()

    def at_files(event, arguments):
        if event in ("open", "os.rename", "os.chmod", "os.remove", "os.mkdir") and ".py" not in str(
            arguments[0]
        ):
            count()

    sys.setprofile(at_calls) if moments == "calls" else sys.addaudithook(at_files)
    try:
        fit(written, data, out=out, resume=True)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        moment = None
    Path(f"{out}.moments").write_text(str(next(counter)))


def train_within(written, data, out, limit, room):
    resource.setrlimit(limit, (room, room))
    try:
        fit(written, data, out=out, resume=True)
    except RunError as error:
        Path(f"{out}.error").write_text(str(error))
        sys.exit(1)


def train_as_node(written, data, rank, shared, folder):
    """As one of two under a launcher, with a working folder of its own."""
    os.chdir(shared / folder)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(MASTER_ADDR="127.0.0.1", RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME=loopback)
    dist.init_process_group = partial(
        dist.init_process_group, init_method=(shared / "store").as_uri(), rank=rank, world_size=2
    )
    try:
        fit(written, data, out="run", resume=True)
    except NnspecError as error:
        Path("error").write_text(str(error))


@contextmanager
def ctrl_c_in_step(monkeypatch, step):
    steps, after_step = itertools.count(1), Schedule.after_step

    def interrupted(schedule):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT)
        after_step(schedule)

    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "after_step", interrupted)
        yield
