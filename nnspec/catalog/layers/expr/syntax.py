"""Reads a formula into a tree that holds only what Expr allows. Nothing here runs it."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache

from nnspec.diagnostics import Fault
from nnspec.spec import limits
from nnspec.spec.expressions import NUMBERED, with_marked_numbers

DEEPEST = 128
CONSTANTS = {"pi": math.pi, "inf": math.inf, "true": True, "false": False}
"""What these names mean where no layer, input or param has them."""

_MODULES = {"torch", "F", "math"}
_PROPERTIES = {"shape", "mT", "T"}
_ALLOWED = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword),
    *(ast.Subscript, ast.Slice, ast.Attribute, ast.Name, ast.Constant, ast.List, ast.Tuple),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


def bad_formula(reason: str, help: str | None = None) -> Fault:
    return Fault("bad-expression", reason, help, "value")


@lru_cache(maxsize=256)
def parse(text: str) -> ast.expr:
    """A tree in which a layer's whole path is one Name, and each call is of a Name: `x.f(y)` is `f(x, y)`."""
    if len(text) > limits.EXPRESSION:
        message = f"has a formula of {len(text):,} characters"
        raise Fault("limit", message, f"the limit is {limits.EXPRESSION:,}", "value")
    too_deep = Fault(
        "limit", f"has a formula more than {DEEPEST} operations deep", "split it in two", "value"
    )
    one_line = " ".join(re.sub("#.*", "", text).split())
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(with_marked_numbers(one_line), mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep from None
    except (SyntaxError, ValueError) as error:
        help = 'params need no "${...}" in a formula' if "$" in text else None
        raise bad_formula(f"has a formula that cannot be read: {error.args[0]}", help) from None
    level: list[ast.AST] = [tree]
    for _ in range(DEEPEST + 2):
        for node in level:
            _require_allowed(node)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    plain: ast.expr = _Plain().visit(tree)
    return plain


def names(node: ast.AST) -> Iterator[str]:
    """The layers and params that a formula reads, from left to right."""
    if isinstance(node, ast.Name):
        yield node.id
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func):
            yield from names(child)


def function_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _require_allowed(node: ast.AST) -> None:
    unpacks = isinstance(node, ast.keyword) and node.arg is None
    odd = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes | complex)
    if unpacks or odd or not isinstance(node, _ALLOWED):
        what = "text or a complex number" if odd else f"Python's {type(node).__name__}"
        help = "a formula holds names, numbers, operators, indexing and calls of its own functions"
        raise bad_formula(f"has {what} in its formula", help)


class _Plain(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        if node.attr in _PROPERTIES:
            return ast.Call(ast.Name(node.attr), [owner], [])
        if isinstance(owner, ast.Call) and (name := function_name(owner)) in ("max", "min"):
            if node.attr == "values":
                return owner
            if node.attr == "indices":
                return ast.Call(ast.Name(f"arg{name}"), owner.args, owner.keywords)
        step = node.attr.removeprefix(NUMBERED)
        if not isinstance(owner, ast.Name) or step.startswith("__"):
            raise bad_formula(f"reads .{step} in its formula", "a tensor has only .shape and .mT")
        if owner.id in _MODULES and step in CONSTANTS:
            return ast.Constant(CONSTANTS[step])
        return ast.Name(f"{owner.id}.{step}")

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee, arguments = node.func, node.args
        if isinstance(callee, ast.Attribute):
            if not (isinstance(callee.value, ast.Name) and callee.value.id in _MODULES):
                arguments = [callee.value, *arguments]
            callee = ast.Name(callee.attr)
        if not isinstance(callee, ast.Name):
            raise bad_formula("calls something that is not a function in its formula")
        return ast.Call(callee, list(map(self.visit, arguments)), list(map(self.visit, node.keywords)))
