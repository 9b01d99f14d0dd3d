"""What the operators and functions of an expression do, with numbers and with sizes that vary."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from nnspec.graph import dims
from nnspec.graph.dims import Dim, Sym
from nnspec.spec import limits

_NUMBERS = {int, float, bool}


class Ratio(NamedTuple):
    """A run-time size after true division, or times a float. It is a size again once it is rounded.

    It is exact, so that every runtime finds the same size: ONNX would take the product in single precision.
    """

    numerator: Dim
    denominator: Dim

    def __bool__(self) -> bool:
        return bool(self.numerator)


def checked(value: Any) -> Any:
    if isinstance(value, int | Sym):
        limits.checked_integer(dims.usual(value))
    elif isinstance(value, complex) or (isinstance(value, float) and math.isnan(value)):
        raise ValueError("the result is not a real number")
    elif isinstance(value, str | list | dict):
        _count(value)
    return value


def are_numbers(items: Any) -> bool:
    return set(map(type, items)) <= _NUMBERS


def members_of(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _count(value: Any, depth: int = 0) -> int:
    """All the elements within a value, so that lists of lists cannot multiply past the limit."""
    if depth > limits.NESTING:
        raise limits.too_deep()
    if isinstance(value, list) and are_numbers(value):
        limits.check_length(len(value))
        return len(value)
    total = len(value) if isinstance(value, str) else 0
    for item in members_of(value):
        total += max(1, _count(item, depth + 1)) if isinstance(item, str | list | dict) else 1
        limits.check_length(total)
    limits.check_length(total)
    return total


ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def arithmetic(op: type[ast.operator], left: Any, right: Any) -> Any:
    if isinstance(left, Sym | Ratio) or isinstance(right, Sym | Ratio):
        return _size_arithmetic(op, left, right)
    if op is ast.Mult:
        for items, times in ((left, right), (right, left)):
            if isinstance(items, str | list) and isinstance(times, int):
                limits.check_length(len(items) * times)
    if op is ast.Mod and isinstance(left, str):
        raise TypeError("% does not format strings here")
    if op is ast.Pow and isinstance(left, int) and isinstance(right, int) and abs(left) > 1 and right > 64:
        raise limits.too_large()
    return ARITHMETIC[op](left, right)


def _size_arithmetic(op: type[ast.operator], left: Any, right: Any) -> Any:
    if op is ast.Pow and isinstance(left, Sym) and isinstance(right, int) and 0 <= right <= 8:
        return dims.product([left] * right)
    if op not in (ast.Div, ast.Pow) and isinstance(left, int | Sym) and isinstance(right, int | Sym):
        return ARITHMETIC[op](left, right)
    (a, b), (c, d) = _as_ratio(left), _as_ratio(right)
    if op in (ast.Add, ast.Sub):
        return Ratio(ARITHMETIC[op](a * d, c * b), b * d)
    if op in (ast.Mult, ast.Div):
        return Ratio(a * c, b * d) if op is ast.Mult else Ratio(a * d, b * c)
    raise TypeError("this cannot be done with a size that varies at run time")


def _as_ratio(value: Any) -> Ratio:
    if isinstance(value, float):
        from decimal import Decimal

        return Ratio(*Decimal(repr(value)).as_integer_ratio())
    if isinstance(value, int | Sym):
        return Ratio(value, 1)
    if not isinstance(value, Ratio):
        raise TypeError("a size that varies at run time goes with numbers only")
    return value


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, Ratio) or isinstance(right, Ratio):
        return dims.same(_size_arithmetic(ast.Sub, _as_ratio(left), right).numerator, 0)
    if isinstance(left, int | Sym) and isinstance(right, int | Sym):
        return dims.same(left, right)
    if isinstance(left, list) and isinstance(right, list):
        if are_numbers(left) and are_numbers(right):
            return left == right
        if all(isinstance(item, int | Sym) for item in left + right):
            return dims.same_shape(left, right)
        return len(left) == len(right) and all(map(_equal, left, right))
    return bool(left == right)


def _less(left: Any, right: Any) -> bool:
    if not isinstance(left, Sym | Ratio) and not isinstance(right, Sym | Ratio):
        return bool(left < right)
    numerator, denominator = _size_arithmetic(ast.Sub, _as_ratio(left), right)
    if dims.BATCH_NAME in dims.axes_of(numerator):
        raise TypeError("a model may not depend on the size of the batch")
    return bool(numerator * denominator < 0)


def _contains(item: Any, items: Any) -> bool:
    if not isinstance(items, list) or are_numbers([item, *items]):
        return item in items
    return any(_equal(item, other) for other in items)


COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: _equal,
    ast.Is: _equal,
    ast.NotEq: lambda a, b: not _equal(a, b),
    ast.IsNot: lambda a, b: not _equal(a, b),
    ast.Lt: _less,
    ast.Gt: lambda a, b: _less(b, a),
    ast.LtE: lambda a, b: not _less(b, a),
    ast.GtE: lambda a, b: not _less(a, b),
    ast.In: _contains,
    ast.NotIn: lambda a, b: not _contains(a, b),
}


def _extreme(plain: Callable[..., Any], symbolic: Callable[[Dim, Dim], Dim]) -> Callable[..., Any]:
    def pick(*values: Any) -> Any:
        items = list(values[0]) if len(values) == 1 else list(values)
        if {Sym, Ratio}.isdisjoint(map(type, items)):
            return plain(items)
        if not all(isinstance(item, int | Sym) for item in items):
            raise TypeError("a size that varies at run time goes with whole numbers only")
        best = items[0]
        for item in items[1:]:
            best = symbolic(best, item)
        return best

    return pick


def _floor(value: float | Sym | Ratio) -> Dim:
    if not isinstance(value, Sym | Ratio):
        return math.floor(value)
    top, bottom = _as_ratio(value)
    return top // bottom


def _ceil(value: float | Sym | Ratio) -> Dim:
    if not isinstance(value, Sym | Ratio):
        return math.ceil(value)
    top, bottom = _as_ratio(value)
    return dims.ceil_divide(top, bottom) if bottom > 0 else dims.ceil_divide(-top, -bottom)


def _int(value: Any) -> Dim:
    if not isinstance(value, Ratio):
        return value if isinstance(value, Sym) else int(value)
    return _ceil(value) if value.numerator * value.denominator < 0 else _floor(value)


def _round(value: Any, digits: int | None = None) -> Any:
    if digits is not None and abs(digits) > 100:
        raise ValueError("round takes at most 100 digits")
    if isinstance(value, Ratio) and digits is None:
        # Halves go to the even neighbour, as they do for a fixed size.
        top, bottom = value if value.denominator > 0 else (-value.numerator, -value.denominator)
        return (2 * top + bottom - 1 + top // bottom % 2) // (2 * bottom)
    return value if isinstance(value, Sym) else round(value, digits)


def _sum(items: Any) -> Any:
    if are_numbers(items):
        return sum(items)
    total = 0
    for item in items:
        total = arithmetic(ast.Add, total, item)
    return total


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": _extreme(min, dims.minimum),
    "max": _extreme(max, dims.maximum),
    "abs": lambda value: dims.maximum(value, -value) if isinstance(value, Sym) else abs(value),
    "round": _round,
    "int": _int,
    "ceil": _ceil,
    "floor": _floor,
    "sqrt": math.sqrt,
    "len": len,
    "sum": _sum,
}
