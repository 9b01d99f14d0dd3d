"""Expr: a formula as a layer. Its source is written anew from the checked tree, and never pasted."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from nnspec.catalog.layers.base import LAYERS, traits_with
from nnspec.catalog.layers.expr.functions import ELEMENTWISE, RANDOM
from nnspec.catalog.layers.expr.reader import Reader, mixes_samples
from nnspec.catalog.layers.expr.syntax import CONSTANTS, bad_formula, function_name, names, parse
from nnspec.catalog.layers.expr.terms import Scope, Term
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Layer, Result, Site, Tensor, Trait

_FRESH = (ast.Add, ast.Sub, ast.Mult, ast.MatMult)
"""Operators whose result is a new tensor that the backward pass does not need."""
_UNIT_RANGE = {"sigmoid", "hardsigmoid", "softmax"}
_NON_NEGATIVE = _UNIT_RANGE | {"exp", "abs", "square", "sqrt", "relu", "relu6", "softplus", "norm"}


def _anywhere(test: Callable[[ast.AST], bool]) -> Callable[[Expr], bool]:
    return lambda layer: any(map(test, ast.walk(layer.tree)))


def _reaches_further(node: ast.AST) -> bool:
    calls_other = isinstance(node, ast.Call) and function_name(node) not in ELEMENTWISE
    return calls_other or isinstance(node, ast.MatMult | ast.Subscript)


@LAYERS.add
class Expr(Layer):
    """A formula over earlier layers, inputs and params: "mu + randn_like(mu) * exp(0.5 * logvar)".

    value: The formula.
    """

    family = Family.MATH
    shown = ("value",)
    traits = traits_with(
        frozenset(),
        {
            Trait.KEEPS_OUTPUT: lambda layer: not isinstance(getattr(layer.tree, "op", None), _FRESH),
            Trait.RANDOM: _anywhere(lambda node: function_name(node) in RANDOM),
            Trait.MIXES_SAMPLES: _anywhere(mixes_samples),
            Trait.ELEMENTWISE: lambda layer: not _anywhere(_reaches_further)(layer),
            Trait.UNIT_RANGE: lambda layer: function_name(layer.tree) in _UNIT_RANGE,
            Trait.NON_NEGATIVE: lambda layer: function_name(layer.tree) in _NON_NEGATIVE,
        },
    )

    value: str

    @property
    def tree(self) -> ast.expr:
        """Stands for nothing where the formula cannot be read, which `apply` reports."""
        try:
            return parse(self.value)
        except Fault:
            return ast.Constant(None)

    @property
    def constants(self) -> Mapping[str, Any]:
        constants: Mapping[str, Any] = vars(self).get("_constants", {})
        return constants

    def references(self) -> Sequence[str]:
        return [name for name in dict.fromkeys(names(self.tree)) if name not in self.constants]

    def with_constants(self, constants: Mapping[str, Any]) -> Self:
        return self.replace(_constants={**self.constants, **constants})

    def apply(self, /, **named: Tensor) -> Result:
        scope = Scope(repr, "")
        try:
            term = self.read(scope, {name: Term(tensor, "x") for name, tensor in named.items()})
        except Fault as fault:
            raise Fault(fault.code, fault.message, fault.help, "value") from None
        if not term.is_tensor or term.value.shape[0] == 1:
            raise bad_formula(
                "has a formula with no value for each sample", "it has to read a layer or an input"
            )
        return Result(term.value, macs=scope.macs, saved=scope.saved)

    def code(self, site: Site) -> str:
        scope = Scope(site.literal, f"device={next(iter(site.inputs.values()))}.device")
        return self.read(
            scope, {name: Term(site.tensors[name], code) for name, code in site.inputs.items()}
        ).code

    def read(self, scope: Scope, tensors: Mapping[str, Term]) -> Term:
        tree = parse(self.value)
        known = {**CONSTANTS, **self.constants}
        used = {name: scope.constant(known[name]) for name in names(tree) if name in known}
        return Reader(scope, {**used, **tensors}).read(tree)
