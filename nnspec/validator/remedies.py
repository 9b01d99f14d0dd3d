"""Computes fixes for size faults by validating the spec again with small changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from nnspec.catalog.layers import LAYERS
from nnspec.graph import Dim, Graph, Sym, Value
from nnspec.graph.dims import show_shape, usual
from nnspec.spec import Spec
from nnspec.spec.writing import toml_value
from nnspec.validator.assembly import Assembly, Trial
from nnspec.validator.context import Context, Finding, Stop

SIZE_CODES = frozenset({"too-small", "shape-mismatch", "width-mismatch", "not-divisible"})
_FARTHEST = 600
_NUDGED_LAYERS = 12
_BUDGET = 15_000
"""Layers that all trials of one run may apply together, which bounds the search at about a second."""


class Remedies:
    def __init__(self, spec: Spec, graph: Graph, findings: list[Finding]) -> None:
        self._spec = spec
        self._graph = graph
        self._known = {finding.identity for finding in findings}
        entries = (LAYERS.get(module.type) for module in graph.modules.values() if module.kind == "layer")
        # A plugin's rule runs PyTorch, which takes far longer than arithmetic on sizes.
        self._budget = _BUDGET // (20 if any(hasattr(entry, "plugin") for entry in entries) else 1)

    def advice(self, finding: Finding) -> list[str]:
        if finding.severity != "error" or finding.fault.code not in SIZE_CODES or not finding.values:
            return []
        found = [
            self._nudge(finding) if finding.fault.code == "shape-mismatch" else None,
            self._resize(finding),
        ]
        if not any(found) and not finding.fault.help and len(finding.values) > 1:
            return ["make the sizes agree in one of the branches"]
        return [advice for advice in found if advice]

    def _cures(self, finding: Finding, trial: Trial) -> bool:
        """Whether the fault is gone, with no new fault of size in its place."""
        cured = True

        def on_error(found: Finding) -> None:
            nonlocal cured
            is_elsewhere = found.layer is None or found.layer != finding.layer
            is_unrelated = is_elsewhere and found.fault.code not in (*SIZE_CODES, "limit")
            is_new = found.identity not in self._known
            if found.identity == finding.identity or (is_new and not is_unrelated):
                cured = False
                raise Stop

        if self._budget <= 0:
            return False
        assembly = Assembly(self._spec, Context(on_error), trial).run()
        self._budget -= 8 + assembly.tally.layers
        return cured and not _only_broadcasts(finding, assembly.graph)

    def _nudge(self, finding: Finding) -> str | None:
        calls = [call for call in self._graph.calls_for(finding.values) if call.layer.nudges()][::-1]
        origins = {call.path: self._graph.modules[call.path].origin for call in calls[:_NUDGED_LAYERS]}
        alike: dict[str, list[tuple[str, Mapping[str, Any]]]] = {}
        for call in calls[:_NUDGED_LAYERS]:
            for change in call.layer.nudges():
                alike.setdefault(f"{call.layer.type} {list(change)}", []).append((call.path, change))
        # One layer alone, or else the same kind of change on all the layers of one type.
        for changes in [*([pair] for pairs in alike.values() for pair in pairs), *alike.values()]:
            if self._cures(finding, Trial(nudged={origins[path]: change for path, change in changes})):
                texts = [f"{_pairs(change)} on {_name(path)}" for path, change in reversed(changes)]
                return f"set {' and '.join(texts)}"
        return None

    def _resize(self, finding: Finding) -> str | None:
        sources = {value for call in self._graph.calls_for(finding.values) for value in call.inputs.values()}
        sources.update(finding.values)
        inputs = [(name, value) for name, value in self._graph.inputs.items() if value in sources]
        sizes = list(dict.fromkeys(usual(size) for _, value in inputs for size in _resizable(value).values()))
        if not sizes or (
            finding.fault.code != "too-small" and all(v.tensor.rank < 2 for v in finding.values)
        ):
            return None
        directions = (1,) if finding.fault.code == "too-small" else (-1, 1)
        found = [
            change for step in directions if (change := next(self._resizings(finding, sizes, step), None))
        ]
        if not found:
            return None
        if finding.fault.code == "width-mismatch":
            found = [min(found, key=lambda change: sum(abs(new - old) for old, new in change.items()))]
        options = " or ".join(" and ".join(_described(inputs, change)) for change in found)
        if finding.fault.code == "too-small":
            return f"use a larger input: the smallest that works is {options.removeprefix('input = ')}"
        return f"use {options}"

    def _resizings(self, finding: Finding, sizes: list[int], step: int) -> Iterator[dict[int, int]]:
        """Changes that cure the fault, from the nearest square sizes for each axis or from one axis alone."""

        def nearest(size: int, moved: list[int]) -> int | None:
            start = size if len(moved) > 1 else size + step
            candidates = range(start, max(0, size + step * _FARTHEST), step)
            return next((c for c in candidates if self._cures(finding, Trial(dict.fromkeys(moved, c)))), None)

        square = {size: new for size in sizes if (new := nearest(size, sizes))}
        if len(square) == len(sizes) and (len(sizes) == 1 or self._cures(finding, Trial(square))):
            yield square
        for size in sizes if len(sizes) > 1 else ():
            if new := nearest(size, [size]):
                yield {size: new}


def _only_broadcasts(finding: Finding, tried: Graph) -> bool:
    """A branch that shrinks to a size of 1 hides a mismatch, and does not mend it."""
    module = tried.modules.get(finding.layer or "")
    if finding.fault.code != "shape-mismatch" or module is None:
        return False
    ones = [
        sum(usual(size) == 1 for value in values for size in value.shape)
        for values in (finding.values, module.inputs.values())
    ]
    return ones[1] > ones[0]


def _resizable(input: Value) -> dict[int, Dim]:
    """The sizes that a trial may change, by their place in one sample's shape: all but the channels."""
    return {index: size for index, size in enumerate(input.shape[1:]) if index or isinstance(size, Sym)}


def _described(inputs: list[tuple[str, Value]], change: Mapping[int, int]) -> Iterator[str]:
    for name, value in inputs:
        sizes = [usual(size) for size in value.shape[1:]]
        resized = [change.get(size, size) if i in _resizable(value) else size for i, size in enumerate(sizes)]
        if resized != sizes:
            yield f"{name} = {show_shape(resized)}"


def _pairs(change: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {toml_value(value)}" for key, value in change.items())


def _name(path: str) -> str:
    return f"layer {path}" if path.rpartition(".")[2].isdigit() else path
