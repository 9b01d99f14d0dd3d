"""Turns a leaf layer and its inputs into a Call of the Graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnspec.diagnostics import Fault, Origin
from nnspec.graph import PLAIN, Call, Layer, Module, Result, Value
from nnspec.graph.dims import show_shape, usual
from nnspec.graph.model import tensors_of
from nnspec.spec import Table
from nnspec.spec.expressions import has_expression
from nnspec.validator.context import FAILED, Context
from nnspec.validator.layout import Layouts, axis_warning, channels_last_fault
from nnspec.validator.leaves import apply_rule, width_faults
from nnspec.validator.matching import joined
from nnspec.validator.scope import BROKEN, Node, Parts
from nnspec.validator.tally import Tally, weight_in_layers
from nnspec.validator.templates import Leaf
from nnspec.validator.weights import Weights


class Site(NamedTuple):
    path: str
    owner: str
    """Differs from the path within a `reuse`."""

    def child(self, name: str) -> Site:
        return Site(joined(self.path, name), joined(self.owner, name))

    def subject(self, type: Any) -> str:
        """How a message names the layer here: by its path, and by its type too where it has no name."""
        if not self.path.rpartition(".")[2].isdigit():
            return self.path
        place = f"layer {self.path}" if self.path[0].isdigit() else self.path
        return f"{place} ({type})" if isinstance(type, str) and "${" not in type else place


class Calls:
    def __init__(
        self,
        context: Context,
        input_origins: Mapping[Value, Origin],
        nudged: Mapping[Origin, Mapping[str, Any]],
        tally: Tally,
    ) -> None:
        self._context = context
        self._nudged = nudged
        self._owned: dict[str, Layer | None] = {}
        self._layouts = Layouts(input_origins)
        self.weights = Weights(context)
        self.calls: list[Call] = []
        self.tally = tally

    def apply_formula(self, leaf: Leaf, table: Table, site: Site) -> tuple[Node, Module]:
        """For a layer whose arguments name its inputs."""
        context, subject = self._context, site.subject(leaf.type)
        assert leaf.layer
        if "from" in table:
            help = "its formula names the layers that it reads; remove from"
            context.report(Fault("bad-wiring", "takes no from", help, "from"), subject, table)
        layer = context.with_constants(leaf.layer)
        if layer is None:
            return self.apply(leaf._replace(layer=None), table, site, {})
        origin = leaf.table.origin_of(next(iter(layer.given), "type"))
        inputs = {name: Node(context.value(name, subject, origin)) for name in layer.references() or ()}
        return self.apply(leaf._replace(layer=layer), table, site, inputs)

    def apply(self, leaf: Leaf, table: Table, site: Site, inputs: Mapping[str, Node]) -> tuple[Node, Module]:
        self.tally.add_layers(1, table)
        values = {port: node.value for port, node in inputs.items() if node.value}
        module = Module(site.path, leaf.type, "layer", site.owner, table.origin, inputs=values)
        layer, subject = leaf.layer, site.subject(leaf.type)
        if site.owner == site.path:
            self._owned[site.path] = None
        if layer is None or len(values) < len(inputs):
            return BROKEN, module
        if self._nudged:
            layer = layer.replace(**self._nudged.get(table.origin, {}))
        result = self._run_rule(layer, values, table, site)
        if result is None:
            return BROKEN, module
        self.tally.add_layers(weight_in_layers(layer, result) - 1, table)
        layer = layer.replace(**result.inferred) if result.inferred else layer
        if site.owner == site.path:
            self._owned[site.path] = layer
            self.weights.add(site.path, result.weights, table, subject)
        elif not self._matches_owner(layer, site, table, list(values.values())):
            return BROKEN, module
        first = next(iter(values.values()), None)
        mixes_positions = self._layouts.mixes_positions(first, result)
        if mixes_positions and first and result.output:
            result = result._replace(output=result.output._replace(features=first.tensor.features))
        tensors = {PLAIN: result.output, **result.ports}
        outputs = {
            port: Value(tensor, site.path, port) for port, tensor in tensors.items() if tensor is not None
        }
        call = Call(site.path, site.owner, layer, values, outputs, usual(result.macs), usual(result.saved))
        self.calls.append(call)
        self._layouts.follow(call, mixes_positions)
        members = {port: Node(value) for port, value in outputs.items() if port}
        node = (Node if PLAIN in outputs else Parts)(outputs.get(PLAIN), members, site.owner, leaf)
        return node, module._replace(layer=layer, outputs=tuple(outputs.values()), buffers=result.buffers)

    def _run_rule(self, layer: Layer, values: dict[str, Value], table: Table, site: Site) -> Result | None:
        context, subject, inputs = self._context, site.subject(layer.type), list(values.values())
        first = inputs[0] if inputs else None
        declared_at = self._layouts.as_input.get(first) if first else None
        doubt = channels_last_fault(layer, first.tensor) if first and declared_at else None
        try:
            if doubt and doubt.fix:
                raise doubt
            result = apply_rule(layer, tensors_of(values))
        except Fault as fault:
            if doubt and declared_at and fault.code in ("too-small", doubt.code):
                context.report(doubt, "the input", declared_at)
                return None
            if declared_at and first and fault.code == "rank-mismatch" and _fits_without_batch(layer, first):
                fault.help = f"leave the batch out of the input's shape: {show_shape(first.shape[2:])}"
            if fault.fix and any(has_expression(value) for key, value in table.items() if key != "name"):
                fault.fix = None
            context.report(fault, subject, table, value=inputs)
            return None
        if doubt and declared_at:
            context.report(doubt, "the input", declared_at, severity="warning")
        # A reused layer is held to its owner's widths, whether those were written or inferred.
        if site.owner == site.path and not self._widths_stand(layer, result, first, table, subject):
            return None
        warnings = list(result.warnings)
        if first and first not in self._layouts.arranged:
            warnings += filter(None, [axis_warning(layer, result, first.tensor)])
        for warning in warnings:
            context.report(warning, subject, table, severity="warning", value=first)
        return result

    def _widths_stand(
        self, layer: Layer, result: Result, first: Value | None, table: Table, subject: str
    ) -> bool:
        mismatches = width_faults(layer, result, first.tensor if first else None)
        for mismatch, _ in mismatches:
            self._context.report(mismatch, subject, table, value=first)
        return all(stands for _, stands in mismatches)

    def _matches_owner(self, layer: Layer, site: Site, table: Table, inputs: list[Value]) -> bool:
        owner = self._owned.get(site.owner, FAILED)
        if owner is None:
            return False
        ours, theirs = layer.constructor(), owner.constructor() if isinstance(owner, Layer) else None
        if ours is None or ours == theirs:
            return True
        message = f"reuses {site.owner}, but here its block expands to other layers"
        if isinstance(owner, Layer) and owner.type == layer.type:
            keys = layer.argument_names()
            key = next(key for key in keys if layer.given.get(key) != owner.given.get(key))
            has, needs = getattr(owner, key), getattr(layer, key)
            message = f"reuses {site.owner}, which has {key} = {has}, where it needs {needs}"
        fault = Fault("reuse-mismatch", message, "shared weights need inputs of the same width")
        self._context.report(fault, site.subject(layer.type), table, value=inputs)
        return False


def _fits_without_batch(layer: Layer, input: Value) -> bool:
    """Whether the input looks like a picture that was written with a batch in front."""
    if input.tensor.rank != 5 or input.shape[2] not in (1, 3):
        return False
    try:
        layer.apply(input.tensor.resized([input.shape[0], *input.shape[2:]]))
    except (Fault, TypeError):
        return False
    return True
