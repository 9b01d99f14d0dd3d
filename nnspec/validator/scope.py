"""What a name means at one place in a spec."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Final

from nnspec.diagnostics import Fault, suggest
from nnspec.graph import Shape, Value
from nnspec.graph.layer import NOTHING

Constants = MutableMapping[str, Any]
"""Params, named axes and `i`. An inner scope lays its own over the outer one's, and copies none."""


class Poisoned(Exception):
    """Something that this needs has a fault, which is reported already."""


FAILED: Final = Poisoned()
"""Stands for a value that could not be worked out."""


class Node:
    """What a layer's or an input's name gives: a plain value, and members behind a dot."""

    __slots__ = ("members", "owner", "template", "value")

    def __init__(
        self,
        value: Value | None,
        members: Mapping[str, Node] = NOTHING,
        owner: str = "",
        template: Any = None,
    ) -> None:
        self.value = value
        """None after a fault, and for a layer such as Split that has only members."""
        self.members = members
        self.owner = owner
        self.template = template
        """How to apply it again, for `reuse`."""


class Parts(Node):
    """A layer whose plain name is an error."""


class LeftOut(Node):
    """A layer whose `if` is false. A fault in its first input counts only where its name is read."""

    fault: Fault | None = None


BROKEN: Final = Node(None)
UNDECLARED: Final = Node(None)
"""The model's input, while its shape is still being worked out."""


class Scope:
    """The names within one container. A Sequential has a parent, whose names it sees too."""

    __slots__ = ("constants", "input", "lost_names", "names", "parent", "prev", "written")

    def __init__(self, constants: Constants, input: Node = UNDECLARED, parent: Scope | None = None) -> None:
        self.constants = constants
        self.input = input
        self.prev = input
        self.parent = parent
        self.names: dict[str, Node] = {}
        self.lost_names = False
        """A fault hid the name of a layer here, so a name that is not known may be right."""
        self.written: list[Any] = []
        """The container's list of layers, to tell a name that comes later from one that is nowhere."""

    def for_copy(self, index: int, prev: Node) -> Scope:
        scope = Scope(ChainMap({"i": index}, self.constants), self.input, self.parent)
        scope.prev, scope.names, scope.written = prev, self.names, self.written
        return scope

    def _outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def knows(self, name: str) -> bool:
        return name in ("prev", "input") or any(name in scope.names for scope in self._outwards())

    def is_left_out(self, name: str) -> bool:
        head, *members = name.split(".")
        node = next((scope.names[head] for scope in self._outwards() if head in scope.names), None)
        for member in members:
            node = node.members.get(member) if node and not isinstance(node, LeftOut) else node
        return isinstance(node, LeftOut)

    def node(self, name: str) -> Node:
        head, *members = name.split(".")
        node = self.prev if head == "prev" else self.input if head == "input" else self._named(head)
        if node is UNDECLARED:
            raise Fault("unknown-name", f"refers to {name}, whose shape is not known yet", "use a param")
        for member in members:
            if member not in node.members:
                if node.value is None and not isinstance(node, Parts):
                    raise Poisoned
                help = suggest(member, node.members) or f"write just {head}"
                raise Fault("unknown-name", f"refers to {name}, but {head} has no part {member}", help)
            head, node = f"{head}.{member}", node.members[member]
        if isinstance(node, LeftOut) and node.fault:
            message = f"refers to {name}, which is left out and {node.fault.message}"
            raise Fault(node.fault.code, message, node.fault.help)
        return node

    def _named(self, name: str) -> Node:
        for scope in self._outwards():
            if name in scope.names:
                return scope.names[name]
        if any(scope.lost_names for scope in self._outwards()):
            raise Poisoned
        lists = [scope.written for scope in self._outwards()]
        if any(isinstance(item, dict) and item.get("name") == name for items in lists for item in items):
            message = f"refers to {name}, which does not come before it"
            raise Fault("unknown-name", message, "a layer can read only earlier ones")
        if name in self.constants:
            raise Fault(
                "unknown-name", f"refers to the param {name} as a layer", f'its value is "${{{name}}}"'
            )
        known = [known for scope in self._outwards() for known in scope.names if not known.isdigit()]
        help = suggest(name, [*known[-2000:], "input", "prev"])
        raise Fault("unknown-name", f"refers to {name}, which is no layer or input in scope", help)

    def value(self, name: str) -> Value:
        return value_of(self.node(name))

    def shape(self, name: str) -> Shape:
        return self.value(name).shape

    def constant(self, name: str) -> Any:
        if name not in self.constants:
            if self.knows(name):
                raise Fault("bad-expression", f"uses the layer {name} as a number", f"write {name}.shape[1]")
            help = "i exists only under repeat; hand it to a block as a param" if name == "i" else None
            help = help or suggest(name, self.constants) or "declare it under [params]"
            raise Fault("unknown-name", f"uses {name}, which is not a param in scope", help)
        if self.constants[name] is FAILED:
            raise Poisoned
        return self.constants[name]


def parts_fault(node: Parts, key: str = "from") -> Fault:
    name = node.owner.rpartition(".")[2]
    parts = [f"{name}.{part}" for part in node.members]
    listed = ", ".join(parts if len(parts) < 9 else [*parts[:3], "...", parts[-1]])
    return Fault("ambiguous-result", f"reads {name}, which has several parts", f"pick with {key}: {listed}")


def value_of(node: Node) -> Value:
    if isinstance(node, Parts):
        raise parts_fault(node)
    if node.value is None:
        raise Poisoned
    return node.value
