"""What changed between two models: their layers, their costs, and the weights that they can share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nnspec.analysis.memory import show_bytes, training_memory
from nnspec.analysis.pairing import pair_modules
from nnspec.analysis.summary import table_lines
from nnspec.diagnostics import printable
from nnspec.graph import Graph, Module, Shape, Value
from nnspec.graph.dims import product, show_shape, usual
from nnspec.spec import Spec
from nnspec.spec.writing import toml_value

_OF_THE_MODEL = ("name", "description", "format", "layers", "blocks", "edit")
_MOST_LISTED = 8

Changes = dict[str, tuple[Any, Any]]
"""For each thing that differs, what it was and what it is."""


class LayerChange(NamedTuple):
    path: str
    """In the second model, or for a removed layer in the first."""
    type: str
    parameters: int
    macs: int
    """Both as the second model's less the first's."""
    changes: Changes


class Cost(NamedTuple):
    before: int
    after: int

    @property
    def change(self) -> int:
        return self.after - self.before


class Weights(NamedTuple):
    """The second model's parameters by `state_dict` key, and in `dropped` the first's that have no place."""

    carried: list[str]
    moved: dict[str, str]
    """Those that fit, but have another key in the first model; it is the value."""
    reshaped: list[str]
    new: list[str]
    dropped: list[str]


class _Side:
    """One Graph's layers, with what each costs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.calls = {call.path: call for call in graph.calls}
        self.macs = Counter({call.path: call.macs for call in graph.calls_for(graph.outputs.values())})
        self.parameters: Counter[str] = Counter()
        self.stored: dict[str, dict[str, Shape]] = {}
        self.treatments: dict[str, dict[str, Any]] = {}
        inits = {path: init.initializer for init in graph.inits for path in init.parameters}
        for parameter in graph.parameters.values():
            self.parameters[parameter.module] += parameter.elements
            self.stored.setdefault(parameter.module, {}).update(parameter.stored)
            module = graph.modules[parameter.module]
            name = parameter.path.removeprefix(f"{module.path}.")
            written = {
                "tie": parameter.tied_to,
                "parametrize": parameter.parametrize,
                f"freeze {name}": parameter.frozen and not module.frozen,
                # A bare parameter has its init among its keys; other inits are settings of the spec.
                "init": parameter.path == module.path and inits.get(parameter.path),
            }
            self.treatments.setdefault(module.path, {}).update({k: v for k, v in written.items() if v})

    def sources(self, kept: Mapping[str, str]) -> dict[Value, str]:
        """A name for each value that both models share. A layer that one lacks is looked through."""
        names = {value: name for name, value in self.graph.inputs.items()}
        for call in self.graph.calls:
            through = next((names[value] for value in call.inputs.values()), "")
            for port, value in call.outputs.items():
                names[value] = f"{kept[call.path]}.{port}".rstrip(".") if call.path in kept else through
        return names

    def facts(self, module: Module, kept: Mapping[str, str]) -> dict[str, Any]:
        assert module.layer
        arguments = {name: getattr(module.layer, name, None) for name in module.layer.argument_names()}
        wiring = {
            "type": module.type,
            "name": None if module.name.isdigit() else module.name,
            "reuse": kept.get(module.owner, module.owner) if module.owner != module.path else None,
            "freeze": module.frozen and module.path in self.stored,
        }
        constants = {f"param {name}": value for name, value in getattr(module.layer, "constants", {}).items()}
        return wiring | arguments | constants | self.treatments.get(module.path, {})


class Diff:
    """True where the two specs differ in anything but their names and descriptions."""

    def __init__(self, specs: tuple[Spec, Spec], graphs: tuple[Graph, Graph]) -> None:
        before, after = graphs
        old, new = _Side(before), _Side(after)
        self.names = before.name, after.name
        pairs = [(a, b) for a, b in pair_modules(before.root, after.root) if a.layer and b.layer]
        forward, kept = {a.path: b.path for a, b in pairs}, {b.path: b.path for _, b in pairs}
        self.added = list(_unpaired(new, kept, sign=1))
        self.removed = list(_unpaired(old, forward, sign=-1))
        self.changed: list[LayerChange] = []
        sources = old.sources(forward), new.sources(kept)
        order = {path: index for index, path in enumerate(new.calls)}
        for a, b in sorted(pairs, key=lambda pair: order[pair[1].path]):
            changes = _differences(old.facts(a, forward), new.facts(b, kept))
            if a.type != b.type:
                changes = {"type": (a.type, b.type)}
            reads = old.calls[a.path].inputs.values(), new.calls[b.path].inputs.values()
            if [sources[0][value] for value in reads[0]] != [sources[1][value] for value in reads[1]]:
                changes["from"] = [value.name for value in reads[0]], [value.name for value in reads[1]]
            if changes:
                costs = new.parameters[b.path] - old.parameters[a.path], new.macs[b.path] - old.macs[a.path]
                self.changed.append(LayerChange(b.path, b.type, *costs, changes))
        self.settings = _differences(*(dict(_settings(spec.to_dict())) for spec in specs))
        self.parameters = Cost(before.parameter_count, after.parameter_count)
        self.macs = Cost(before.macs, after.macs)
        self.memory = Cost(training_memory(before).total, training_memory(after).total)
        self.weights = _weights(old, new, {b.path: a.path for a, b in pairs if a.type == b.type})
        self._shapes = {key: shape for own in new.stored.values() for key, shape in own.items()}

    def __bool__(self) -> bool:
        costs = self.parameters.change, self.macs.change
        return any((self.added, self.removed, self.changed, self.settings, *costs))

    def to_json(self) -> dict[str, Any]:
        def described(changes: Changes) -> dict[str, Any]:
            return {key: {"before": _plain(a), "after": _plain(b)} for key, (a, b) in changes.items()}

        result: dict[str, Any] = {"a": self.names[0], "b": self.names[1], "same": not self}
        for kind in ("added", "removed", "changed"):
            result[kind] = [
                row._asdict() | {"changes": described(row.changes)} for row in getattr(self, kind)
            ]
        for kind in ("parameters", "macs", "memory"):
            result[kind] = getattr(self, kind)._asdict() | {"change": getattr(self, kind).change}
        return result | {"weights": self.weights._asdict(), "settings": described(self.settings)}

    def __repr__(self) -> str:
        layers = [
            [f"{mark} {row.path}", row.type, _told(row.changes), _signed(row.parameters), _signed(row.macs)]
            for mark, rows in (("-", self.removed), ("+", self.added), ("~", self.changed))
            for row in rows
        ]
        header = ["layer", "type", "change", "parameters", "MACs"]
        costs = [["", *self.names, "change"]]
        for label, cost in (("parameters", self.parameters), ("MACs", self.macs)):
            costs.append([label, f"{cost.before:,}", f"{cost.after:,}", _signed(cost.change) or "0"])
        memory = self.memory
        sign = "+" if memory.change > 0 else "-" if memory.change else ""
        costs.append(["training memory", *map(show_bytes, memory), sign + show_bytes(abs(memory.change))])
        parts = [
            table_lines([header, *layers], numbers_from=3) if layers else ["The layers are the same."],
            [f"~ {_told({key: values})}" for key, values in self.settings.items()],
            table_lines(costs, numbers_from=1),
            self._weight_lines(),
        ]
        return "\n\n".join("\n".join(map(printable, lines)) for lines in parts if lines)

    def _weight_lines(self) -> list[str]:
        weights, new = self.weights, self._shapes
        carried = sum(usual(product(new[key])) for key in weights.carried)
        kinds = {
            "carry over": weights.carried,
            "fit, but under another key": [f"{was} -> {key}" for key, was in weights.moved.items()],
            "another shape": [f"{key} {show_shape(new[key])}" for key in weights.reshaped],
            "new": weights.new,
            "dropped": weights.dropped,
        }
        lines = [f"weights: {carried:,} of {self.parameters.after:,} parameters carry over"]
        for label, keys in kinds.items():
            more = f" and {len(keys) - _MOST_LISTED} more" if len(keys) > _MOST_LISTED else ""
            lines += [f"  {label}: {', '.join(keys[:_MOST_LISTED])}{more}"] if keys else []
        return lines


def _unpaired(side: _Side, paired: Mapping[str, str], sign: int) -> Iterator[LayerChange]:
    for path, call in side.calls.items():
        if path not in paired:
            yield LayerChange(path, call.layer.type, sign * side.parameters[path], sign * side.macs[path], {})


def _weights(old: _Side, new: _Side, origins: Mapping[str, str]) -> Weights:
    """A weight follows its layer: the same key and shape on another layer is a coincidence."""
    weights = Weights([], {}, [], [], [])
    left = {key: shape for own in old.stored.values() for key, shape in own.items()}
    for path, own in new.stored.items():
        for key, shape in own.items():
            was = origins[path] + key.removeprefix(path) if path in origins else None
            if was is None or was not in left:
                weights.new.append(key)
            elif left.pop(was) != shape:
                weights.reshaped.append(key)
            elif was == key:
                weights.carried.append(key)
            else:
                weights.moved[key] = was
    weights.dropped.extend(left)
    return weights


def _settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if prefix or key not in _OF_THE_MODEL:
            yield from (
                _settings(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
            )


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Changes:
    both = {key: (before.get(key), after.get(key)) for key in {**before, **after}}
    return {key: (a, b) for key, (a, b) in both.items() if not _is_same(a, b)}


def _is_same(before: Any, after: Any) -> bool:
    """PyTorch reads `kernel_size = 3` as `[3, 3]`."""
    one, many = sorted((_plain(before), _plain(after)), key=lambda value: isinstance(value, list))
    return one == many or (type(one) is int and isinstance(many, list) and many == [one] * (len(many) or 1))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    is_json = (
        value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    )
    return value if is_json else str(value)


def _told(changes: Changes) -> str:
    def shown(value: Any) -> str:
        return "none" if value is None else value if isinstance(value, str) else toml_value(_plain(value))

    return ", ".join(f"{key} {shown(a)} -> {shown(b)}" for key, (a, b) in changes.items())


def _signed(count: int) -> str:
    return f"{count:+,}" if count else ""
