"""Reads one layer, wires it and applies it: a leaf, a container, or either again by `reuse`."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from nnspec.diagnostics import Fault, Origin
from nnspec.graph import Call, Module, Tensor, Value
from nnspec.spec import Table, limits
from nnspec.validator.calls import Calls, Site
from nnspec.validator.context import FAILED, Context
from nnspec.validator.header import read_params
from nnspec.validator.scope import BROKEN, Node, Parts, Scope
from nnspec.validator.templates import Container, Leaf, Repeat, Template, Templates
from nnspec.validator.wiring import Ports, wire

Placed = tuple[Node, Module]
Fill = Callable[[Table, Site, list[Module]], dict[str, Node]]

_MOST_FAILURES = 16
"""A layer that has failed this often is not read again: explaining a fault costs far more than finding it."""


class _Expanded(NamedTuple):
    placed: Placed
    calls: list[Call]
    layers: int
    steps: int


class Placer:
    def __init__(self, context: Context, templates: Templates, calls: Calls, fill: Fill) -> None:
        self._context = context
        self._templates = templates
        self._calls = calls
        self._fill = fill
        self._globals = context.scope.constants
        self._failures: Counter[Origin] = Counter()
        self._depth = 0
        self._expanded: dict[tuple[str, str, tuple[Tensor, ...]], _Expanded] = {}
        self.freezes: dict[str, bool] = {}
        self.skips_known_blocks = False
        """For a look ahead, whose Graph is of no use."""

    def place(self, table: Table, site: Site, prev: Node, first: Node | None) -> Placed:
        """`first` replaces the layer's first input, for a repeat's later copies."""
        if self._failures and self._failures[table.origin] >= _MOST_FAILURES:
            return broken(table, site)
        errors = self._context.errors
        node, module = self._place(table, site, prev, first)
        if self._context.errors > errors and not module.children:
            self._failures[table.origin] += 1
        return node, module

    def _place(self, table: Table, site: Site, prev: Node, first: Node | None) -> Placed:
        context = self._context
        context.layer, subject = site.path, site.subject(table.get("type"))
        if "reuse" in table:
            template, owner = self._templates.reused(table, subject) or (None, "")
            site = Site(site.path, owner)
        else:
            template = self._templates.read(table, subject)
            self._read_weight_keys(table, template, site, subject)
        if template is None:
            return broken(table, site)
        if isinstance(template, Leaf) and template.layer and template.layer.references() is not None:
            return self._calls.apply_formula(template, table, site)
        inputs = wire(table, _ports(template), subject, context, prev, first)
        return broken(table, site) if inputs is None else self._apply(template, table, site, inputs)

    def _apply(self, template: Template, table: Table, site: Site, inputs: dict[str, Node]) -> Placed:
        if isinstance(template, Leaf):
            return self._calls.apply(template, table, site, inputs)
        if isinstance(template, Repeat):
            return self._reused_repeat(template, table, site, inputs)
        if self.skips_known_blocks and template.around is None and all(n.value for n in inputs.values()):
            return self._counted_block(template, table, site, inputs)
        return self._container(template, table, site, inputs)

    def _counted_block(self, block: Container, table: Table, site: Site, inputs: dict[str, Node]) -> Placed:
        """A block sees only its params and inputs, so with the same ones it has as many layers as before."""
        calls, tally = self._calls.calls, self._calls.tally
        use = block.type, repr(block.params), tuple(value.tensor for value in known_values(inputs).values())
        if known := self._expanded.get(use):
            tally.skip(known.layers, known.steps, table)
            calls.extend(known.calls)
            node, module = known.placed
            return node, module._replace(path=site.path, children=())
        start, layers, steps = len(calls), tally.layers, tally.steps
        placed = self._container(block, table, site, inputs)
        self._expanded[use] = _Expanded(placed, calls[start:], tally.layers - layers, tally.steps - steps)
        return placed

    def _reused_repeat(self, template: Repeat, table: Table, site: Site, inputs: dict[str, Node]) -> Placed:
        members: dict[str, Node] = {}
        children = []
        for index, copy in enumerate(template.copies):
            self._calls.tally.add_step(table)
            if copy.ports != template.ports:
                message = "reuses a repeat whose copies take different inputs"
                self._context.report(Fault("bad-wiring", message), site.path, table)
                return broken(table, site)
            inner = Site(f"{site.path}.{index}", template.owners[index])
            members[str(index)], module = self._apply(copy, table, inner, inputs)
            inputs = inputs | dict.fromkeys(list(inputs)[:1], members[str(index)])
            children.append(module)
        return repeated(site, table.origin, members, children, template)

    def _container(self, template: Container, table: Table, site: Site, inputs: dict[str, Node]) -> Placed:
        context, around = self._context, template.around
        if self._depth >= limits.NESTING:
            help = "a block that uses itself needs an `if` that ends the descent"
            context.report(Fault("limit", limits.too_deep().message, help), template.type, table)
        outer, call_sites = context.scope, context.call_sites
        constants = around.constants if around else ChainMap({}, self._globals)
        scope = context.scope = Scope(constants, next(iter(inputs.values())), around)
        declared = template.body.get("params") if around is None else None
        if around is None:
            scope.names.update(inputs)
        if around is None or "reuse" in table:
            context.call_sites = (table.origin, *call_sites)
        if declared:
            read_params(declared, template.params, constants, context)
        children: list[Module] = []
        self._depth += 1
        results = self._fill(template.body, site, children)
        self._depth -= 1
        context.scope, context.call_sites = outer, call_sites

        result = next(iter(results.values()))
        if isinstance(result, Parts):
            node: Node = Parts(None, result.members, site.owner, template)
        else:
            node = Node(result.value, {**results, **scope.names}, site.owner, template)
        kind: Literal["sequential", "block"] = "sequential" if around else "block"
        module = Module(site.path, template.type, kind, site.owner, table.origin, tuple(children))
        return node, module._replace(
            params={name: constants[name] for name in declared or ()},
            inputs=known_values(inputs),
            outputs=tuple(known_values(results).values()),
        )

    def _read_weight_keys(self, table: Table, template: Template | None, site: Site, subject: str) -> None:
        context = self._context
        for key in ("tie", "parametrize"):
            if key in table and isinstance(template, Container):
                help = "put it on the layer that has the weight"
                fault = Fault("bad-wiring", f"is a container, so it takes no {key}", help, key)
                context.report(fault, subject, table)
        freeze = context.field(table, "freeze", subject) if "freeze" in table else FAILED
        if isinstance(freeze, bool):
            self.freezes[site.path] = freeze
        elif freeze is not FAILED:
            context.report(Fault("bad-value", "needs true or false as freeze", key="freeze"), subject, table)


def known_values(nodes: Mapping[str, Node]) -> dict[str, Value]:
    return {name: node.value for name, node in nodes.items() if node.value}


def broken(table: Table, site: Site) -> Placed:
    return BROKEN, Module(site.path, str(table.get("type", "?")), "layer", site.owner, table.origin)


def repeated(
    site: Site, origin: Origin, members: dict[str, Node], copies: list[Module], template: Repeat | None
) -> Placed:
    last = members[copies[-1].name]
    # The last copy's other results, such as an LSTM's `.last`, are the whole repeat's.
    named = {name: node for name, node in last.members.items() if not name.isdigit()}
    node = type(last)(last.value, named | members, site.owner, template)
    module = Module(site.path, copies[0].type, "repeat", site.owner, origin, tuple(copies))
    return node, module._replace(inputs=copies[0].inputs, outputs=copies[-1].outputs)


def _ports(template: Template) -> Ports:
    """With faulty arguments a formula's inputs are unknown, and `from` should draw no second fault."""
    is_faulty = isinstance(template, Leaf) and template.layer is None
    return Ports((), (), any_number=True) if is_faulty and not template.ports.names else template.ports
