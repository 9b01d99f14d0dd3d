"""`[[init]]`: which initializer each parameter ends up with."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase

from nnspec.catalog.initializers import INITIALIZERS, Initializer
from nnspec.diagnostics import Fault, suggest
from nnspec.graph import Init, Parameter
from nnspec.spec import Table, as_array
from nnspec.validator.context import FAILED, Context
from nnspec.validator.matching import Matcher

_Choice = tuple[Initializer, Table, str]


def check_inits(tree: Table, own_inits: Mapping[str, Table], context: Context) -> tuple[Init, ...]:
    choices: list[_Choice] = []
    chosen: dict[str, int] = {}

    def choose(table: Table, key: str, paths: list[str]) -> None:
        if type(table[key]) in (int, float):
            meant = f'{{ type = "constant", val = {table[key]} }}'
            fault = Fault("bad-value", f"has a number as {key}", f"write {key} = {meant}", key)
            context.report(fault, "the init", table)
            return
        initializer = context.entry(INITIALIZERS, table, key, "the init")
        if initializer:
            chosen.update(dict.fromkeys(paths, len(choices)))
            choices.append((initializer, table, key))

    for path, table in own_inits.items():
        choose(table, "init", [path])
    rules = as_array(tree, "init")
    for index in range(len(rules)):
        rule = context.table(rules, index, "an init rule")
        if rule is not None:
            for key, paths in _targets(rule, context).items():
                choose(rule, key, paths)
    paths_of: list[list[str]] = [[] for _ in choices]
    for path, parameter in context.parameters.items():
        if path in chosen and not parameter.tied_to:
            paths_of[chosen[path]].append(path)
    inits = []
    for (initializer, table, key), paths in zip(choices, paths_of, strict=True):
        try:
            initializer.check_arguments()
            for path in paths:
                initializer.check_weight(path, context.parameters[path].weight.shape)
        except Fault as fault:
            context.report(fault, initializer.type, table.origin_of(key))
        inits += [Init(initializer, tuple(paths))] if paths else []
    return tuple(inits)


def _targets(rule: Table, context: Context) -> dict[str, list[str]]:
    """The parameters that each key of a rule names."""
    targets: dict[str, list[str]] = {key: [] for key in rule if key != "match"}
    patterns = context.field(rule, "match", "the init rule") if "match" in rule else "*"
    if patterns is FAILED:
        return targets
    names: dict[str, None] = {}
    try:
        matcher = Matcher(patterns)
        for parameter in context.parameters.values():
            for name in _names(parameter, matcher, context):
                names[name.rpartition(".")[2]] = None
                for key in (key for key in targets if fnmatchcase(name, key)):
                    targets[key].append(parameter.path)
        if context.model_ok:
            matcher.require_hits(context.modules, "parameter")
    except Fault as fault:
        context.report(fault, "the init rule", rule.origin_of("match"))
        return targets
    if not targets or "type" in targets:
        help = 'name the parameters to set: weight = "xavier_normal", bias = "zeros"'
        context.report(Fault("missing-key", "names no parameter", help), "the init rule", rule)
        return {}
    for key, paths in targets.items():
        # Layers without a bias are too common for `bias = "zeros"` to be a mistake beside a weight.
        if context.model_ok and not paths and not (key == "bias" and any(targets.values())):
            listed = f"they have {', '.join(list(names)[:8])}"
            help = listed if key in ("weight", "bias") else suggest(key, names) or listed
            absent = Fault("no-match", f"matches no parameter called {key!r}", help, key)
            context.report(absent, "the init rule", rule)
    return targets


def _names(parameter: Parameter, matcher: Matcher, context: Context) -> list[str]:
    """The names by which a rule's keys may reach the parameter; none where the rule does not match it."""
    labels, acts_as = context.labels[parameter.path], parameter.weight.acts_as
    if not matcher.test([*labels, ("", acts_as[0])] if acts_as else labels):
        return []
    names = [parameter.path.removeprefix(f"{parameter.module}."), parameter.path.rpartition(".")[2]]
    return [*names, acts_as[1]] if acts_as else names
