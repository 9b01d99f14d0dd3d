"""Sizes: an int, or a formula over named axes that carries its value at their usual sizes.

Shape rules are ordinary arithmetic. `<`, `<=`, `>`, `>=` and `same` answer for the usual size and record
the answer as a constraint. `==` compares formulas and records nothing, so rules use `same`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

from nnspec.diagnostics import Fault

BATCH_NAME = "N"
_LONGEST_FORMULA = 1000
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}
_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}


class Atom(NamedTuple):
    """A factor that arithmetic cannot open: a named axis, a function of two sizes, or a scaled size."""

    text: str
    usual: int
    function: str = ""
    operands: tuple[Dim, ...] = ()
    factor: float | None = None
    """Makes it the floating-point product with its one operand, rounded down."""


Terms: TypeAlias = dict[tuple[Atom, ...], int]


class Sym:
    """A polynomial of atoms, kept in one normal form so that equal formulas have equal text."""

    __slots__ = ("axes", "terms", "text", "usual")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _order(term[0])))
        self.usual: int = sum(k * math.prod(atom.usual for atom in atoms) for atoms, k in terms.items())
        self.axes: frozenset[str] = frozenset().union(*(_axes(a) for atoms in terms for a in atoms))
        self.text: str = formula(self, lambda atom: atom.text)
        if len(self.text) > _LONGEST_FORMULA:
            raise Fault(
                "limit", "has a size whose formula is too long to follow", "give the axis a fixed size"
            )

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.text == other.text

    def __bool__(self) -> bool:
        return not same(self, 0)

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for atoms, k in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + k
        return _collect(terms)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        terms: Terms = {}
        for left, j in self.terms.items():
            for right, k in _terms(other).items():
                atoms = tuple(sorted(left + right, key=lambda atom: atom.text))
                terms[atoms] = terms.get(atoms, 0) + j * k
        return _collect(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Dim:
        return other - self * (other // self)

    def __lt__(self, other: Dim) -> bool:
        return _decide(self, "<", other, otherwise=">=")

    def __gt__(self, other: Dim) -> bool:
        return _decide(other, "<", self, otherwise=">=")

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __ge__(self, other: Dim) -> bool:
        return not self < other


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


class Constraint(NamedTuple):
    """A relation that holds at the usual sizes, and that the model relies on."""

    left: Dim
    relation: str
    right: Dim

    @property
    def axes(self) -> frozenset[str]:
        return axes_of(self.left) | axes_of(self.right)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            return bool(_RELATIONS[self.relation](evaluate(self.left, sizes), evaluate(self.right, sizes)))
        except ZeroDivisionError:
            return False


_recorded: ContextVar[dict[Constraint, None] | None] = ContextVar("constraints", default=None)


@contextmanager
def recording() -> Iterator[dict[Constraint, None]]:
    """Collects, in order and without repeats, every comparison of sizes made inside."""
    constraints: dict[Constraint, None] = {}
    token = _recorded.set(constraints)
    try:
        yield constraints
    finally:
        _recorded.reset(token)


def axis(name: str, usual: int) -> Sym:
    return Sym({(Atom(name, usual),): 1})


def usual(size: Dim) -> int:
    """The size with every named axis at its usual size, and a batch of one."""
    return size.usual if isinstance(size, Sym) else size


def axes_of(size: Dim) -> frozenset[str]:
    return size.axes if isinstance(size, Sym) else frozenset()


def evaluate(size: Dim, sizes: Mapping[str, int]) -> int:
    """The size at other sizes of its axes. Axes left out keep their usual size."""

    def value(atom: Atom) -> int:
        if not atom.function:
            return sizes.get(atom.text, atom.usual)
        operands = [evaluate(operand, sizes) for operand in atom.operands]
        if atom.factor is not None:
            return math.floor(operands[0] * atom.factor)
        return _FUNCTIONS[atom.function](*operands)

    if not isinstance(size, Sym):
        return size
    return sum(k * math.prod(map(value, atoms)) for atoms, k in size.terms.items())


def same(left: Dim, right: Dim) -> bool:
    if left == right:
        return True
    difference = left - right
    # A model must work at every batch size, so agreeing at the usual one counts for nothing.
    if isinstance(difference, int) or BATCH_NAME in difference.axes:
        return False
    return _decide(left, "==", right, otherwise="!=")


def same_shape(left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    if len(left) != len(right):
        return False
    # Fixed sizes go first: where they differ, the answer needs no constraint.
    pairs = sorted(zip(left, right, strict=True), key=lambda pair: isinstance(pair[0] - pair[1], Sym))
    return all(same(*pair) for pair in pairs)


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def ceil_divide(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor


def scaled(size: Dim, factor: float) -> Dim:
    """The floating-point product rounded down, as PyTorch resizes: 90 by 0.7 gives 62."""
    rounded = math.floor(usual(size) * factor)
    if not isinstance(size, Sym):
        return rounded
    from fractions import Fraction

    ratio = Fraction(factor).limit_denominator(10_000)
    # Within half a last place of the ratio, the product's own rounding undoes the factor's error.
    if abs(Fraction(factor) - ratio) <= abs(ratio) / 2**54:
        return size * ratio.numerator // ratio.denominator
    return Sym({(Atom(scaled_text("floor", size.text, factor), rounded, "floor", (size,), factor),): 1})


def minimum(left: Dim, right: Dim) -> Dim:
    return _extreme("min", left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    return _extreme("max", left, right)


def formula(size: Sym, spell: Callable[[Atom], str]) -> str:
    """The size as a Python expression, with `spell` giving each atom's."""
    text = ""
    for atoms, k in size.terms.items():
        alone = len(atoms) == 1 and (k == 1 or (k == -1 and bool(text)))
        factors = [spell(a) if alone or a.function != "//" else f"({spell(a)})" for a in atoms]
        term = " * ".join(([] if abs(k) == 1 and atoms else [str(abs(k))]) + factors)
        text += (" - " if k < 0 else " + ") + term if text else ("-" if k < 0 else "") + term
    return text


def apply_text(function: str, left: str, right: str) -> str:
    """An atom's function of two spelled operands, as Python."""
    if function != "//":
        return f"{function}({left}, {right})"
    return " // ".join(f"({text})" if " " in text else text for text in (left, right))


def scaled_text(function: str, size: str, factor: float) -> str:
    return f"{function}({f'({size})' if ' ' in size else size} * {factor!r})"


def show_size(size: Dim) -> str:
    """A size for a message: the number, after its formula where that is short."""
    if not isinstance(size, Sym) or BATCH_NAME in size.axes:
        return str(size)
    return f"{size.usual} ({size})" if len(size.text) < 30 else str(size.usual)


def show_shape(shape: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Sym) else {(): size}


def _order(atoms: tuple[Atom, ...]) -> tuple[int, list[str]]:
    return -len(atoms), [atom.text for atom in atoms]


def _axes(atom: Atom) -> frozenset[str]:
    return frozenset().union(*map(axes_of, atom.operands)) if atom.function else frozenset([atom.text])


def _collect(terms: Terms) -> Dim:
    terms = {atoms: k for atoms, k in terms.items() if k}
    return Sym(terms) if any(terms) else terms.get((), 0)


def _apply(function: str, left: Dim, right: Dim) -> Sym:
    value = _FUNCTIONS[function](usual(left), usual(right))
    return Sym({(Atom(apply_text(function, str(left), str(right)), value, function, (left, right)),): 1})


def _extreme(function: str, left: Dim, right: Dim) -> Dim:
    difference = left - right
    if isinstance(difference, int):
        return right + _FUNCTIONS[function](difference, 0)
    return _apply(function, *sorted((left, right), key=str))


def _floor_divide(size: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Sym):
        quotient = _exact_quotient(size, divisor)
        return _apply("//", size, divisor) if quotient is None else quotient
    if divisor < 0:
        return -size // -divisor
    terms = _terms(size)
    whole = _collect({atoms: k // divisor for atoms, k in terms.items() if not atoms or k % divisor == 0})
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(k for atoms, k in rest.terms.items() if atoms))
    if common > 1:
        return whole + rest // common // (divisor // common)
    # (a // b + c) // d is (a + b * c) // (b * d), which keeps a stack of strides one level deep.
    for atoms, k in rest.terms.items():
        if k == 1 and len(atoms) == 1 and atoms[0].function == "//":
            inner, stride = atoms[0].operands
            if isinstance(stride, int):
                return whole + (inner + stride * (rest - Sym({atoms: 1}))) // (stride * divisor)
    return whole + _apply("//", rest, divisor)


def _exact_quotient(size: Dim, divisor: Sym) -> Dim | None:
    """Long division of polynomials; None where something remains."""
    lead_atoms, lead = next(iter(divisor.terms.items()))
    quotient: Dim = 0
    while size != 0:
        atoms, k = next(iter(_terms(size).items()))
        remaining = list(atoms)
        for atom in lead_atoms:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        if k % lead:
            return None
        step = _collect({tuple(remaining): k // lead})
        quotient, size = quotient + step, size - step * divisor
    return quotient


def _decide(left: Dim, relation: str, right: Dim, otherwise: str) -> bool:
    answer = bool(_RELATIONS[relation](usual(left), usual(right)))
    constraints = _recorded.get()
    if constraints is not None:
        constraints[Constraint(left, relation if answer else otherwise, right)] = None
    return answer


BATCH = axis(BATCH_NAME, 1)
