"""`${...}`: a small part of Python's expression syntax, evaluated by walking its tree."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Protocol

from nnspec.diagnostics import Fault, suggest
from nnspec.graph.dims import Shape, Sym
from nnspec.spec import limits
from nnspec.spec.operations import (
    ARITHMETIC,
    COMPARISONS,
    FUNCTIONS,
    Ratio,
    are_numbers,
    arithmetic,
    checked,
    members_of,
)

_PLACEHOLDER = re.compile(r"""\$\{((?:[^{}'"]|'[^']*'|"[^"]*")*+)\}""")
_STRING_OR_PATH = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*(?:\.\w+)+)""")
NUMBERED = "__number_"
CONSTANTS = {"true": True, "false": False, "inf": math.inf}


class Names(Protocol):
    """What an expression can see. Both raise Fault for a name that is not there."""

    def constant(self, name: str) -> Any: ...

    def shape(self, name: str) -> Shape: ...


class Effort:
    """Bounds the work of all expressions together, which a repeat could otherwise multiply without end."""

    _OPERATION = 8
    _NESTED_ELEMENT = 16
    _FORMULA_CHARACTER = 16

    def __init__(self, steps: int = limits.EFFORT) -> None:
        self._left = steps

    def spend(self, operand: Any) -> Any:
        """Counts one operation on this value, and gives the value."""
        is_plain = type(operand) is int or self._left < 0
        self._left -= self._OPERATION if is_plain else self._OPERATION + self._steps(operand)
        if self._left < 0:
            message = f"takes the spec's expressions past {limits.EFFORT:,} steps"
            raise Fault("limit", message, "work a long list out once, in a param")
        return operand

    def spend_on_result(self, result: Any) -> Any:
        """Arithmetic on a size that varies rebuilds its whole formula."""
        for size in result if isinstance(result, Ratio) else (result,):
            if isinstance(size, Sym):
                self._left -= self._FORMULA_CHARACTER * len(size.text)
        return self.spend(checked(result))

    def _steps(self, value: Any) -> int:
        if isinstance(value, str) or (isinstance(value, list) and are_numbers(value)):
            return len(value)
        return sum(self._NESTED_ELEMENT + self._steps(member) for member in members_of(value))


def has_expression(value: Any) -> bool:
    return any("${" in text for text in texts_in(value))


def texts_in(value: Any) -> Iterator[str]:
    """Every string within a value, keys aside."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict) or (isinstance(value, list) and not are_numbers(value)):
        for member in members_of(value):
            yield from texts_in(member)


def words_in(value: Any) -> set[str]:
    """All that may name a param. Formulas name them without `${}`, so every word counts but a type's name."""
    if isinstance(value, str):
        return set(re.findall(r"[\w\x80-\U0010ffff]+", value))
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "type" or has_expression(item)]
    return set().union(*map(words_in, value)) if isinstance(value, list) and not are_numbers(value) else set()


def names_used(value: Any) -> frozenset[str]:
    """The names in a value's expressions. A faulty one has none; evaluating it tells the fault."""
    if isinstance(value, str):
        return _names_in(value)
    return frozenset().union(*map(_names_in, texts_in(value)))


@lru_cache(maxsize=4096)
def _names_in(text: str) -> frozenset[str]:
    try:
        trees = [part for part in _parts(text) if not isinstance(part, str)]
    except Fault:
        return frozenset()
    return frozenset(node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))


def expand(text: str, names: Names, effort: Effort | None = None) -> Any:
    """The value of a string that is one expression; otherwise the string with each expression filled in."""
    parts, effort = _parts(text), effort or Effort()
    try:
        values = (effort.spend(p if isinstance(p, str) else _evaluate(p, names, effort)) for p in parts)
        return _whole(next(values)) if len(parts) == 1 else _joined(values)
    except RecursionError:
        raise limits.too_deep() from None
    except ZeroDivisionError:
        raise Fault("bad-expression", f"divides by zero in {text}") from None
    except OverflowError:
        raise limits.too_large() from None
    except (TypeError, ValueError, LookupError) as error:
        reason = f"there is no key {error}" if isinstance(error, KeyError) else error
        raise Fault("bad-expression", f"cannot work out {text}: {reason}") from None


def _whole(value: Any) -> Any:
    if isinstance(value, Ratio):
        raise Fault("bad-expression", "has a fraction of a run-time size", "use //, floor() or ceil()")
    return value


def _joined(values: Iterator[Any]) -> str:
    text = ""
    for value in map(_whole, values):
        if isinstance(value, Sym):
            raise Fault("variable-size", "puts a size that varies at run time into a string")
        text += str(value).lower() if isinstance(value, bool) else str(value)
        limits.check_length(len(text))
    return text


@lru_cache(maxsize=4096)
def _parts(text: str) -> tuple[str | ast.expr, ...]:
    parts: list[str | ast.expr] = []
    end = 0
    while (start := text.find("${", end)) >= 0:
        match = _PLACEHOLDER.match(text, start)
        if not match:
            raise Fault("bad-expression", "has a ${ that is never closed", 'write it as "${width * 2}"')
        parts += [text[end:start], _parse(match[1])]
        end = match.end()
    return tuple(part for part in (*parts, text[end:]) if part != "")


def with_marked_numbers(text: str) -> str:
    """Python cannot read `parts.0`, so such a step of a path passes through its parser behind NUMBERED."""

    def marked(match: re.Match[str]) -> str:
        return re.sub(r"\.(?=\d)", f".{NUMBERED}", match[1]) if match[1] else match[0]

    return _STRING_OR_PATH.sub(marked, text)


def _parse(text: str) -> ast.expr:
    if len(text) > limits.EXPRESSION:
        raise Fault("limit", f"has an expression of more than {limits.EXPRESSION:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(with_marked_numbers(text.strip()), mode="eval").body
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise Fault(
            "bad-expression", f"has the expression {text[:80]!r}, which is not valid: {reason}"
        ) from None
    except (RecursionError, MemoryError):
        raise limits.too_deep() from None


def _evaluate(node: ast.expr, names: Names, effort: Effort) -> Any:
    def value(inner: ast.expr | None) -> Any:
        return None if inner is None else effort.spend(_evaluate(inner, names, effort))

    match node:
        case ast.Name(id=name):
            return CONSTANTS[name] if name in CONSTANTS else names.constant(name)
        case ast.Constant(value=None | int() | float() | str() as constant):
            return checked(constant)
        case ast.Attribute(value=owner, attr="shape") if path := _dotted(owner):
            return list(names.shape(path))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return checked([value(item) for item in items])
        case ast.Subscript(value=owner, slice=ast.Slice(lower=lower, upper=upper, step=step)):
            return effort.spend(_evaluate(owner, names, effort)[value(lower) : value(upper) : value(step)])
        case ast.Subscript(value=owner, slice=index):
            return _evaluate(owner, names, effort)[value(index)]
        case ast.Call(func=ast.Name(id="len"), args=[items], keywords=[]):
            return len(_evaluate(items, names, effort))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not value(operand)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return arithmetic(ast.Sub if isinstance(sign, ast.USub) else ast.Add, 0, value(operand))
        case ast.BinOp(op=op) if type(op) in ARITHMETIC:
            # A long sum is a deep tree, which recursion would refuse as nested.
            chain = []
            while isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
                chain.append(node)
                node = node.left
            result = value(node)
            for link in reversed(chain):
                result = effort.spend_on_result(arithmetic(type(link.op), result, value(link.right)))
            return result
        case ast.BoolOp(op=op, values=operands):
            for operand in operands:
                if bool(result := value(operand)) == isinstance(op, ast.Or):
                    break
            return result
        case ast.Compare(left=left, ops=ops, comparators=rights):
            current = value(left)
            for relation, right in zip(ops, rights, strict=True):
                previous, current = current, value(right)
                if not COMPARISONS[type(relation)](previous, current):
                    return False
            return True
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return value(body if value(test) else otherwise)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in FUNCTIONS:
                raise Fault("bad-expression", f"calls the unknown function {name}", suggest(name, FUNCTIONS))
            return effort.spend_on_result(FUNCTIONS[name](*map(value, arguments)))
    help = f"an expression has values, names, .shape, indexing, operators and {' '.join(FUNCTIONS)}"
    written = ast.unparse(node).replace(NUMBERED, "")
    raise Fault("bad-expression", f"uses {written[:80]}, which an expression may not", help)


def _dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr.removeprefix(NUMBERED)}"
    return node.id if isinstance(node, ast.Name) else None
