"""What a formula meant to version 0.1.0, for the runs that it stored."""

from __future__ import annotations

import ast
from copy import deepcopy

from nnspec.catalog.layers.expr.syntax import CONSTANTS, parse
from nnspec.diagnostics import Fault


def respelled(text: str) -> str:
    """The formula that has that meaning today. A comment took all the lines below it too."""
    text = text.partition("#")[0]
    try:
        today = parse(text)
    except Fault:
        return text
    then = _AsStored().visit(deepcopy(today))
    return text if ast.dump(then) == ast.dump(today) else ast.unparse(then)


class _AsStored(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        """No layer or param could hide a constant."""
        return ast.Name(f"math.{node.id}") if node.id in CONSTANTS else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """`and` and `or` gave true or false."""
        self.generic_visit(node)
        return ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), node))
