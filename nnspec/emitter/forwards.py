"""The `forward` of each container. Its signature follows from the values that cross its border."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from nnspec.diagnostics import NnspecError
from nnspec.emitter.function import Function, Passed
from nnspec.emitter.overwriting import find_overwriting
from nnspec.emitter.text import indented, is_plain, member
from nnspec.graph import Call, Graph, Module, Sym, Value
from nnspec.graph.model import calls_for


class Method(NamedTuple):
    parameters: tuple[str, ...]
    lines: tuple[str, ...]
    is_chain: bool
    """It passes one value through all its children in order, as nn.Sequential does."""


def method_name(index: int) -> str:
    return f"_forward_{index + 1}" if index else "forward"


class Forwards:
    """`methods` holds one for each owner, or more where `reuse` asks for other results than the first use."""

    def __init__(self, graph: Graph, taken: Iterable[str]) -> None:
        self._graph = graph
        self._taken = frozenset(taken)
        self.methods: dict[str, list[Method]] = {}
        outputs = list(graph.outputs.values())
        self._write(graph.root, graph.calls_for(outputs), outputs)
        self._write_idle(graph.root, list(graph.calls))

    def _write_idle(self, module: Module, calls: list[Call]) -> None:
        """A container that feeds only a loss is not in the model's `forward`, but has its own."""
        groups = dict(self._by_child(module, calls))
        for child in module.children:
            if child.kind != "layer" and child.owner == child.path:
                inner = groups.get(child.path, [])
                if child.path not in self.methods:
                    self._write(child, calls_for(inner, child.outputs), child.outputs)
                self._write_idle(child, inner)

    def _by_child(self, module: Module, calls: list[Call]) -> list[tuple[str, list[Call]]]:
        depth = module.path.count(".") + 2 if module.path else 1
        groups = groupby(calls, lambda call: ".".join(call.path.split(".")[:depth]))
        return [(path, list(group)) for path, group in groups]

    def _write(self, module: Module, calls: list[Call], returns: Sequence[Value]) -> tuple[int, list[Passed]]:
        """The index of the method among its owner's, and what it must be passed."""
        steps = self._by_child(module, calls)
        reads = [_outside_reads(group) for _, group in steps]
        function = Function(reads, returns, self._taken)
        made = {value for call in calls for value in call.outputs.values()}
        outside = [value for values in (*reads, returns) for value in values if value not in made]
        declared = self._graph.forward_inputs if module.kind == "model" else module.inputs
        for name, value in declared.items():
            if module.kind == "model" or value in outside:
                function.receive(value, "x" if name == "input" else name)
        for value in outside:
            function.receive(value, value.name.rpartition(".")[2] if not value.port else value.name)
        function.work_in_place(find_overwriting(module, calls, returns))

        def access(owner: str) -> str:
            if module.kind == "model" or owner.startswith(f"{module.owner}."):
                return member("self", owner.removeprefix(f"{module.owner}." if module.owner else ""))
            return function.receive(owner, "shared")

        for path, group in steps:
            child = self._graph.modules[path]
            if child.kind == "layer":
                function.call(group[0], access)
                continue
            inner = [value for call in group for value in call.outputs.values()]
            results = _escaping(child, inner, function)
            index, things = self._write(child, group, results)
            arguments = [_argument(thing, things, function, access) for thing in things]
            callee = access(child.owner) + (f".{method_name(index)}" if index else "")
            hint = child.type.lower() if child.name.isdigit() else child.name
            targets = [
                function.assign(v, hint if v is results[0] else v.name.rpartition(".")[2]) for v in results
            ]
            function.add([f"{', '.join(targets)} = {callee}({', '.join(arguments)})"])
        lacking = [thing for thing in function.parameters if isinstance(thing, Sym)]
        if lacking and module.kind == "model":
            raise NnspecError(f"the model needs the size {lacking[0]}, which only an input of the loss has")
        methods = self.methods.setdefault(module.owner, [])
        method = _method(module, function)
        methods += [] if method in methods else [method]
        return methods.index(method), list(function.parameters)


def _argument(thing: Passed, all_passed: list[Passed], caller: Function, access: Callable[[str], str]) -> str:
    if isinstance(thing, Value):
        return caller.names[thing]
    if isinstance(thing, str):
        return access(thing)
    return caller.size(thing, [each for each in all_passed if isinstance(each, Value)])


def _escaping(child: Module, inner: list[Value], function: Function) -> list[Value]:
    """The values that others read from a container, its own results first."""
    read = [value for value in inner if function.is_read(value)]
    return [
        *(value for value in dict.fromkeys(child.outputs) if value in read),
        *(v for v in read if v not in child.outputs),
    ]


def _method(module: Module, function: Function) -> Method:
    parameters = tuple(function.parameters.values())
    accesses = [member("self", child.name) for child in module.children]
    whole = len(function.steps) == len(accesses)
    steps = [
        [line.replace(access, "layer") for line in step]
        for step, access in zip(function.steps, accesses, strict=False)
    ]
    is_chain = whole and all(step == ["x = layer(x)"] for step in steps) and parameters == ("x",)
    may_loop = whole and module.kind == "repeat" and len(steps) > 1 and "layer" not in parameters
    if may_loop and all(step == steps[0] for step in steps) and steps[0] not in function.steps:
        loop = ["for layer in self.children():", *indented(steps[0])]
        return Method(parameters, tuple(function.lines([loop])), is_chain)
    types = {
        access: child.type
        for access, child in zip(accesses, module.children, strict=True)
        if not is_plain(child.name) and is_plain(child.type)
    }
    lines = [line + _type_comment(line, types) for line in function.lines()]
    return Method(parameters, tuple(lines), is_chain)


def _type_comment(line: str, types: dict[str, str]) -> str:
    """A layer without a name is known by its position, which tells a reader nothing."""
    match = re.search(r'getattr\(self, "\d+"\)', line)
    return f"  # {types[match[0]]}" if match and match[0] in types else ""


def _outside_reads(calls: list[Call]) -> list[Value]:
    made = {value for call in calls for value in call.outputs.values()}
    return list(dict.fromkeys(value for call in calls for value in call.inputs.values() if value not in made))
