"""Writing a spec or a run in a form that needs no nnspec."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from nnspec.api.models import build
from nnspec.api.runs import Run
from nnspec.convert.exporting import Subject, write
from nnspec.diagnostics import NnspecError
from nnspec.runfolder.folder import RunFolder
from nnspec.spec import SpecLike, load
from nnspec.validator import resolve


def export(
    spec: SpecLike | Run,
    file: str | os.PathLike[str],
    *,
    seed: int | None = None,
    last: bool = False,
    force: bool = False,
    set: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Writes the format that the file's ending names, and gives the files written, that one first.

    A run has its best weights, or its `last`. A spec has those of `build`, by default for its own seed.
    Only with `force` is source or a spec replaced that a person wrote or edited.
    """
    path = Path(file).expanduser()
    if isinstance(spec, Run) and (last or set):
        last, spec = last or spec._last, spec.path
    if isinstance(spec, str | os.PathLike) and RunFolder(spec).exists:
        spec = Run(spec, last, device="cpu")
        spec.spec = spec.spec.with_values(set or {})
    if isinstance(spec, Run):
        return write(_of_run(spec, path.parent), path, force)
    if last:
        raise NnspecError("only a run has last weights, and this is a spec")
    loaded = load(spec, set)
    graph = resolve(loaded)
    make_model = partial(build, loaded, graph.recipe.train.seed if seed is None else seed)
    return write(Subject(loaded, graph, make_model, path.parent), path, force)


def _of_run(run: Run, destination: Path) -> Subject:
    # A copy, since the caller may have moved the run's model or put it in training mode.
    return Subject(run.spec, run.graph, lambda: deepcopy(run.model).cpu(), destination, RunFolder(run.path))
