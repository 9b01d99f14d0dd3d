"""Resolves [optimizer] to groups of parameters, and checks that each optimizer can take its own."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnspec.catalog.optimizers import OPTIMIZERS, Adam, Algorithm
from nnspec.catalog.schedulers import GroupRate
from nnspec.catalog.training import GroupKeys
from nnspec.diagnostics import Fault, Severity
from nnspec.graph import Graph, Shape
from nnspec.graph.recipe import Group, Recipe
from nnspec.spec import Table, as_array
from nnspec.validator.context import Context
from nnspec.validator.recipe.tables import checked, own_arguments

_CODE = "optimizer-mismatch"
_SUBJECT = "the optimizer"
_MOST_LISTED = 3


class _Rule(NamedTuple):
    optimizer: Algorithm
    table: Table
    subject: str
    matched: Sequence[str]


def sparse_parameters(model: Graph) -> frozenset[str]:
    """A gradient is dense once any dense one is added to it, as a tied Linear's is."""
    dense = {p.tied_to or p.path for p in model.parameters.values() if not p.weight.sparse or p.parametrize}
    return frozenset(p.path for p in model.parameters.values() if not p.tied_to and p.path not in dense)


def check_groups(
    tree: Table, model: Graph, recipe: Recipe, context: Context
) -> tuple[tuple[Group, ...], list[GroupRate] | None]:
    """The groups, and what a scheduler needs to know of each; None where they are not known."""
    trainable = _trainable(model, recipe)
    rules = _rules(tree, list(trainable), context)
    if rules is None or not context.model_ok:
        return (), None
    winners = {path: index for index, rule in enumerate(rules) for path in rule.matched}
    members: list[list[str]] = [[] for _ in rules]
    for path in trainable:
        members[winners[path]].append(path)
    used = [(rule, paths) for rule, paths in zip(rules, members, strict=True) if paths]
    for rule, paths in zip(rules[1:], members[1:], strict=True):
        if not paths:
            reason = "that later groups take over" if trainable.keys() & rule.matched else "that are frozen"
            fault = Fault("unused-group", f"matches only parameters {reason}", "remove this group", "match")
            context.report(fault, rule.subject, rule.table, severity="warning")
    # A spec without a recipe is not held to the default optimizer.
    for rule, paths in used if "loss" in tree or "optimizer" in tree else ():
        shapes = {path: trainable[path] for path in paths}
        if objection := _objection(rule.optimizer, shapes, recipe.sparse, len(used)):
            context.report(objection, rule.optimizer.type, rule.table)
            if rule.optimizer.needs_closure:
                break  # Every group would say the same.
    base_lr = rules[0].optimizer.given.get("lr")
    rates = [
        GroupRate(
            rule.optimizer.lr,
            base_lr,
            "lr" in rule.optimizer.given,
            not {"momentum", "betas"}.isdisjoint(rule.optimizer.argument_names()),
        )
        for rule, _ in used
    ]
    return tuple(Group(rule.optimizer, tuple(paths)) for rule, paths in used), rates or None


def _trainable(model: Graph, recipe: Recipe) -> dict[str, list[Shape]]:
    """The shapes of the tensors that an optimizer would see for each parameter."""
    own = {
        path: list(parameter.stored.values())
        for path, parameter in model.parameters.items()
        if parameter.weight.trainable and not parameter.frozen and not parameter.tied_to
    }
    return own | {t.weight_path(name): [w.shape] for t in recipe.losses for name, w in t.weights.items()}


def _rules(tree: Table, everything: list[str], context: Context) -> list[_Rule] | None:
    """The base rule and then each group's; None if any has a fault."""
    table: Table | None = Table({}, tree.origin)
    if "optimizer" in tree:
        table = context.table(tree, "optimizer", _SUBJECT, typed=True)
    if table is None:
        return None
    base = _optimizer(table, Adam(), _SUBJECT, ("groups",), context)
    rules = [_Rule(base, table, _SUBJECT, everything) if base else None]
    written = as_array(context.settled(table, "groups"), "groups")
    for index in range(len(written)):
        subject = f"optimizer group {index + 1}"
        group = context.table(written, index, subject)
        if group is None:
            rules.append(None)
            continue
        optimizer = _optimizer(group, base, subject, GroupKeys.argument_names(), context)
        keys = own_arguments(GroupKeys, group, subject, context)
        paths = context.match(keys.match, subject, group.origin_of("match")) if keys else []
        rules.append(_Rule(optimizer, group, subject, paths) if optimizer and paths else None)
    return [rule for rule in rules if rule] if all(rules) else None


def _optimizer(
    table: Table, base: Algorithm | None, subject: str, own_keys: tuple[str, ...], context: Context
) -> Algorithm | None:
    """It takes over the arguments of `base`, unless it is of another type."""
    entry = base.__class__ if base else None
    if "type" in table:
        name = context.type_name(table, subject)
        entry = None if name is None else context.find(OPTIMIZERS, name, table, subject)
    if entry is None:
        return None
    subject = entry.__name__ if subject == _SUBJECT else f"{entry.__name__} in {subject}"
    optimizer = context.arguments(entry, table, subject, ("type", *own_keys))
    if optimizer and base and optimizer.type == base.type:
        optimizer = base.replace(**optimizer.given)
    return checked(optimizer, table, subject, context)


def require_learning(tree: Table, model: Graph, recipe: Recipe, context: Context) -> None:
    owners = {call.owner for call in model.calls_for(recipe.values)}
    reached = {p.tied_to or p.path for p in model.parameters.values() if p.module in owners}
    if any(term.weights for term in recipe.losses) or not reached.isdisjoint(_trainable(model, recipe)):
        return
    severity: Severity = "error"
    if reached:
        message, help = "depends only on frozen weights", "leave at least one layer unfrozen"
    elif model.parameters:
        message, help = "depends on no weights", "let from name a later layer"
    else:
        # Such a model is sound to build and to score.
        message, help, severity = "has no weights to train", "add a layer such as Linear", "warning"
    fault = Fault("nothing-trainable", message, help)
    context.report(fault, "the loss", tree.origin_of("loss"), severity=severity)


def _objection(
    optimizer: Algorithm, shapes: Mapping[str, list[Shape]], sparse: frozenset[str], groups: int
) -> Fault | None:
    if optimizer.needs_closure and groups > 1:
        help = "remove groups, or choose another optimizer"
        return Fault(_CODE, "takes all parameters as one group", help, "type")
    scattered = [path for path in shapes if path in sparse]
    if scattered and not optimizer.takes_sparse:
        blocking = [key for key in ("weight_decay", "fused") if optimizer.given.get(key)]
        if blocking and optimizer.replace(**dict.fromkeys(blocking, False)).takes_sparse:
            message = f"cannot apply {blocking[0]} to the sparse gradient of {_some(scattered)}"
            setting = "weight_decay = 0" if blocking[0] == "weight_decay" else "fused = false"
            return Fault(_CODE, message, _group_help(scattered, setting), blocking[0])
        help = "remove sparse = true, or " + _group_help(scattered, 'type = "SparseAdam"')
        return Fault(_CODE, f"cannot take the sparse gradient of {_some(scattered)}", help, "type")
    dense = [path for path in shapes if path not in sparse]
    if dense and not optimizer.takes_dense:
        message = f"takes only sparse gradients, and {_some(dense)} would give it dense ones"
        help = (
            _group_help(dense, 'type = "Adam"')
            if scattered
            else "use Adam, or set sparse = true on an Embedding"
        )
        return Fault(_CODE, message, help, "type")
    others = [path for path, stored in shapes.items() if any(len(shape) != 2 for shape in stored)]
    if others and optimizer.only_matrices:
        help = _group_help(others, 'type = "AdamW"')
        return Fault(_CODE, f"takes only matrices, which {_some(others)} cannot give it", help, "type")
    return None


def _some(paths: Sequence[str]) -> str:
    more = len(paths) - _MOST_LISTED
    return ", ".join(paths[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _group_help(paths: Sequence[str], setting: str) -> str:
    patterns = list(dict.fromkeys("*.bias" if path.endswith(".bias") else path for path in paths))
    if len(patterns) > 2 * _MOST_LISTED or any(path.startswith("loss:") for path in paths):
        return f"give those a group with {setting}, or give this optimizer a group of the rest"
    return f"add to groups: {{ match = {json.dumps(patterns, ensure_ascii=False)}, {setting} }}"
