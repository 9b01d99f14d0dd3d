"""Checks [sweep]: its settings, its ranges, and that each of its keys names something."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from nnspec.catalog.arguments import show_value
from nnspec.catalog.metrics import choose_metrics, choose_monitor
from nnspec.catalog.sweep import Range, Space, SweepSettings, samples_of
from nnspec.diagnostics import Fault, SpecError
from nnspec.graph import Graph
from nnspec.spec import Spec, Table
from nnspec.spec.tree import plain
from nnspec.validator.assembly import Assembly
from nnspec.validator.context import FAILED, Context, Stop

_SUBJECT = "[sweep]"
SPLITTING_KEYS = ("source", "val_split", "test_split", "split_seed")
"""The keys of [data] that decide which samples validate."""
_MOST_PROBES = 64


def check_sweep(spec: Spec, graph: Graph, context: Context) -> SweepSettings | None:
    """`context` is as the spec's own pass left it."""
    with suppress(Stop):
        is_sound = not context.errors
        table = context.table(spec.tree, "sweep", _SUBJECT) if "sweep" in spec.tree else None
        if table is None:
            return None
        settings = context.arguments(SweepSettings, table.without("set"), _SUBJECT)
        written = context.table(table, "set", "sweep.set") if "set" in table else None
        places = {key: (parent, name) for key, parent, name in _members(written)} if written else {}
        read = {key: _read_values(key, *place, context) for key, place in places.items()}
        space = {key: values for key, values in read.items() if values is not None}
        for key, fault in _misnamed(spec, space) if is_sound else ():
            parent, name = places[key]
            context.report(fault, _SUBJECT, parent.origin_of(name))
        if settings and settings.metric and is_sound:
            _check_metric(settings.metric, graph, table, context)
        return settings and settings.replace(set=space)
    return None


def sweep_settings(spec: Spec) -> SweepSettings:
    """Of a spec that has no error."""
    context = Context()
    return check_sweep(spec, Assembly(spec, context).run().graph, context) or SweepSettings()


def candidate_spec(spec: Spec, values: Mapping[str, Any]) -> Spec:
    """A table is set before the keys within it, whatever the order in which they were written."""
    outer_first = dict(sorted(values.items(), key=lambda item: item[0].count(".")))
    return Spec(spec.tree.without("sweep"), spec.path).with_values(outer_first)


def _members(table: Table, prefix: str = "") -> Iterator[tuple[str, Table, str]]:
    """Without quotes, TOML reads optimizer.lr as a table within a table."""
    for name, value in table.items():
        if isinstance(value, Table) and value and all(isinstance(v, list | dict) for v in value.values()):
            yield from _members(value, f"{prefix}{name}.")
        else:
            yield prefix + name, table, name


def _read_values(key: str, parent: Table, name: str, context: Context) -> Range | list[Any] | None:
    subject = f"the range of {key}"
    # An expression among the choices is worked out where that choice is put.
    value = context.field(parent, name, subject) if isinstance(parent[name], str) else parent[name]
    if isinstance(value, Table):
        span = context.arguments(Range, value, subject)
        if span and (fault := _fault_of(span)):
            context.report(fault, subject, value)
            return None
        return span
    if isinstance(value, list) and value:
        return list(plain(value))
    if value is not FAILED:
        help = "give a list of choices, or { low = ..., high = ... }"
        context.report(Fault("bad-value", f"is {show_value(value)}", help), subject, parent.origin_of(name))
    return None


def _fault_of(span: Range) -> Fault | None:
    if not math.isfinite(span.high - span.low):
        return Fault("bad-value", "has no end", "give finite numbers")
    if span.low > span.high:
        return Fault("bad-value", f"has low = {span.low}, above high = {span.high}", "swap them", "low")
    if span.log and span.low <= 0:
        return Fault("bad-value", f"has log = true and low = {span.low}", "start above 0", "low")
    if span.log and span.step:
        return Fault("bad-value", "has both log and step", "remove one, or list the choices", "step")
    if span.step and not math.isfinite((span.high - span.low) / span.step):
        return Fault("bad-value", f"has step = {span.step}, which is too small", "remove it", "step")
    return None


def _misnamed(spec: Spec, space: Space) -> Iterator[tuple[str, Fault]]:
    """A key may exist only beside some choices of another: momentum does for SGD, and not for Adam."""
    companions = [
        {key: choice} for key, values in space.items() if isinstance(values, list) for choice in values
    ]
    for key, values in space.items():
        section, _, inner = key.partition(".")
        own = {key: samples_of(values)[0]}
        if key in ("data", *(f"data.{name}" for name in SPLITTING_KEYS)):
            help = "trials are compared on the same validation samples; run a sweep for each value"
            yield key, Fault("bad-value", f"varies {key}", help)
        elif section == "sweep" and (inner or key not in spec.tree.get("params", ())):
            yield key, Fault("bad-value", f"varies {key}, which no trial reads")
        elif (fault := _unknown(spec, key, own)) and all(
            _unknown(spec, key, other | own) for other in companions[:_MOST_PROBES]
        ):
            yield key, fault


def _unknown(spec: Spec, key: str, values: Mapping[str, Any]) -> Fault | None:
    message, context = f"varies {key}, which is neither a param nor a key of the spec", Context()
    try:
        Assembly(candidate_spec(spec, values), context).run()
    except SpecError as error:
        return Fault("unknown-key", message, error.diagnostics[0].help)
    for fault in (finding.fault for finding in context.findings.values()):
        if fault.code == "unknown-key" and fault.keys and fault.keys[-1] in key.split("."):
            return Fault("unknown-key", message, fault.help)
    return None


def _check_metric(metric: str, graph: Graph, table: Table, context: Context) -> None:
    recipe = graph.recipe
    try:
        if metric.startswith(("train_", "test_")):
            raise Fault(
                "bad-value", "", f"trials are ranked on validation data: use {metric.partition('_')[2]}"
            )
        choose_monitor(recipe.losses, choose_metrics(recipe.losses, recipe.train.metrics), metric)
    except Fault as fault:
        context.report(
            Fault("bad-value", f"cannot rank by {metric!r}", fault.help, "metric"), _SUBJECT, table
        )
