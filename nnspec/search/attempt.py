"""Trains one candidate."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nnspec.builder.plugin_signature import describe_failure
from nnspec.data import Data
from nnspec.diagnostics import NnspecError, RunError
from nnspec.runfolder.folder import RunFolder
from nnspec.runner.console import Console
from nnspec.runner.job import Job, open_job_data
from nnspec.runner.session import take_part
from nnspec.runner.world import World
from nnspec.search.candidates import Budget, Dropped, require_within
from nnspec.search.folder import Trial
from nnspec.spec import load


class Order(NamedTuple):
    """A trial to run, as JSON holds it."""

    number: int
    values: dict[str, Any]
    spec: str
    out: str
    data_dir: str | None
    metric: str
    budget: Budget
    base: str
    """The sweep's own spec."""
    fingerprint: str
    """Of the data as that spec got it when the sweep began."""


class _DataChanged(RunError):
    """No later trial could be compared with the earlier ones."""


def attempt(order: Order, source: Any, should_stop: Callable[[int, float], bool]) -> Trial:
    """A candidate's fault ends just its trial. Changed data or a full disk is raised."""
    out, column = Path(order.out), f"val_{order.metric}"
    spec, resumes = load(tomllib.loads(order.spec)), RunFolder(out).exists
    job = Job(spec, source, order.data_dir, out, resumes, scores_test=False)
    trial = Trial(order.number, "failed", order.values)
    try:
        data = _open_data(job, order)
        graph = data.graph
        trial = trial._replace(parameters=graph.parameter_count, macs=graph.macs, sets=data.learned["sets"])
        require_within(order.budget, graph)
        folder = take_part(
            job,
            data,
            World(),
            Console(shown=False),
            lambda row: should_stop(int(row["epoch"]), row.get(column, math.nan)),
        )
        result = folder.result() or {}
        if (score := (result["val"] or {}).get(order.metric)) is None:
            raise RunError(f"the run has no value for {column}")
    except Dropped as error:
        return trial._replace(state="dropped", reason=str(error))
    except Exception as error:  # A plugin may raise anything.
        if isinstance(error, _DataChanged) or _comes_from_system(error):
            raise
        reason = str(error) if isinstance(error, NnspecError) else describe_failure(error)
        return trial._replace(reason=reason.partition("\n")[0].partition(f"; {out}")[0])
    is_pruned = result["stopped"] == "callback"
    return trial._replace(state="pruned" if is_pruned else "complete", score=score, epochs=result["epochs"])


def _open_data(job: Job, order: Order) -> Data:
    """A candidate may read the data in its own way, or fail to, but it has to be the same data."""
    try:
        data = open_job_data(job, progress=False)
    except NnspecError:
        _require_unchanged(job.source, order)
        raise
    if data.fingerprint != order.fingerprint:
        _require_unchanged(job.source, order)
    return data


def _require_unchanged(source: Any, order: Order) -> None:
    # Data from Python may be drawn anew at each reading.
    if not isinstance(source, str):
        return
    try:
        data = open_job_data(Job(load(tomllib.loads(order.base)), source, order.data_dir), progress=False)
    except NnspecError as error:
        raise _DataChanged(str(error)) from error
    if data.fingerprint != order.fingerprint:
        raise _DataChanged(f"{source} has changed since the sweep began, so its trials cannot be compared")


def _comes_from_system(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, OSError) or _comes_from_system(error.__cause__))
