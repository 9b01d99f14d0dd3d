"""Walks a list of layers in order: settles `if`, `repeat`, names and positions, and has each one placed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from nnspec.catalog.arguments import show_value
from nnspec.diagnostics import Fault
from nnspec.graph import Module
from nnspec.spec import Array, Table, limits
from nnspec.spec.expressions import names_used
from nnspec.validator.calls import Calls, Site
from nnspec.validator.census import Census
from nnspec.validator.context import FAILED, Context
from nnspec.validator.edits import Edits
from nnspec.validator.labels import Siblings
from nnspec.validator.matching import Label
from nnspec.validator.names import name_fault
from nnspec.validator.placing import Placed, Placer, broken, repeated
from nnspec.validator.repeats import is_numbered, reads_index, sameness
from nnspec.validator.scope import BROKEN, LeftOut, Node
from nnspec.validator.tally import subject_of
from nnspec.validator.templates import Repeat, Templates
from nnspec.validator.wiring import stand_in


class _Level(NamedTuple):
    """A container that is being filled."""

    site: Site
    children: list[Module]
    siblings: Siblings | None


class _Item(NamedTuple):
    """A layer or one copy of it, with its edits made."""

    table: Table
    label: Label | None = None
    """What edits know it by; None where no edit changes a layer."""


class Expansion:
    def __init__(
        self, context: Context, templates: Templates, edits: Edits, calls: Calls, census: Census | None
    ) -> None:
        self._context = context
        self._edits = edits
        self._calls = calls.calls
        self._tally = calls.tally
        self._census = census
        self.placer = Placer(context, templates, calls, self.fill)

    def fill(self, body: Table, site: Site, children: list[Module]) -> dict[str, Node]:
        """Expands the container whose scope is the context's, and gives its results by name."""
        context, scope = self._context, self._context.scope
        layers = self._layers(body, site)
        if layers is None:
            return {"": BROKEN}
        if self._census:
            self._census.check_container(body, scope.constants)
        scope.written, level = layers, _Level(site, children, self._edits.within(site.owner, children))
        for index in range(len(layers)):
            table = context.table(layers, index, "a layer", typed=True)
            if table is None:
                scope.prev = BROKEN
                context.lost_layers = True
            else:
                self._item(table, level)
            context.scope, context.layer = scope, site.path or None
        if "outputs" in body:
            return self._outputs(body, site)
        return {children[-1].name if children else "input": scope.prev}

    def _layers(self, body: Table, site: Site) -> Array | None:
        subject, layers = site.path or "the spec", body.get("layers")
        if isinstance(layers, str):
            layers = self._context.field(body, "layers", subject)
        if isinstance(layers, Array) and (layers or site.path):
            return layers
        if layers is not FAILED and (site.path or "layers" in body):
            fault = Fault("bad-value", "needs a list of layers", 'write layers = ["ReLU", ...]', "layers")
            self._context.report(fault, subject, body)
        self._context.lost_layers = True
        return None

    def _outputs(self, body: Table, site: Site) -> dict[str, Node]:
        context, subject = self._context, site.path or "the spec"
        names = context.field(body, "outputs", subject)
        names = [names] if isinstance(names, str) else names
        are_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if are_names and 0 < len(names) == len(set(names)):
            return {name: Node(context.value(name, "outputs", body.origin_of("outputs"))) for name in names}
        if names is not FAILED:
            fault = Fault("bad-value", "needs distinct names as outputs", 'write outputs = ["a"]', "outputs")
            context.report(fault, subject, body)
        return {"": BROKEN}

    def _item(self, written: Table, level: _Level) -> None:
        siblings = level.siblings
        if siblings is None:
            self._expand(written, _Item(written), level)
            return
        label = siblings.read(written)
        table = self._edits.apply(written, [label], siblings.around)
        with siblings.expanding(written, table, label):
            self._expand(written, _Item(table, label), level)

    def _expand(self, written: Table, item: _Item, level: _Level) -> None:
        scope, table = self._context.scope, item.table
        if "repeat" not in table:
            self._sibling(item, level, scope.prev, None)
            return
        # The edits go to each copy, so that one copy can be spared and the later edit wins.
        copy = written.without("repeat").updated(table.only("name"))
        count = self._count(table, is_guarded=table.get("if") is written.get("if"))
        if count is None:
            self._context.lost_layers = True
            self._enter(None if is_numbered(table) else self._name(table), BROKEN, table)
            scope.prev, scope.lost_names = BROKEN, scope.lost_names or is_numbered(table)
        elif is_numbered(table):
            self._numbered_copies(copy, count, item, level)
        else:
            self._contained_copies(copy, count, item, level)

    def _indices(self, count: int, table: Table) -> Iterator[int]:
        if self._census and "reuse" not in table:
            self._census.check_repeat(table, count, self._context.scope.constants)

        def is_uniform() -> bool:
            return not reads_index(table.without("repeat")) and not self._edits.can_tell_copies_apart

        return self._tally.copies(count, table, sameness(self._calls, is_uniform))

    def _count(self, table: Table, is_guarded: bool) -> int | None:
        """How many copies there are; None after a fault."""
        subject = subject_of(table)
        # `if` may guard a count that has no meaning without it.
        if is_guarded and "i" not in names_used(table.get("if")) and self._condition(table) is False:
            return 0
        count = self._context.field(table, "repeat", subject)
        if type(count) is int and 0 <= count <= limits.REPEAT:
            return count
        if count is not FAILED:
            message = f"has repeat = {show_value(count)}, but takes an integer from 0 to {limits.REPEAT:,}"
            code = "limit" if type(count) is int and count > 0 else "bad-value"
            help = "// divides to an integer" if type(count) is float else None
            self._context.report(Fault(code, message, help, "repeat"), subject, table)
        return None

    def _sibling(self, item: _Item, level: _Level, prev: Node, first: Node | None) -> None:
        """Places one layer in the level, unless its `if` is false."""
        scope, table = self._context.scope, item.table
        present = self._is_present(table)
        if present is False:
            self._leave_out(table, prev, first)
            return
        site = _next_site(item, self._name(table), level)
        placed = self.placer.place(table, site, prev, first) if present else broken(table, site)
        self._context.scope = scope
        self._add(placed, table, level)

    def _numbered_copies(self, copy: Table, count: int, whole: _Item, level: _Level) -> None:
        context, scope = self._context, self._context.scope
        before, last = scope.prev, None
        for index in self._indices(count, whole.table):
            context.scope, present = scope.for_copy(index, scope.prev), len(level.children)
            self._sibling(self._edited_copy(copy, whole, level), level, before, last)
            scope.prev = context.scope.prev
            last = scope.prev if len(level.children) > present else last

    def _contained_copies(self, table: Table, count: int, whole: _Item, level: _Level) -> None:
        context, scope = self._context, self._context.scope
        outer = _next_site(whole, self._name(table), level)
        children: list[Module] = []
        inner = _Level(outer, children, self._edits.within(outer.owner, children))
        unnamed, members = table.without("name"), dict[str, Node]()
        last: Node | None = None
        for index in self._indices(count, whole.table):
            context.scope = scope.for_copy(index, last or scope.prev)
            copy = self._edited_copy(unnamed, whole, inner)
            present = self._is_present(copy.table)
            if present is False:
                continue
            site = _next_site(copy, None, inner)
            placed = self.placer.place(copy.table, site, scope.prev, last) if present else None
            last, module = placed or broken(copy.table, site)
            inner.children.append(module)
            members[module.name] = last
        context.scope = scope
        if last is None:
            self._leave_out(table, scope.prev, None)
            return
        copies = tuple(node.template for node in members.values())
        owners = tuple(node.owner for node in members.values())
        template = Repeat(copies[0].type, copies[0].ports, copies, owners) if all(copies) else None
        self._add(repeated(inner.site, table.origin, members, inner.children, template), table, level)

    def _add(self, placed: Placed, table: Table, level: _Level) -> None:
        node, module = placed
        level.children.append(module)
        self._enter(module.name, node, table)
        self._context.scope.prev = node

    def _edited_copy(self, written: Table, whole: _Item, level: _Level) -> _Item:
        if level.siblings is None or whole.label is None:
            return _Item(written)
        label = level.siblings.read(written)
        table = self._edits.apply_to_copy(written, label, whole.label, level.siblings.around)
        level.siblings.note_edit(written, table, label)
        return _Item(table, label)

    def _is_present(self, table: Table) -> bool | None:
        """None after a fault. What reuses a layer that is left out is left out with it."""
        self._tally.add_step(table)
        present = self._condition(table)
        if present and "reuse" in table:
            name = self._context.attempt(table["reuse"])
            return not (isinstance(name, str) and self._context.scope.is_left_out(name))
        return present

    def _condition(self, table: Table) -> bool | None:
        if "if" not in table:
            return True
        value = self._context.field(table, "if", subject_of(table))
        # Any text is true, also "false" and "${depth} > 2", so only a lone expression may give one.
        if isinstance(value, str) and not _is_one_expression(table["if"]):
            help = 'put the whole condition in one expression, as in "${depth > 2}", or write true or false'
            fault = Fault("bad-value", "has text as its if", help, "if")
            self._context.report(fault, subject_of(table), table)
            return None
        return None if value is FAILED else bool(value)

    def _leave_out(self, table: Table, prev: Node, first: Node | None) -> None:
        name = self._context.attempt(table.get("name"))
        names = self._context.scope.names
        # Layers that exclude each other may share a name, which goes to the one that is there.
        if isinstance(name, str) and self._name(table) and isinstance(names.get(name), LeftOut | None):
            names[name] = LeftOut(first.value) if first else stand_in(table, name, self._context, prev)

    def _name(self, table: Table) -> str | None:
        name = self._context.field(table, "name", "a layer") if "name" in table else FAILED
        if name is FAILED:
            self._context.scope.lost_names |= "name" in table
            return None
        # "${i + 1}" numbers the copies of a repeat, as nn.Sequential would.
        name = str(name) if type(name) is int and isinstance(table["name"], str) else name
        if fault := name_fault(name, self._context.scope.constants):
            self._context.report(fault, "a layer", table.origin_of("name"))
            return name if isinstance(name, str) and name and "." not in name else None
        return str(name)

    def _enter(self, name: str | None, node: Node, table: Table) -> None:
        if name is None:
            return
        names = self._context.scope.names
        if not isinstance(names.get(name), LeftOut | None):
            fault = Fault("duplicate-name", "is the name of an earlier layer or input", "choose another")
            self._context.report(fault, name, table.origin_of("name") if "name" in table else table.origin)
        names[name] = node


def _next_site(item: _Item, name: str | None, level: _Level) -> Site:
    site = level.site.child(name or str(len(level.children)))
    if level.siblings and item.label:
        level.siblings.note(site.owner, item.table, item.label)
    return site


def _is_one_expression(text: str) -> bool:
    return text.startswith("${") and text.endswith("}") and text.count("${") == 1
