"""Walks a formula's tree, and gives each part's shape together with its source."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from nnspec.catalog.layers.expr.functions import FUNCTIONS
from nnspec.catalog.layers.expr.operators import binary, subscript, truth, unary
from nnspec.catalog.layers.expr.reductions import REDUCTIONS
from nnspec.catalog.layers.expr.syntax import bad_formula, function_name
from nnspec.catalog.layers.expr.terms import Measured, Scope, Several, Term
from nnspec.diagnostics import suggest

_signature = cache(inspect.signature)


def mixes_samples(node: ast.AST) -> bool:
    """Whether this is a reduction with a plain 0 for an axis: the only way to work across samples."""
    if not isinstance(node, ast.Call) or function_name(node) not in (*REDUCTIONS, "max", "min"):
        return False
    position = 2 if function_name(node) == "norm" else 1
    dims = [*node.args[position : position + 1], *(each.value for each in node.keywords if each.arg == "dim")]
    axes = (axis for dim in dims for axis in getattr(dim, "elts", [dim]))
    return any(isinstance(axis, ast.Constant) and type(axis.value) is int and not axis.value for axis in axes)


class Reader:
    def __init__(self, scope: Scope, names: Mapping[str, Term]) -> None:
        self.scope = scope
        self.names = names

    def read(self, node: ast.expr) -> Term:
        scope = self.scope
        match node:
            case ast.Name(name):
                return self.names[name]
            case ast.Constant(value):
                return scope.constant(value)
            case ast.BinOp(left, operator, right):
                return binary(scope, type(operator), self.read(left), self.read(right))
            case ast.Compare(left, [comparison], [right]):
                return binary(scope, type(comparison), self.read(left), self.read(right))
            case ast.UnaryOp(sign, operand):
                return unary(scope, type(sign), self.read(operand))
            case ast.BoolOp(joiner, values):
                # As in Python, it gives the operand that decides: `scale or 1`.
                leading = map(self.read, values[:-1])
                deciding = (term for term in leading if truth(term) == isinstance(joiner, ast.Or))
                return next(deciding, None) or self.read(values[-1])
            case ast.IfExp(test, body, otherwise):
                return self.read(body if truth(self.read(test)) else otherwise)
            case ast.List(items) | ast.Tuple(items):
                terms = [self.read(item) for item in items]
                if any(term.is_tensor or isinstance(term.value, Measured) for term in terms):
                    return Term(Several(terms), "")
                return scope.constant([term.value for term in terms])
            case ast.Subscript(owner, index):
                items = index.elts if isinstance(index, ast.Tuple) else [index]
                return subscript(scope, self.read(owner), [self.index(item) for item in items])
            case ast.Call(ast.Name(name)):
                return self.call(name, node)
        raise bad_formula("has a chain of comparisons in its formula", "write (a < x) & (x < b)")

    def index(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Slice):
            return self.read(node)
        return slice(*(part and self.read(part) for part in (node.lower, node.upper, node.step)))

    def call(self, name: str, node: ast.Call) -> Term:
        if name not in FUNCTIONS:
            help = suggest(name, FUNCTIONS) or "a layer may do it, such as Reshape: see `nnspec list layers`"
            raise bad_formula(f"calls the unknown function {name!r}", help)
        arguments = [self.read(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.read(keyword.value) for keyword in node.keywords}
        try:
            bound = _signature(FUNCTIONS[name]).bind(self.scope, *arguments, **keywords)
        except TypeError as error:
            raise bad_formula(f"calls {name} wrongly: {error}") from None
        self.scope.may_mix_samples = mixes_samples(node)
        return FUNCTIONS[name](*bound.args, **bound.kwargs)
