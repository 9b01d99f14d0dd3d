"""`nnspec.sweep`. Faults of the spec and of the call show before torch or Optuna is imported."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnspec.api.runs import PathLike, absolute, with_options
from nnspec.diagnostics import RunError
from nnspec.runner.console import Console
from nnspec.search.folder import TERMS, SweepFolder
from nnspec.search.results import Sweep
from nnspec.spec import Spec, SpecLike, load
from nnspec.spec.stored import as_stored
from nnspec.validator import resolve, validate
from nnspec.validator.sweep import sweep_settings

_MOST_WORKERS = 64


def sweep(
    spec: SpecLike,
    data: Any = None,
    *,
    out: PathLike | None = None,
    trials: int | None = None,
    workers: int = 1,
    resume: bool = False,
    epochs: int | None = None,
    device: str | None = None,
    data_dir: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Sweep:
    """Searches the ranges in the spec's `[sweep]`, and ranks the trials on the validation data.

    A sweep's folder as `spec` goes on. So does, with `resume`, the one in `out`, or else the spec's latest.
    """
    if not 1 <= workers <= _MOST_WORKERS:
        raise RunError(f"workers is {workers}, and must be from 1 to {_MOST_WORKERS}")
    if isinstance(spec, str | os.PathLike) and out is None and SweepFolder(spec).exists:
        out, resume = spec, True
    loaded = load(spec, {**(set or {}), **({} if trials is None else {"sweep.trials": trials})})
    loaded = with_options(loaded, epochs, None, device, None)
    if resume and out is None:
        out = _latest(loaded.name)
    exists = out is not None and SweepFolder(out).exists
    if out is not None and exists:
        folder = SweepFolder(out)
        if not resume:
            command = folder.resume_command
            raise RunError(f"{out} already holds a sweep: choose another --out, or go on with: {command}")
        # Later trials compare with the first only if the spec means what it meant to that one.
        if first := folder.first_run():
            loaded = Spec(as_stored(loaded.tree, first), loaded.path)
    resolve(loaded)
    Console(progress).warnings(validate(loaded).diagnostics)
    if not sweep_settings(loaded).set:
        raise RunError(
            f"{loaded.name} has no ranges to search\n"
            'help: add [sweep] with set = { "optimizer.lr" = { low = 1e-4, high = 1e-2, log = true } }'
        )
    if not find_spec("optuna"):
        raise RunError("a sweep needs Optuna, which comes with the sweep extra: pip install 'nnspec[sweep]'")
    from nnspec.runner.job import Job
    from nnspec.search.session import run_sweep

    job = Job(loaded, data, absolute(data_dir), None if out is None else Path(out), exists)
    fixed = [*(set or ()), *["train.epochs"] * (epochs is not None)]
    return run_sweep(job, fixed, workers, progress)


def _latest(name: str) -> Path:
    files = sorted(Path("runs").glob(f"*/{TERMS}"), key=lambda file: file.stat().st_mtime, reverse=True)
    for file in files:
        if load(file.parent).name == name:
            return file.parent
    raise RunError(f"runs holds no sweep of {name} to resume: name the sweep's folder in place of the spec")
