"""One pass over a spec, from its header to its recipe, that gives the Graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nnspec.diagnostics import Origin
from nnspec.graph import Graph, Module, Sym, Value
from nnspec.graph.dims import BATCH_NAME, recording
from nnspec.spec import Spec, Table
from nnspec.spec.stored import STORED_BY
from nnspec.spec.tree import origin_within
from nnspec.validator import header
from nnspec.validator.calls import Calls, Site
from nnspec.validator.census import Census
from nnspec.validator.context import Context, Stop
from nnspec.validator.data import check_data
from nnspec.validator.edits import Edits
from nnspec.validator.expansion import Expansion
from nnspec.validator.inits import check_inits
from nnspec.validator.placing import known_values
from nnspec.validator.recipe import check_recipe
from nnspec.validator.scope import Node, Parts, Scope, parts_fault
from nnspec.validator.tally import Tally
from nnspec.validator.templates import Templates
from nnspec.validator.unused import warn_of_idle_overrides, warn_of_unused_values


class Trial(NamedTuple):
    """Changes to try on a spec, mostly in search of a remedy."""

    resized: Mapping[int, int] = {}
    """Sizes of the inputs' spatial axes, with what to put in their place."""
    nudged: Mapping[Origin, Mapping[str, Any]] = {}
    only_counts: bool = False
    """It skips layers, and only its Tally is of use."""


AS_WRITTEN = Trial()


class Assembly:
    """After `run`, `graph` holds as much as was understood, and the context holds the faults."""

    def __init__(self, spec: Spec, context: Context, trial: Trial = AS_WRITTEN) -> None:
        self._spec = spec
        self._context = context
        self._trial = trial
        self._children: list[Module] = []
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._input_origins: dict[Value, Origin] = {}
        self._axes: dict[str, int] = {}
        self.tally = Tally(context, None if trial.only_counts else self._passes_limit)
        self.calls = Calls(context, {}, {}, self.tally)
        self.graph = self._model()

    def run(self) -> Assembly:
        try:
            with recording() as constraints:
                self._run()
            kept = tuple(c for c in constraints if c.axes and BATCH_NAME not in c.axes)
            self.graph = replace(self.graph, constraints=kept)
        except Stop:
            self.graph = self._model()
        return self

    def _passes_limit(self) -> bool:
        return (
            Assembly(self._spec, Context(), self._trial._replace(only_counts=True)).run().tally.is_past_limit
        )

    def _run(self) -> None:
        context = self._context
        tree = header.check_keys(self._spec.tree, context)
        context.is_of_first_release = STORED_BY in tree
        axes = self._read_header(tree)
        self._read_layers(context.settled(tree, "edit"), Templates(tree, axes, context))
        tree = context.settled(tree, "init", "loss", "scheduler")
        self.graph = replace(self.graph, inits=check_inits(tree, self.calls.weights.own_inits, context))
        self.graph = replace(self.graph, recipe=check_recipe(tree, self.graph, context))
        data = check_data(tree, self.graph, context)
        self.graph = replace(self.graph, recipe=self.graph.recipe._replace(data=data))
        if not context.errors:
            warn_of_unused_values(self.graph, self._input_origins, context)
            warn_of_idle_overrides(self._spec.tree, context)

    def _read_layers(self, tree: Table, templates: Templates) -> None:
        context = self._context
        edits = Edits(tree, context, templates.spelled)
        counts_ahead = not (self._trial.resized or self._trial.nudged or edits.changes_structure)
        census = Census(templates.blocks, context.scope.constants, self.tally) if counts_ahead else None
        expansion = Expansion(context, templates, edits, self.calls, census)
        expansion.placer.skips_known_blocks = self._trial.only_counts and not edits.can_tell_blocks_apart
        results = expansion.fill(tree, Site("", ""), self._children)
        if self._trial.only_counts:
            raise Stop
        for node in results.values():
            if isinstance(node, Parts):
                fault = parts_fault(node, "outputs")
                context.report(fault, "the model's output", self._children[-1].origin)
        self._outputs = known_values(results)
        self.graph = self._model()
        if expansion.placer.freezes or "edit" in tree:
            root = self.calls.weights.freeze(self.graph.root, expansion.placer.freezes, edits)
            self.graph = replace(self.graph, root=root)
        context.modules, context.parameters = self.graph.modules, self.graph.parameters
        whole = all(module.layer for module in self.graph.modules.values() if module.kind == "layer")
        context.model_ok = whole and not context.lost_layers and len(self._outputs) == len(results)
        if context.model_ok:
            edits.check_used(context.modules)

    def _read_header(self, tree: Table) -> dict[str, Any]:
        context, resized = self._context, self._trial.resized
        constants: dict[str, Any] = {}
        context.scope = Scope(constants)
        params = context.table(tree, "params", "params") if "params" in tree else None
        early, late = header.split_params(tree, params or Table({}, tree.origin))
        header.read_params(early, {}, constants, context)
        axes = header.read_axes(tree, context, resized)
        constants.update(axes)
        inputs: dict[str, Node] = header.read_inputs(tree, axes, context, resized)
        header.check_axes_are_read(tree, axes, inputs, context)
        context.scope = Scope(constants, next(iter(inputs.values())))
        context.scope.names.update(inputs)
        header.read_params(late, {}, constants, context)
        self._axes = {name: size.usual for name, size in axes.items() if isinstance(size, Sym)}
        self._inputs = known_values(inputs)
        self._input_origins = {value: _shape_origin(tree, name) for name, value in self._inputs.items()}
        self.calls = Calls(context, self._input_origins, self._trial.nudged, self.tally)
        return axes

    def _model(self) -> Graph:
        tree, name = self._spec.tree, self._spec.name
        root = Module("", name, "model", "", tree.origin, tuple(self._children))
        return Graph(
            name=name,
            description=str(tree.get("description", "")),
            root=root._replace(inputs=self._inputs, outputs=tuple(self._outputs.values())),
            calls=tuple(self.calls.calls),
            inputs=self._inputs,
            outputs=self._outputs,
            parameters=self.calls.weights.parameters,
            axes=self._axes,
        )


def _shape_origin(tree: Table, name: str) -> Origin:
    holder, keys = (tree["inputs"], ["inputs", name]) if "inputs" in tree else (tree, ["input"])
    is_long_form = isinstance(holder, Table) and isinstance(holder.get(name), Table)
    return origin_within(tree, (*keys, "shape") if is_long_form else tuple(keys))
