"""One class for each distinct block. What differs between its uses becomes the class's arguments."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import Any, NamedTuple

from nnspec.emitter.forwards import Method, method_name
from nnspec.emitter.loops import Run, runs
from nnspec.emitter.text import call_text, fresh, indented, is_plain, literal
from nnspec.graph import Construct, Module

_REGISTRATIONS = {"nn.Parameter": "self.register_parameter(", "nn.Buffer": "setattr(self, "}
"""How a member that is no module gets a name that is no identifier."""
_SEQUENTIAL_METHODS = {"append", "extend", "insert", "pop"}


class _Made(NamedTuple):
    """A container, with every argument of every layer in it taken out as a hole."""

    module: Module
    members: tuple[tuple[str, Construct | _Made], ...]
    holes: tuple[tuple[str, str], ...]
    """The name and the literal of each argument, in order."""
    pattern: int
    """The same for containers that differ in their holes alone."""
    is_chain: bool
    """nn.Sequential's own `forward` does its work."""

    @property
    def inline(self) -> bool:
        """It is written in place, without a class."""
        return self.is_chain and self.module.kind in ("sequential", "repeat")


class _Class(NamedTuple):
    name: str
    arguments: dict[str, int]
    """The first hole that each argument fills."""
    texts: list[str]
    """What stands in each hole: a literal, or an argument."""


class Classes:
    def __init__(self, root: Module, methods: Mapping[str, list[Method]], taken: Iterable[str]) -> None:
        self._methods = methods
        self._taken = dict.fromkeys(taken)
        self._patterns: dict[Any, int] = {}
        self._uses: dict[int, list[_Made]] = {}
        self._variants: dict[str, int] = {}
        self._root = self._read(root)
        self._classes = {
            pattern: self._class(uses) for pattern, uses in self._uses.items() if not uses[0].inline
        }
        self.root_name = self._classes[self._root.pattern].name

    def definitions(self, finishing: list[str], more_methods: list[str]) -> list[str]:
        """Inner classes first. The root's `__init__` ends with `finishing`."""
        texts = []
        for pattern, written in self._classes.items():
            made = self._uses[pattern][0]
            is_sequential = self._is_sequential(made, written.texts)
            lines = self._members(made, written.texts, is_sequential)
            lines += finishing if made is self._root else []
            body = [f"def __init__({', '.join(['self', *written.arguments])}):", *indented(lines)]
            for index, method in enumerate([] if is_sequential else self._methods[made.module.path]):
                signature = f"def {method_name(index)}({', '.join(['self', *method.parameters])}):"
                body += ["", signature, *indented(list(method.lines))]
            body += more_methods if made is self._root else []
            header = f"class {written.name}({'SliceableSequential' if is_sequential else 'nn.Module'}):"
            texts.append("\n".join([header, *indented(body)]))
        return texts

    def _is_sequential(self, made: _Made, texts: list[str]) -> bool:
        """A `forward` through unnamed or numbered layers is harder to read than none."""
        if not made.is_chain or (made is self._root and "input" not in made.module.inputs):
            return False
        return any(run.length > 1 or not is_plain(run.name) for run in self._runs(made, texts))

    def _read(self, module: Module) -> _Made:
        members: list[tuple[str, Construct | _Made]] = []
        holes: list[tuple[str, str]] = []
        outline: list[Any] = []
        for child in module.children:
            if child.owner != child.path:
                continue
            if child.layer is None:
                inner = self._read(child)
                members.append((child.name, inner))
                holes += inner.holes
                outline.append((child.name, inner.pattern))
            elif constructor := child.layer.constructor():
                members.append((child.name, constructor))
                holes += _holes(constructor)
                outline.append((child.name, _filled(constructor, repeat(""))))
        methods = self._methods[module.path]
        is_chain = len(methods) == 1 and methods[0].is_chain and len(members) == len(module.children)
        is_chain &= _SEQUENTIAL_METHODS.isdisjoint(dict(members))
        key = (module.kind, module.type, tuple(outline), tuple(methods))
        pattern = self._patterns.setdefault(key, len(self._patterns))
        made = _Made(module, tuple(members), tuple(holes), pattern, is_chain)
        self._uses.setdefault(pattern, []).append(made)
        return made

    def _class(self, uses: list[_Made]) -> _Class:
        first = uses[0].module
        by_param = {
            tuple(_spelled(use.module.params.get(name)) for use in uses): name
            for name in reversed(list(first.params))
        }
        argument_of: dict[tuple[str, ...], str] = {}
        arguments: dict[str, int] = {}
        taken = ChainMap[str, None]({}, self._taken)
        texts = []
        for index, column in enumerate(zip(*(use.holes for use in uses), strict=True)):
            values = tuple(text for _, text in column)
            if len(set(values)) > 1 and values not in argument_of:
                argument_of[values] = fresh(by_param.get(values, column[0][0]), taken)
                taken[argument_of[values]] = None
                arguments[argument_of[values]] = index
            texts.append(argument_of.get(values, values[0]))
        name = self._class_name(first)
        self._taken[name] = None
        return _Class(name, arguments, texts)

    def _class_name(self, module: Module) -> str:
        words = module.name if is_plain(module.name) else "Layers"
        words = module.type if module.kind in ("model", "block") else words
        camel = "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", words))
        # Counting keeps thousands of variants of one block from trying the same numbers.
        count = self._variants[camel] = self._variants.get(camel, 0) + 1
        return fresh(camel if count == 1 else f"{camel}{count}", self._taken, fallback="Model")

    def _constructions(self, made: _Made, texts: list[str]) -> Iterator[tuple[str, str]]:
        rest = iter(texts)
        for name, inner in made.members:
            if isinstance(inner, Construct):
                yield name, _filled(inner, rest)
                continue
            own = list(islice(rest, len(inner.holes)))
            if inner.inline:
                yield name, self._sequential(inner, own)
            else:
                written = self._classes[inner.pattern]
                arguments = {key: own[hole] for key, hole in written.arguments.items()}
                yield name, call_text(written.name, arguments)

    def _runs(self, made: _Made, texts: list[str]) -> list[Run]:
        members = list(self._constructions(made, texts))
        # A bare parameter is assigned, where a loop would add it as a module.
        if any(text.startswith(tuple(_REGISTRATIONS)) for _, text in members):
            return [Run(name, text, 1) for name, text in members]
        return list(runs(members))

    def _sequential(self, made: _Made, texts: list[str], callee: str = "nn.Sequential") -> str:
        is_named = not _is_positional(made)
        rows = []
        for run in self._runs(made, texts):
            name = literal(run.name) if run.length == 1 else run.name
            item = f"({name}, {run.text})" if is_named else run.text
            counter = "i" if re.search(r"\bi\b", item) else "_"
            rows.append(item if run.length == 1 else f"*({item} for {counter} in range({run.length}))")
        opening, closing = (f"{callee}(OrderedDict([", "]))") if is_named else (f"{callee}(", ")")
        if len(rows) == 1 and "\n" not in rows[0] and not is_named:
            return opening + rows[0] + closing
        return "\n".join([opening, *indented([f"{row}," for row in rows]), closing])

    def _members(self, made: _Made, texts: list[str], is_sequential: bool) -> list[str]:
        if is_sequential and _is_positional(made):
            return [self._sequential(made, texts, "super().__init__")]
        lines = ["super().__init__()"]
        for name, text, length in self._runs(made, texts):
            if length > 1:
                lines += [f"for i in range({length}):", *indented([f"self.add_module({name}, {text})"])]
            elif is_plain(name):
                lines.append(f"self.{name} = {text}")
            else:
                opening = _REGISTRATIONS.get(text.partition("(")[0], "self.add_module(")
                lines.append(f"{opening}{literal(name)}, {text})")
        return lines


def _holes(call: Construct) -> Iterator[tuple[str, str]]:
    for name, value in call.arguments.items():
        yield from _holes(value) if isinstance(value, Construct) else [(name, literal(value))]


def _filled(call: Construct, texts: Iterator[str]) -> str:
    arguments = call.arguments.items()
    filled = {
        name: _filled(value, texts) if isinstance(value, Construct) else next(texts)
        for name, value in arguments
    }
    return call_text(call.callee, filled)


def _is_positional(made: _Made) -> bool:
    return all(name == str(index) for index, (name, _) in enumerate(made.members))


def _spelled(value: Any) -> str:
    try:
        return literal(value)
    except TypeError:
        return ""
