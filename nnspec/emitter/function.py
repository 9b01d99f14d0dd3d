"""Writes the body of one function: names its values, and spells each call and each run-time size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from nnspec.emitter.overwriting import Overwriting
from nnspec.emitter.text import fresh, literal
from nnspec.graph import PLAIN, Call, Dim, Sym, Tensor, Value
from nnspec.graph.dims import Atom, apply_text, formula, scaled_text
from nnspec.graph.model import tensors_of

_SCRATCH = ("x", "out", "y")
_RECENT = 16

Passed = Value | Sym | str
"""What a caller passes: a value, a run-time size, or by its path a module from outside."""


class Function:
    """`reads` lists the values that each step will read, so that a variable is reused once it is dead."""

    def __init__(
        self, reads: Sequence[Iterable[Value]], returns: Sequence[Value], taken: Iterable[str]
    ) -> None:
        self._last_read = {value: step for step, values in enumerate([*reads, returns]) for value in values}
        self._returns = returns
        self._step = 0
        self._taken = set(taken)
        self._uses: dict[str, int] = {}
        self._holders: dict[str, Value] = {}
        self._sizes: dict[Dim, str] = {}
        self._prologue: list[str] = []
        self._overwriting = Overwriting()
        self._in_place = ""
        self.names: dict[Value, str] = {}
        self.parameters: dict[Passed, str] = {}
        self.steps: list[list[str]] = []

    def fresh(self, hint: str) -> str:
        # Counting the uses of each hint keeps thousands of like layers from searching the same numbers.
        uses = self._uses[hint] = self._uses.get(hint, 0) + 1
        name = fresh(hint if uses == 1 else f"{hint.rstrip('_')}_{uses}", self._taken)
        self._taken.add(name)
        return name

    def receive(self, thing: Passed, hint: str) -> str:
        if thing not in self.parameters:
            name = self.parameters[thing] = self.fresh(hint)
            if isinstance(thing, Value):
                self._hold(thing, name)
        return self.parameters[thing]

    def _hold(self, value: Value, name: str) -> str:
        self.names[value], self._holders[name] = name, value
        self._taken.add(name)
        return name

    def assign(self, value: Value, hint: str, over_inputs: bool = True) -> str:
        """The variable for a result of the current step."""
        if value not in self._last_read:
            return "_"
        if self._last_read[value] == self._step + 1 and not value.port:
            for name in _SCRATCH:
                holder = self._holders.get(name)
                dead = holder and self._last_read.get(holder, -1) < self._step + over_inputs
                if dead or name not in self._taken:
                    return self._hold(value, name)
        return self._hold(value, self.fresh(hint))

    def add(self, lines: list[str]) -> None:
        self.steps.append(lines)
        self._step += 1

    def call(self, call: Call, module: Callable[[str], str]) -> None:
        site = CallSite(self, call, module)
        code = call.layer.code(site)
        if call.path in self._overwriting.paths:
            code = f"{self._overwritten(*site.inputs.values())} else {code}"
        self.add(
            [f"{self.assign(call.output, site.hint(PLAIN))} = {code}"] if isinstance(code, str) else code
        )

    def work_in_place(self, overwriting: Overwriting) -> None:
        """For a method, once it has received its inputs."""
        if overwriting.paths and self.names:
            self._overwriting, self._in_place = overwriting, self.fresh("in_place")
            x = next(iter(self.names.values()))
            makers = ", ".join(map(literal, overwriting.makers))
            relus = ", ".join(map(literal, overwriting.relus))
            self._prologue.append(f"{self._in_place} = can_overwrite(self, {x}, [{makers}], [{relus}])")

    def _overwritten(self, target: str, term: str | None = None) -> str:
        if term is None:
            return f"{target}.relu_() if {self._in_place}"
        # Under autocast, a sum may have a wider type than its first term.
        return f"{target}.add_({term}) if {self._in_place} and {target}.dtype == {term}.dtype"

    def is_read(self, value: Value) -> bool:
        return value in self._last_read

    def lines(self, steps: list[list[str]] | None = None, as_tuple: bool = False) -> list[str]:
        lines = [*self._prologue, *(line for step in steps or self.steps for line in step)]
        result = ", ".join(self.names[value] for value in self._returns)
        if as_tuple:
            return [*lines, f"return ({result},)" if result else "return ()"]
        if lines and lines[-1].startswith(f"{result} = "):
            return [*lines[:-1], f"return {lines[-1].removeprefix(f'{result} = ')}"]
        return [*lines, f"return {result}"]

    def size(self, size: Dim, near: Iterable[Value] = ()) -> str:
        """A size as source, read from a tensor at hand wherever one has it."""
        if not isinstance(size, Sym):
            return str(size)
        near = list(near)
        reads = {
            dim: f"{self.names[v]}.shape[{axis}]" for v in near[::-1] for axis, dim in enumerate(v.shape)
        }
        if known := reads.get(size) or self._held(size):
            return known
        for dim, read in reads.items():
            if isinstance(dim, Sym) and (text := _in_terms_of(size, dim, read, reads)):
                return text

        def spell(atom: Atom) -> str:
            alone = Sym({(atom,): 1})
            if known := reads.get(alone) or self._held(alone):
                return known
            if atom.factor is not None:
                return scaled_text("torch.sym_int", self.size(atom.operands[0], near), atom.factor)
            if atom.function:
                left, right = (self.size(operand, near) for operand in atom.operands)
                return apply_text(
                    atom.function if atom.function == "//" else f"torch.sym_{atom.function}", left, right
                )
            return self.receive(alone, "batch" if alone.text == "N" else alone.text.lower())

        return formula(size, spell)

    def _held(self, size: Sym) -> str | None:
        if size in self._sizes:
            return self._sizes[size]
        for name, value in islice(reversed(self._holders.items()), _RECENT):
            if size in value.shape and self._last_read.get(value, -1) >= self._step:
                return f"{name}.shape[{value.shape.index(size)}]"
        # A parameter's variable may be reused by now, so its size is read before anything else runs.
        for thing, name in self.parameters.items():
            if isinstance(thing, Value) and size in thing.shape:
                self._sizes[size] = self.fresh("batch" if size.text == "N" else "size")
                self._prologue.append(f"{self._sizes[size]} = {name}.shape[{thing.shape.index(size)}]")
                return self._sizes[size]
        return None


def _in_terms_of(size: Sym, dim: Sym, read: str, reads: Mapping[Dim, str]) -> str | None:
    """The forms that people write: a multiple, a share, an offset, or the product of two axes."""
    if isinstance(offset := size - dim, int):
        return f"{read} {'+' if offset > 0 else '-'} {abs(offset)}"
    if dim.usual <= 0 or size.usual <= 0:
        return None
    if dim * (factor := size.usual // dim.usual) == size:
        return f"{factor} * {read}"
    if (divisor := dim.usual // size.usual) > 1 and dim // divisor == size:
        return f"{read} // {divisor}"
    return next((f"{read} * {text}" for other, text in reads.items() if dim * other == size), None)


class CallSite:
    """The `Site` that a layer's `code` gets."""

    def __init__(self, function: Function, call: Call, module: Callable[[str], str]) -> None:
        self._function = function
        self._call = call
        self._results: dict[str, str] = {}
        self.module_at = module
        self.inputs = {port: function.names[value] for port, value in call.inputs.items()}

    @property
    def module(self) -> str:
        return self.module_at(self._call.owner)

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return tensors_of(self._call.inputs)

    @property
    def wanted(self) -> Mapping[str, Tensor]:
        return {
            port: value.tensor for port, value in self._call.outputs.items() if self._function.is_read(value)
        }

    def literal(self, value: Any) -> str:
        return literal(value, self._size)

    def _size(self, size: Sym) -> str:
        text = self._function.size(size, self._call.inputs.values())
        return f"({text})" if " " in text else text

    def hint(self, port: str) -> str:
        name = self._call.path.rpartition(".")[2]
        return f"{self._call.layer.type.lower() if name.isdigit() else name}_{port}"

    def result(self, port: str = PLAIN) -> str:
        if port not in self._results:
            self._results[port] = self._function.assign(
                self._call.outputs[port], self.hint(port), over_inputs=False
            )
        return self._results[port]

    def temporary(self, hint: str) -> str:
        return self._function.fresh(hint)
