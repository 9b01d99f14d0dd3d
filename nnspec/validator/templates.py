"""A layer's table with its own keys worked out, ready to be applied to inputs: once, or again by `reuse`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnspec.catalog.arguments import unknown_key
from nnspec.catalog.layers import LAYERS
from nnspec.diagnostics import Fault, closest
from nnspec.graph import Layer
from nnspec.spec import Table
from nnspec.validator.context import FAILED, Context
from nnspec.validator.header import with_axes
from nnspec.validator.names import name_fault
from nnspec.validator.scope import Poisoned, Scope
from nnspec.validator.wiring import Ports, ports_of

WIRING_KEYS = ("type", "name", "from", "repeat", "if", "reuse", "tie", "freeze", "parametrize")
_BLOCK_KEYS = ("description", "params", "inputs", "outputs", "layers")
SEQUENTIAL = "Sequential"


class Leaf(NamedTuple):
    type: str
    ports: Ports
    layer: Layer | None
    """None where its arguments have a fault."""
    table: Table


class Container(NamedTuple):
    type: str
    ports: Ports
    body: Table
    params: Mapping[str, Any]
    around: Scope | None
    """For a Sequential, the scope that it stands in."""


class Repeat(NamedTuple):
    type: str
    ports: Ports
    copies: tuple[Template, ...]
    owners: tuple[str, ...]
    """Whose weights each copy uses, which for copies of a `reuse` lie outside the repeat."""


Template = Leaf | Container | Repeat


class Templates:
    """Reads a layer's type and arguments. Each block's own keys are checked once, used or not."""

    def __init__(self, tree: Table, axes: Mapping[str, Any], context: Context) -> None:
        self._context = context
        self._axes = axes
        written = context.table(tree, "blocks", "blocks") if "blocks" in tree else None
        self.blocks = written or Table({}, tree.origin)
        self._block_names = {name.lower(): name for name in self.blocks}
        for name in self.blocks:
            if not name.isidentifier() or self._block_names[name.lower()] != name:
                help = "a block's name is an identifier, and differs from the others in more than case"
                fault = Fault("bad-name", f"cannot be called {name!r}", help, name)
                context.report(fault, "a block", self.blocks)
        self._checked = {name: self._check_definition(name) for name in self.blocks}

    def spelled(self, name: str) -> str:
        """A type's name in its own letter case."""
        entry = LAYERS.get(name)
        built_in = entry.__name__ if entry else SEQUENTIAL if name.lower() == "sequential" else name
        return self._block_names.get(name.lower(), built_in)

    def read(self, table: Table, subject: str) -> Template | None:
        context = self._context
        name = context.type_name(table, subject)
        if name is None:
            return None
        name = self.spelled(name)
        if name in self.blocks:
            return self._block(name, table, subject)
        if name == SEQUENTIAL:
            self._only(table, ("layers", *WIRING_KEYS), subject)
            return Container(name, Ports(("input",), ("input",)), table, {}, context.scope)
        entry = context.find(LAYERS, name, table, subject, (*self.blocks, SEQUENTIAL))
        if entry is None:
            return None
        ports = ports_of(entry)
        own_keys = WIRING_KEYS if ports.names or ports.any_number else (*WIRING_KEYS, "init")
        layer = context.arguments(entry, table, subject, own_keys, self._with_axes if self._axes else None)
        return Leaf(entry.__name__, ports, layer, table)

    def _with_axes(self, value: Any) -> Any:
        return with_axes(value, self._axes)

    def _only(self, table: Table, keys: tuple[str, ...], subject: str, help: str | None = None) -> bool:
        unknown = table.without(*keys)
        for key in unknown:
            fault = unknown_key(key, keys, table)
            fault.help = fault.help if closest(key, keys) else help or fault.help
            self._context.report(fault, subject, table)
        return not unknown

    def _block(self, name: str, table: Table, subject: str) -> Container | None:
        body = self._checked[name]
        if body is None:
            return None
        declared = body.get("params", {})
        given = {key: self._context.field(table, key, subject) for key in table if key in declared}
        help = f"the params of {name} are {', '.join(declared)}" if declared else f"{name} declares no params"
        if hides := LAYERS.get(name):
            help = f"the block {name} hides the layer {hides.__name__}, also within itself; rename the block"
        if not self._only(table, (*declared, *WIRING_KEYS), subject, help):
            if hides:
                return None
            given |= {key: FAILED for key in declared if key not in given}
        inputs = tuple(body.get("inputs", ["input"]))
        return Container(name, Ports(inputs, inputs), body, given, None)

    def _check_definition(self, name: str) -> Table | None:
        context, subject = self._context, f"the block {name}"
        body = context.table(self.blocks, name, subject)
        if body is None:
            return None
        errors = context.errors
        self._only(body, _BLOCK_KEYS, subject)
        params, inputs = body.get("params", Table({}, body.origin)), body.get("inputs", ["input"])
        if not isinstance(params, Table):
            help = "give each a default: params = { width = 64 }"
            context.report(Fault("bad-value", "needs a table as params", help, "params"), subject, body)
            return None
        for key in params.keys() & WIRING_KEYS:
            message = f"cannot have a param called {key}, which is a key of every layer"
            context.report(Fault("bad-name", message, key=key), subject, params)
        if not isinstance(inputs, list) or not inputs or len({str(item) for item in inputs}) < len(inputs):
            help = 'write inputs = ["x", "skip"]'
            context.report(
                Fault("bad-value", "needs distinct names as inputs", help, "inputs"), subject, body
            )
            return None
        for index, item in enumerate(inputs):
            if (item != "input" or index) and (fault := name_fault(item, params)):
                context.report(fault, f"an input of {name}", body.origin_of("inputs").at(index))
        return body if context.errors == errors else None

    def reused(self, table: Table, subject: str) -> tuple[Template, str] | None:
        """The template and the owner's path of the earlier layer that `reuse` names."""
        context, origin = self._context, table.origin_of("reuse")
        name = context.field(table, "reuse", subject)
        extra = [key for key in table if key not in ("name", "from", "repeat", "if", "reuse")]
        if extra:
            help = "a reused layer keeps its own type, arguments and weights"
            context.report(
                Fault("bad-wiring", f"has {extra[0]} beside reuse", help, extra[0]), subject, table
            )
        try:
            return None if name is FAILED or extra else _reusable(name, context.scope)
        except Fault as fault:
            context.report(fault, subject, origin)
        except Poisoned:
            pass
        return None


def _reusable(name: Any, scope: Scope) -> tuple[Template, str] | None:
    if not isinstance(name, str):
        raise Fault("bad-value", "needs the name of an earlier layer as reuse")
    node = scope.node(name)
    if node.template is None and node.value is not None:
        raise Fault("bad-wiring", f"reuses {name}, which is not a layer of the model")
    return None if node.template is None else (node.template, node.owner)
