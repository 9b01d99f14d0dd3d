"""Resolves [loss] to terms: what each reads, what it is compared with, and where its classes lie."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nnspec.catalog.arguments import unknown_key
from nnspec.catalog.layers import LAYERS
from nnspec.catalog.layers.base import axis_index, require_float
from nnspec.catalog.losses import LOSSES, Loss
from nnspec.catalog.losses.base import Demand
from nnspec.catalog.losses.classification import USUAL_IGNORE_INDEX, ClusteredLoss, IdLoss
from nnspec.catalog.losses.formula import Expr
from nnspec.catalog.training import LossKeys
from nnspec.diagnostics import Fault
from nnspec.graph import BATCH, PLAIN, Call, Graph, Shape, Sym, Tensor, Value
from nnspec.graph.dims import same, same_shape, show_shape, show_size
from nnspec.graph.recipe import LossTerm, Target
from nnspec.spec import Table, as_array
from nnspec.validator.context import FAILED, Context
from nnspec.validator.recipe.pairing import Content, Pairing, find_contents, softmax_axis
from nnspec.validator.recipe.tables import checked, own_arguments

_USUAL_FIELD = "label"
_OWN_KEYS = ("from", *LossKeys.argument_names())


def check_losses(tree: Table, model: Graph, context: Context) -> tuple[LossTerm, ...]:
    written = as_array(tree, "loss")
    if not written:
        return ()
    contents = find_contents(model)
    terms: list[tuple[LossTerm, Table]] = []
    for index in range(len(written)):
        table = context.table(written, index, "the loss", typed=True)
        if table is None:
            continue
        loss = context.entry(LOSSES, written, index, "the loss", _OWN_KEYS)
        loss = checked(loss, table, "the loss", context)
        keys = own_arguments(LossKeys, table, "the loss", context)
        if loss and keys:
            term = _Term(loss, keys, table, tree, model, contents, context).resolve(len(written) == 1)
            terms += [(term, table)] if term else []
    return _named(terms, context)


def _named(terms: list[tuple[LossTerm, Table]], context: Context) -> tuple[LossTerm, ...]:
    """Each term under a name of its own, for the columns of the history."""
    taken: set[str] = set()
    for term, table in terms:
        if term.name in taken:
            fault = Fault("duplicate-name", f"repeats the name {term.name!r}", "rename one of them", "name")
            context.report(fault, term.loss.type, table)
        taken |= {term.name} - {""}
    counts: dict[str, int] = {}
    named = []
    for term, _ in terms:
        stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", term.loss.type.removesuffix("Loss") or "loss").lower()
        name = term.name
        while not name or (not term.name and name in taken):
            counts[stem] = counts.get(stem, 0) + 1
            name = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
        taken.add(name)
        named.append(term._replace(name=name))
    return tuple(named)


class _Term:
    """One loss on its way to a LossTerm. A method raises `Fault`, or gives None for one that is reported."""

    def __init__(
        self,
        loss: Loss,
        keys: LossKeys,
        table: Table,
        tree: Table,
        model: Graph,
        contents: Mapping[Value, Content],
        context: Context,
    ) -> None:
        self.loss, self.keys, self.table = loss, keys, table
        self.tree, self.model, self.contents, self.context = tree, model, contents, context
        self._blamed: Value | None = None
        """The value whose chain of shapes explains a fault."""

    def resolve(self, is_only: bool) -> LossTerm | None:
        try:
            self._refuse_idle_keys()
            return self._formula(self.loss) if isinstance(self.loss, Expr) else self._comparison(is_only)
        except Fault as fault:
            blamed = self._blamed if fault.code.endswith("-mismatch") else None
            self.context.report(fault, self.loss.type, self.table, value=blamed)
            return None

    def _refuse_idle_keys(self) -> None:
        reasons = {
            "target": self.loss.kind is None and "takes no target",
            "dim": not self.loss.has_class_axis and "has no class axis",
            "from": isinstance(self.loss, Expr) and "reads the layers that its value names",
        }
        for key, reason in reasons.items():
            if reason and key in self.table:
                raise Fault("unknown-key", f"has the key {key!r}, but {reason}", "remove it", key)

    def _comparison(self, is_only: bool) -> LossTerm | None:
        inputs = self._inputs()
        if not inputs:
            return None
        loss, prediction = self.loss, inputs[0]
        for value in inputs[: len(loss.ports)]:
            self._blamed = value
            require_float(value.tensor)
        self._blamed = prediction
        target = self._target(inputs) if loss.kind else None
        dim = self._class_axis(prediction, target)
        first = prediction.tensor
        if dim is not None and dim != 1:
            first = Tensor(_moved(first.shape, dim, 1), first.dtype, 1)
        demand = loss.apply(first, *(value.tensor for value in inputs[1:]))
        loss = self._with_inferred(demand)
        is_alone = is_only and "from" not in self.table
        pairing = Pairing(self.model, self.contents, self.context, loss, self.table, is_alone)
        for port, value in zip(loss.ports, inputs, strict=False):
            pairing.check(port, value, dim if value is prediction and not demand.weights else None)
        term = LossTerm(self.keys.name or "", loss, inputs, None, self.keys.scale, dim, loss.kind)
        term = term._replace(weights=demand.weights)
        if loss.kind is None or demand.shape is None:
            return term
        if target is None:
            return None
        shape = demand.shape
        if dim is not None and loss.kind not in ("class", "sequence") and len(shape) == len(prediction.shape):
            shape = _moved(shape, 1, dim)
        term = term._replace(target_shape=shape, ignored=self._ignored(shape))
        if isinstance(target, str):
            return term._replace(target=self._field(target, shape, demand))
        self._require_fit(term, target, demand)
        pairing.check("target", target, dim if target.tensor.rank == prediction.tensor.rank else None)
        return term._replace(target=target)

    def _inputs(self) -> tuple[Value, ...] | None:
        ports, optional = self.loss.ports, self.loss.optional_ports
        if "from" not in self.table:
            outputs = self.model.outputs
            if not self.context.model_ok:
                return None
            if len(outputs) != len(ports):
                given = f"the outputs {', '.join(outputs)}" if len(outputs) > 1 else "one output"
                example = f'"{next(iter(outputs))}"' if len(ports) == 1 else _example(ports)
                message = f"takes {', '.join(ports)}, but the model has {given}"
                raise Fault("missing-key", message, f"say what it reads: from = {example}")
            return tuple(outputs.values())
        written = self.context.field(self.table, "from", self.loss.type)
        if written is FAILED:
            return None
        origin = self.table.origin_of("from")
        values = [
            self.context.value(name, self.loss.type, origin) for name in _sources(written, ports, optional)
        ]
        return None if None in values else tuple(value for value in values if value)

    def _target(self, inputs: Sequence[Value]) -> str | Value | None:
        """A field of the data, by name, or a value of the model."""
        name = self.keys.target or _USUAL_FIELD
        if name in self.model.inputs:
            return self.model.inputs[name]
        if name == "input":
            return next(iter(self.model.inputs.values()), None)
        data = self.tree.get("data")
        fields = data.get("fields") if isinstance(data, dict) else None
        is_declared = isinstance(fields, dict) and name in fields
        head = name.partition(".")[0]
        is_layer = self.context.scope.knows(head) and head not in ("input", *self.model.inputs)
        if is_declared or name == _USUAL_FIELD or not is_layer:
            return name
        value = self.context.value(name, self.loss.type, self.table.origin_of("target"))
        # A head is often named after the field that it predicts.
        return name if value and any(self._is_head(value, each) for each in inputs) else value

    def _is_head(self, value: Value, prediction: Value) -> bool:
        """Whether the prediction is this value, or follows from it alone with no weights between."""
        learned = {parameter.module for parameter in self.model.parameters.values()}
        while prediction is not value:
            call = self.model.producer(prediction)
            if not call or len(call.inputs) != 1 or call.owner in learned:
                return False
            (prediction,) = call.inputs.values()
        return True

    def _class_axis(self, prediction: Value, target: str | Value | None) -> int | None:
        tensor = prediction.tensor
        if self.loss.kind and not same(tensor.shape[0] if tensor.rank else 1, BATCH):
            message = f"receives {tensor}, which does not have one row for each sample"
            raise Fault("shape-mismatch", message, "reshape it so that the batch is axis 0 again")
        if not self.loss.has_class_axis or (tensor.rank == 1 and self.loss.kind == "binary"):
            return None
        if tensor.rank == 1:
            help = "give it an output for each class, or use BCEWithLogitsLoss for a yes-or-no answer"
            raise Fault("rank-mismatch", f"expects [N, classes], but receives {tensor}", help)
        if self.keys.dim is not None:
            if axis := axis_index(tensor, self.keys.dim):
                return axis
            raise Fault("bad-value", f"has dim = {self.keys.dim}, which is the batch", "remove dim", "dim")
        if axis := tensor.features or softmax_axis(prediction, self.contents) or 0:
            return axis
        # Where no layer tells, the target may; and no sequence or weight has a varying number of classes.
        axes = [axis for axis in range(1, tensor.rank) if isinstance(tensor.shape[axis], int)]
        if isinstance(target, Value):
            axes = [a for a in axes if tensor.shape[:a] + tensor.shape[a + 1 :] == target.shape] or axes
        return (axes or [1])[-1 if self.loss.kind == "sequence" else 0]

    def _with_inferred(self, demand: Demand) -> Loss:
        for key, size in demand.inferred.items():
            written = self.loss.given.get(key)
            if isinstance(size, Sym):
                message = f"needs a fixed {key} for its weights, but receives {show_size(size)}"
                raise Fault("variable-size", message, "set dim to the axis of the features")
            if written is not None and written != size:
                message = f"declares {key} = {written}, but receives {size}"
                raise Fault("width-mismatch", message, f"remove {key} to have it inferred", key)
        return self.loss.replace(**demand.inferred) if demand.inferred else self.loss

    def _ignored(self, shape: Shape) -> int | None:
        """A target with an id for each position may have positions to leave out, such as padding."""
        ignored = self.loss.ignores()
        pads = isinstance(self.loss, IdLoss | ClusteredLoss) and len(shape) > 1
        return USUAL_IGNORE_INDEX if ignored is None and pads else ignored

    def _field(self, name: str, shape: Shape, demand: Demand) -> Target:
        assert self.loss.kind
        if isinstance(demand.classes, Sym) and self.loss.kind != "distribution":
            message = f"finds {show_size(demand.classes)} classes, a number that varies at run time"
            raise Fault("variable-size", message, "set dim to the axis of the classes")
        return Target(
            name, self.loss.kind, shape, demand.classes if isinstance(demand.classes, int) else None
        )

    def _require_fit(self, term: LossTerm, target: Value, demand: Demand) -> None:
        prediction, wanted = term.inputs[0], term.target_shape
        if target in term.inputs:
            raise Fault("bad-value", f"compares {target.name} with itself", "check from and target", "target")
        takes_ids = term.kind in ("class", "class_list", "sequence")
        if self.loss.takes_probabilities and target.tensor.is_float and target.tensor.rank > len(wanted):
            assert term.dim and demand.classes
            takes_ids, wanted = False, (*wanted[: term.dim], demand.classes, *wanted[term.dim :])
        if term.kind == "sequence" and target.tensor.rank == 2:
            wanted = (wanted[0], target.shape[1]) if target.shape[1] <= wanted[1] else wanted
        if not _fits(target.shape, wanted):
            message = f"compares {prediction.tensor} with the target {target.name} {target.tensor}"
            help = f"the target needs the shape {show_shape(wanted)}"
            if wanted == prediction.shape and not takes_ids:
                help = f"make {prediction.name} give {target.tensor}, since targets never broadcast"
            raise Fault("shape-mismatch", message, help, "target" if "target" in self.table else ())
        if takes_ids and target.tensor.is_float:
            self._blamed = target
            message = f"needs class ids, but the target {target.name} is {target.tensor.dtype}"
            raise Fault("dtype-mismatch", message, 'declare that input with dtype = "int64"', "target")

    def _formula(self, loss: Expr) -> LossTerm | None:
        entry = LAYERS.get(loss.type)
        assert entry
        layer = self.context.with_constants(entry(value=loss.value))
        if layer is None:
            return None
        origin = self.table.origin_of("value")
        found = {name: self.context.value(name, loss.type, origin) for name in layer.references() or ()}
        inputs = {name: value for name, value in found.items() if value}
        if len(inputs) < len(found):
            return None
        result = layer.apply(**{name: value.tensor for name, value in inputs.items()})
        assert result.output
        if not result.output.is_float:
            message = f"gives {result.output.dtype}, which has no gradient"
            raise Fault("dtype-mismatch", message, "a loss has to be a floating-point number", "value")
        call = Call("loss", "loss", layer, inputs, {PLAIN: Value(result.output, "loss")})
        values = tuple(dict.fromkeys(inputs.values()))
        return LossTerm(self.keys.name or "", loss.replace(resolved=call), values, None, self.keys.scale)


def _sources(written: Any, ports: Sequence[str], optional: Sequence[str]) -> list[str]:
    """The names in `from`, in the order of the ports."""
    names = written if isinstance(written, list) else [written]
    if isinstance(written, dict):
        for port in written:
            if port == "target":
                help = "target is a key of its own, beside from"
                raise Fault("unknown-key", "has target in from", help, ("from", port))
            if port not in (*ports, *optional):
                raise unknown_key(port, (*ports, *optional), written, ("from",))
        is_whole = all(port in written for port in ports)
        names = [written[port] for port in (*ports, *optional) if port in written and is_whole]
    if not len(ports) <= len(names) <= len(ports) + len(optional):
        help = (
            f"write from = {_example(ports)}" if len(ports) > 1 else "name one layer; the other is its target"
        )
        raise Fault("input-count", f"takes {', '.join(ports)}, which from does not give", help, "from")
    if not all(isinstance(name, str | int) and not isinstance(name, bool) for name in names):
        raise Fault("bad-value", "has a from that is not made of names", "name a layer or an input", "from")
    return [str(name) for name in names]


def _example(ports: Sequence[str]) -> str:
    return "[" + ", ".join(f'"{port}"' for port in ports) + "]"


def _moved(shape: Shape, source: int, destination: int) -> Shape:
    sizes = list(shape)
    sizes.insert(destination, sizes.pop(source))
    return tuple(sizes)


def _fits(shape: Shape, wanted: Shape) -> bool:
    """The same shape, but for one axis of size 1."""
    short, long = sorted((shape, wanted), key=len)
    if len(short) == len(long):
        return same_shape(shape, wanted)
    return any(size == 1 and same_shape(short, long[:a] + long[a + 1 :]) for a, size in enumerate(long))
