"""The JSON Schema of a spec, made from the catalogs.

It knows keys and types, as an editor can. Shapes, names and expressions are left to the validator.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from nnspec.catalog.augmentations import AUGMENTATIONS
from nnspec.catalog.data import FIELDS, DataSettings, Field
from nnspec.catalog.initializers import INITIALIZERS
from nnspec.catalog.layers import LAYERS
from nnspec.catalog.losses import LOSSES
from nnspec.catalog.optimizers import OPTIMIZERS
from nnspec.catalog.reference import Schema, arguments, explain, names_of, summary
from nnspec.catalog.registry import Catalog
from nnspec.catalog.schedulers import SCHEDULERS
from nnspec.catalog.sweep import Range, SweepSettings
from nnspec.catalog.training import GroupKeys, LossKeys, SchedulerKeys
from nnspec.graph import Entry
from nnspec.graph.recipe import TrainSettings

_STRING: Schema = {"type": "string"}
_BOOLEAN: Schema = {"type": "boolean"}
# Strict editors take a table for closed unless it says otherwise.
_OPEN: Schema = {"additionalProperties": True}
_TABLE: Schema = {"type": "object", **_OPEN}
_EXPRESSION: Schema = {"$ref": "#/$defs/expression"}
_OPEN_KINDS = ("layer", "loss")
"""Those whose types may also be blocks or plugins."""


def spec_schema(blocks: Collection[str] = ()) -> Schema:
    """`blocks` names those of one spec, which shadow the layers of the same name."""
    definitions: Schema = {"expression": {"type": "string", "pattern": r"\$\{"}}
    definitions |= _layer_definitions({name.lower() for name in blocks}) | _recipe_definitions()
    whole = _table(
        "spec",
        {
            "$schema": _STRING,
            "format": {"const": 1},
            "stored_by": {"const": "0.1.0"},
            "name": _STRING,
            "description": _STRING,
            "extends": _STRING,
            "include": _one_or_many(_STRING),
            "params": _TABLE,
            "axes": _table_of({"type": "integer", "minimum": 1}),
            "input": _ref("input"),
            "inputs": _table_of(_ref("input")),
            "layers": _list(_ref("layer")),
            "outputs": _one_or_many(_STRING),
            "blocks": _table_of(_ref("block")),
            "edit": _one_or_many(_ref("edit")),
            "init": _one_or_many(_ref("init")),
            "loss": _one_or_many(_ref("loss")),
            "optimizer": _ref("optimizer"),
            "scheduler": _ref("scheduler"),
            "data": _ref("data"),
            "train": _ref("train"),
            "sweep": _ref("sweep"),
        },
    )
    # A spec that extends another, or a file of blocks to include, need not hold a model.
    holds_no_model = _requires("blocks") | {"not": _any_key("layers", "input", "inputs")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "nnspec",
        "description": "A PyTorch model, and how to train it.",
        **whole,
        "if": {"anyOf": [_requires("extends"), holds_no_model]},
        "else": _requires("layers") | {"if": _requires("inputs"), "else": _requires("input")},
        "$defs": definitions,
    }


def schema_text(schema: Schema) -> str:
    """JSON with a line for each definition: short, and a change shows in a diff where it belongs."""

    def members(table: Schema, indent: str) -> str:
        lines = (
            f"{indent}{json.dumps(key)}: "
            + (f"{{\n{members(value, '    ')}\n  }}" if key in ("$defs", "properties") else json.dumps(value))
            for key, value in table.items()
        )
        return ",\n".join(lines)

    return f"{{\n{members(schema, '  ')}\n}}\n"


def _layer_definitions(shadowed: set[str]) -> Schema:
    own = {
        "name": _STRING,
        "from": _ref("wiring"),
        "repeat": {"type": "integer", "minimum": 0, "maximum": 10_000},
        "if": {},
        "reuse": _STRING,
        "tie": _table_of(_STRING),
        "freeze": _BOOLEAN,
        "parametrize": {"enum": ["weight_norm", "spectral_norm", "orthogonal"]},
    }
    size = {"anyOf": [{"type": "integer", "minimum": 1}, _STRING]}
    sequential = _properties("types", {"layers": _list(_ref("layer"))})
    variants = _variants(LAYERS, requires=True)
    variants["Parameter"].properties.update(_properties("types", {"init": _ref("initializer")}))
    variants["Sequential"] = _Variant(["Sequential"], explain("Sequential", "types"), sequential, ["layers"])
    variants = {name: variant for name, variant in variants.items() if name.lower() not in shadowed}
    reused = {"if": _requires("reuse"), "else": _requires("type")}
    definitions = _typed("layer", variants, _properties("layer keys", own), reused)
    block = {
        "description": _STRING,
        "params": _TABLE,
        "inputs": _list(_STRING),
        "outputs": _one_or_many(_STRING),
        "layers": _list(_ref("layer")),
    }
    long_input = _table(
        "input", {"shape": _list(size), "dtype": {"enum": ["float32", "int64", "bool"]}}, "shape"
    )
    edit = {"match": _ref("match"), "type": _ref("layer.type"), **own}
    return definitions | {
        "wiring": {"anyOf": [_STRING, _list(_STRING), _table_of(_one_or_many(_STRING))]},
        "match": _one_or_many(_STRING),
        "input": {"anyOf": [_list(size), long_input]},
        "block": _table("block", block),
        "edit": _table("edit", edit, "match", fallback="layer keys") | _OPEN,
    }


def _recipe_definitions() -> Schema:
    # A spec that extends another may inherit any key of a table, so only the items of lists require theirs.
    losses = _variants(LOSSES)
    loss_keys = _arguments(LossKeys, "loss") | _properties("loss", {"from": _ref("wiring")})
    groups = _properties("optimizer", {"groups": _list(_ref("group"))})
    optimizers, schedulers = _variants(OPTIMIZERS), _variants(SCHEDULERS)
    group_keys = _arguments(GroupKeys, "optimizer")
    rate = {"lr": optimizers["SGD"].properties["lr"]}
    for variant in schedulers.values():
        if "schedulers" in variant.properties:
            variant.properties.update(_properties("scheduler", {"schedulers": _list(_ref("scheduler"))}))
    data = _arguments(DataSettings, "data") | _properties(
        "data", {"augment": _list(_ref("augmentation")), "fields": _table_of(_ref("field"))}
    )
    span = {**_TABLE, "properties": _arguments(Range, "sweep"), "additionalProperties": False}
    choices = {"type": "array", "minItems": 1}
    sweep = _arguments(SweepSettings, "sweep") | _properties("sweep", {"set": _table_of(_ref("range"))})
    return {
        **_typed("loss", losses, loss_keys, _OPEN),
        **_typed("optimizer", optimizers, groups | rate, _OPEN),
        **_typed("group", optimizers, group_keys | rate, _requires("match")),
        **_typed("scheduler", schedulers, _arguments(SchedulerKeys, "scheduler"), _OPEN),
        **_typed("initializer", _variants(INITIALIZERS, requires=True), {}),
        **_typed("augmentation", _variants(AUGMENTATIONS, requires=True), {}),
        **_typed("field", _variants(FIELDS), _arguments(Field, "field"), _OPEN),
        "init": _table("init", {"match": _ref("match")}) | {"additionalProperties": _ref("initializer")},
        "data": {**_TABLE, "properties": data, "additionalProperties": False},
        "train": {**_TABLE, "properties": _arguments(TrainSettings, "train"), "additionalProperties": False},
        "sweep": {**_TABLE, "properties": sweep, "additionalProperties": False},
        # Without quotes, TOML reads optimizer.lr as a table within a table.
        "range": {
            "anyOf": [
                choices,
                span | {"required": ["low", "high"]},
                _table_of({"anyOf": [choices, _TABLE]}) | {"minProperties": 1},
            ]
        },
    }


class _Variant(NamedTuple):
    """One value of `type`, and the keys that it allows."""

    names: list[str]
    summary: str
    properties: Schema
    required: list[str]


def _variants(catalog: Catalog[Any], requires: bool = False) -> dict[str, _Variant]:
    return {
        entry.__name__: _Variant(
            names_of(entry, catalog),
            summary(entry),
            _arguments(entry, catalog.kind),
            [argument.name for argument in arguments(entry, catalog.kind) if argument.required and requires],
        )
        for entry in sorted(catalog, key=lambda entry: entry.__name__.lower())
    }


def _typed(kind: str, variants: dict[str, _Variant], own: Schema, untyped: Schema | None = None) -> Schema:
    """The definitions for a table with a `type`, or a bare type.

    `own` holds the keys of every type. `untyped` allows a table without a type, and says what it must meet.
    Editors complete from a list of alternatives, where they would not follow `if` and `then`.
    """
    names = [name for variant in variants.values() for name in variant.names]
    shared = {key: _ref(f"{kind}.key.{key}") for key in own}
    tables = {
        f"{kind}.{name}": {
            "title": name,
            **_TABLE,
            "properties": {
                "type": {
                    "description": variant.summary,
                    "anyOf": [{"enum": variant.names}, _any_case(variant.names)],
                },
                **variant.properties,
                **{key: ref for key, ref in shared.items() if key not in variant.properties},
            },
            "required": ["type"],
            "additionalProperties": False,
        }
        for name, variant in variants.items()
    }
    offered = [{"const": name, "description": v.summary} for v in variants.values() for name in v.names]
    is_open = kind in _OPEN_KINDS
    other = {"description": explain("type", kind), "anyOf": [_ref(f"{kind}.type")], "not": _any_case(names)}
    others = {**_TABLE, "properties": {"type": other, **shared}}
    tables[f"{kind}.other"] = others | (untyped or _requires("type"))
    return {
        kind: {"anyOf": [*map(_ref, tables), _ref(f"{kind}.type")], **_required_arguments(variants)},
        f"{kind}.type": {"anyOf": offered + ([_STRING] if is_open else [_any_case(names), _EXPRESSION])},
        **{f"{kind}.key.{key}": schema for key, schema in own.items()},
        **tables,
    }


def _required_arguments(variants: dict[str, _Variant]) -> Schema:
    """These stand apart, since editors complete and explain a table only by an alternative that it meets."""
    types: dict[tuple[str, ...], list[str]] = {}
    for variant in variants.values():
        types.setdefault(tuple(variant.required), []).extend(variant.names)
    rules = [
        {
            "if": {"properties": {"type": _any_case(names)}, **_requires("type")},
            "then": _requires(*keys),
            **_OPEN,
        }
        for keys, names in types.items()
        if keys
    ]
    return {"allOf": rules} if rules else {}


def _arguments(entry: type[Entry], kind: str) -> Schema:
    return {
        argument.name: {
            **({"description": argument.description} if argument.description else {}),
            **({} if argument.default is None else {"default": argument.default}),
            **_or_expression(argument.schema),
        }
        for argument in arguments(entry, kind)
    }


def _or_expression(schema: Schema) -> Schema:
    """The schema, with "${...}" allowed in place of the value and of each value within it."""
    options = [dict(option) for option in schema.get("anyOf", [schema])]
    for option in options:
        for key in ("items", "additionalProperties"):
            if isinstance(option.get(key), dict):
                option[key] = _or_expression(option[key])
        if "properties" in option:
            option["properties"] = {key: _or_expression(inner) for key, inner in option["properties"].items()}
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    options = [{key: value for key, value in option.items() if key not in notes} for option in options]
    if {} not in options and _STRING not in options and _EXPRESSION not in options:
        options.append(_EXPRESSION)
    return notes | (options[0] if len(options) == 1 else {"anyOf": options})


def _properties(scope: str, schemas: Schema, fallback: str = "") -> Schema:
    return {
        key: {"description": explain(key, scope, fallback), **_or_expression(schema)}
        for key, schema in schemas.items()
    }


def _table(scope: str, schemas: Schema, *required: str, fallback: str = "") -> Schema:
    table = {**_TABLE, "properties": _properties(scope, schemas, fallback), "additionalProperties": False}
    return table | ({"required": list(required)} if required else {})


def _table_of(value: Schema) -> Schema:
    return {**_TABLE, "additionalProperties": value}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_or_many(item: Schema) -> Schema:
    return {"anyOf": [item, _list(item)]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _requires(*keys: str) -> Schema:
    return {"required": list(keys), **_OPEN}


def _any_key(*keys: str) -> Schema:
    return {"anyOf": [_requires(key) for key in keys]}


def _any_case(names: Iterable[str]) -> Schema:
    """JSON Schema's patterns have no flag for letter case."""
    spelled = (re.sub("[A-Za-z]", lambda m: f"[{m[0].upper()}{m[0].lower()}]", name) for name in names)
    return {**_STRING, "pattern": f"^({'|'.join(spelled)})$"}
