"""Training, and the runs that it leaves."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnspec.catalog.data import CONTINUED_TOKENS
from nnspec.diagnostics import RunError, SpecError
from nnspec.graph import Graph
from nnspec.runfolder.folder import HISTORY, Row, RunFolder
from nnspec.runner.console import Console, show_values
from nnspec.runner.torchrun import torchrun_rank
from nnspec.spec import Spec, load
from nnspec.validator import resolve, validate

if TYPE_CHECKING:
    from torch import nn

    from nnspec.runner.loop import Epoch
    from nnspec.runner.trained import Trained

PathLike = str | os.PathLike[str]


class Run:
    """A run's folder, opened. `train` and `load_run` make these."""

    def __init__(
        self, path: PathLike, last: bool = False, device: str = "auto", is_fresh: bool = False
    ) -> None:
        self.path = Path(path)
        self._folder = RunFolder(path)
        self._last, self._device, self._is_fresh = last, device, is_fresh

    @cached_property
    def spec(self) -> Spec:
        return _stored_spec(self._folder)

    @cached_property
    def history(self) -> list[Row]:
        """A row for each epoch."""
        rows = self._folder.history()
        with self._folder.reading(HISTORY):
            if self.result and len(rows) < self.result["epochs"]:
                raise ValueError(f"it has {len(rows)} of the run's {self.result['epochs']} epochs")
        return rows

    @cached_property
    def result(self) -> dict[str, Any] | None:
        """What result.json holds; None if the run has not finished."""
        return self._folder.result()

    @property
    def test(self) -> dict[str, float] | None:
        """The metrics of the best weights on the test set, if there is one."""
        return (self.result or {}).get("test")

    @cached_property
    def model(self) -> nn.Module:
        """The plain module on the CPU, in eval mode, with the best weights."""
        return self._trained.plain_model()

    def evaluate(
        self,
        data: Any = None,
        *,
        data_dir: PathLike | None = None,
        all_samples: bool = False,
        progress: bool = True,
    ) -> dict[str, Any]:
        """The loss and the metrics, by class too. Without `data`, of the run's own held-out part.

        So too where `data` names the files that the run divided, unless `all_samples` is set.
        """
        return self._trained.evaluate(data, absolute(data_dir), all_samples, Console(progress))

    def predict(
        self,
        inputs: Any,
        *,
        length: int = CONTINUED_TOKENS,
        temperature: float = 0.0,
        seed: int | None = None,
        progress: bool = True,
    ) -> list[dict[str, Any]]:
        """A row for each sample, in the labels and units of the training data.

        A language model adds `length` tokens: the likeliest ones, or with a `temperature` drawn under `seed`.
        """
        from nnspec.data import Writing

        if length < 1 or not temperature >= 0:
            raise RunError("length must be at least 1, and temperature at least 0")
        return self._trained.predict(inputs, Console(progress), Writing(length, temperature), seed)

    def __repr__(self) -> str:
        scores = f", test: {show_values(self.test)}" if self.test else ""
        return f"<Run {self.path}: {len(self.history)} epoch(s){scores}>"

    @cached_property
    def graph(self) -> Graph:
        return _resolve_stored(self._folder, self.spec)

    @cached_property
    def _trained(self) -> Trained:
        graph = self.graph
        from nnspec.runner.trained import Trained

        return Trained(self._folder, self.spec, graph, self._last, self._device, self._is_fresh)

    def _read(self) -> Run:
        """Faults show now, and the run stays usable if its folder then moves."""
        _ = self._trained, self.history, self.result
        return self


def load_run(path: PathLike, *, last: bool = False, device: str = "auto") -> Run:
    """Opens a run with its best weights, or its `last` ones. `device` serves `evaluate` and `predict`."""
    return Run(path, last, device)._read()


def train(
    spec: Any,
    data: Any = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    devices: int = 1,
    weights: PathLike | None = None,
    data_dir: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    callback: Callable[[Epoch], object] | None = None,
    test: bool = True,
    explain: bool = False,
    progress: bool = True,
) -> Run:
    """Trains a spec on `data`: a data set's name, a path, arrays or a torch Dataset.

    With `resume`, the run in `out` goes on if there is one; without `out`, `spec` is the run's folder.
    `callback` gets each epoch's row of the history, and ends the run by returning True.
    `test=False` leaves the test set unscored, as a search over specs should.
    """
    if devices < 1:
        raise RunError(f"devices is {devices}, and must be at least 1")
    if resume and out is None:
        if not isinstance(spec, str | os.PathLike):
            raise RunError("resuming needs the run's folder, in place of the spec or as `out`")
        out = spec
        RunFolder(spec).manifest()
    stored = RunFolder(out) if resume and out is not None and RunFolder(out).exists else None
    if stored and weights is not None and stored.path == Path(str(spec)):
        raise RunError("a run goes on from its own weights: leave --weights out, or start a new run")
    loaded = with_options(load(spec, set=set), epochs, seed, device, weights)
    graph = _resolve_stored(stored, loaded) if stored else resolve(loaded)
    graph.require_loss()
    if not stored and not torchrun_rank():
        Console(progress).warnings(validate(loaded).diagnostics)
    from nnspec.runner import session
    from nnspec.runner.job import Job

    job = Job(
        loaded, data, absolute(data_dir), None if out is None else Path(out), bool(stored), test, explain
    )
    run = Run(
        session.train(job, devices, callback, progress).path, device=graph.recipe.train.device, is_fresh=True
    )
    # Another machine may not see the folder at all.
    return run if torchrun_rank() else run._read()


def with_options(
    spec: Spec, epochs: int | None, seed: int | None, device: str | None, weights: PathLike | None
) -> Spec:
    options = {"epochs": epochs, "seed": seed, "device": device}
    values: dict[str, Any] = {f"train.{key}": value for key, value in options.items() if value is not None}
    written = spec.tree.get("train")
    written = written if isinstance(written, dict) else {}
    if epochs is not None and "steps" in written:
        values["train.steps"] = None
    if weights is not None:
        values["train.weights.path" if isinstance(written.get("weights"), dict) else "train.weights"] = (
            os.fspath(weights)
        )
    return spec.with_values(values) if values else spec


def _stored_spec(folder: RunFolder) -> Spec:
    folder.manifest()
    return load(folder.spec_path)


def _resolve_stored(folder: RunFolder, spec: Spec) -> Graph:
    """A run names its plugins, but only the user loads them."""
    try:
        return resolve(spec)
    except SpecError as error:
        plugins = folder.manifest().plugins
        if not plugins or all(fault.code != "unknown-type" for fault in error.diagnostics):
            raise
        help = f"the run was trained with {', '.join(plugins)}; load that again with --plugin, or import it"
        faults = [
            fault._replace(help=help) if fault.code == "unknown-type" else fault
            for fault in error.diagnostics
        ]
        raise SpecError(faults) from None


def absolute(path: PathLike | None) -> str | None:
    return None if path is None else str(Path(path).absolute())
