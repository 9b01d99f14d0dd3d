"""Warns of what a spec states to no effect: layers, inputs and overridden params."""

from __future__ import annotations

from collections.abc import Mapping

from nnspec.diagnostics import Fault, Origin, suggest
from nnspec.graph import Graph, Value
from nnspec.spec import Table
from nnspec.spec.expressions import words_in
from nnspec.validator.calls import Site
from nnspec.validator.context import Context


def warn_of_unused_values(graph: Graph, input_origins: Mapping[Value, Origin], context: Context) -> None:
    read = {*graph.outputs.values(), *graph.recipe.values}
    read.update(value for call in graph.calls for value in call.inputs.values())
    # A block may offer more results than each of its users takes.
    offered = [module.outputs for module in graph.modules.values() if module.children]
    for results in reversed(offered):
        if len(results) > 1 and not read.isdisjoint(results):
            read.update(results)
    fault = Fault(
        "unused", "gives a result that nothing uses", "read it with from, name it in outputs, or remove it"
    )
    for call in graph.calls:
        if read.isdisjoint(call.outputs.values()):
            subject = Site(call.path, call.owner).subject(call.layer.type)
            context.report(
                fault, subject, graph.modules[call.path].origin, severity="warning", layer=call.path
            )
    fault = Fault("unused", "is never used", "read it with from, or remove it")
    for name, value in graph.inputs.items():
        if value not in read:
            context.report(fault, f"the input {name}", input_origins[value], severity="warning")


def warn_of_idle_overrides(tree: Table, context: Context) -> None:
    """A param from `--set` or from a spec that extends another is there to change something."""
    params = tree.get("params")
    if not isinstance(params, Table) or not params.origins:
        return
    words = words_in(tree.without("name", "description"))
    for name, origin in params.origins.items():
        is_override = origin.source == params.origin.source or origin.source.name.startswith("--set")
        if is_override and name not in words:
            used = [other for other in params if other in words]
            help = suggest(name, used) or f'write "${{{name}}}" where it should act'
            fault = Fault("unused", "is set, but nothing uses it", help)
            context.report(fault, f"the param {name}", origin, severity="warning")
