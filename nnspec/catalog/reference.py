"""The catalogs, described for people: what the schema, `nnspec list` and the reference pages all show."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from nnspec.catalog.arguments import adapter
from nnspec.catalog.augmentations import AUGMENTATIONS
from nnspec.catalog.data import FIELDS
from nnspec.catalog.initializers import INITIALIZERS
from nnspec.catalog.layers import LAYERS
from nnspec.catalog.losses import LOSSES
from nnspec.catalog.optimizers import OPTIMIZERS
from nnspec.catalog.registry import Catalog
from nnspec.catalog.schedulers import SCHEDULERS
from nnspec.graph import Entry

Schema = dict[str, Any]

CATALOGS: dict[str, Catalog[Any]] = {
    "layers": LAYERS,
    "losses": LOSSES,
    "optimizers": OPTIMIZERS,
    "schedulers": SCHEDULERS,
    "initializers": INITIALIZERS,
    "augmentations": AUGMENTATIONS,
    "fields": FIELDS,
}
_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_NOUNS = {"boolean": "true or false", "object": "table", "null": "None"}


class Argument(NamedTuple):
    name: str
    schema: Schema
    """The JSON Schema of its values."""
    required: bool
    default: Any
    description: str

    @property
    def default_text(self) -> str:
        if self.required:
            return "required"
        if isinstance(self.default, float):
            return f"{self.default:g}"
        return "" if self.default is None else json.dumps(self.default)

    def to_json(self) -> dict[str, Any]:
        fields = {"name": self.name, "type": wording(self.schema), "required": self.required}
        return fields | {"default": self.default, "description": self.description}


def summary(entry: type[Entry]) -> str:
    return (entry.__doc__ or "").strip().partition("\n")[0]


def names_of(entry: type[Entry], catalog: Catalog[Any]) -> list[str]:
    """Its own name, then its aliases."""
    return [entry.__name__, *(alias for alias, name in catalog.aliases.items() if name == entry.__name__)]


def arguments(entry: type[Entry], kind: str) -> list[Argument]:
    """`kind` is the glossary's section for what the entry's own classes leave unexplained."""
    table = adapter(entry).json_schema()
    return [
        Argument(
            name,
            _self_contained(schema, table.get("$defs", {})),
            name in table.get("required", ()),
            _plain(getattr(entry, name, None)),
            _meaning(entry, name, kind),
        )
        for name, schema in table["properties"].items()
    ]


def _meaning(entry: type[Entry], name: str, kind: str) -> str:
    """A docstring's line `name: text`, with the lines indented under it, else the glossary's."""
    line = re.compile(rf"^( *){name}(?: \(.*\))?: (.+(?:\n\1 +.+)*)", re.MULTILINE)
    for base in entry.__mro__:
        if found := line.search(base.__doc__ or ""):
            return " ".join(found[2].split())
    # A plugin's `p` or `scale` may mean anything.
    return "" if hasattr(entry, "plugin") else explain(name, kind)


def explain(key: str, *scopes: str) -> str:
    """The glossary's text for a key, from the first scope that has one."""
    return next((section[key] for scope in scopes if key in (section := glossary().get(scope, {}))), "")


@cache
def glossary() -> dict[str, dict[str, str]]:
    return tomllib.loads(files("nnspec.catalog").joinpath("glossary.toml").read_text("utf-8"))


def wording(schema: Schema) -> str:
    """The values that a schema allows, in a few words."""
    return " or ".join(dict.fromkeys(_alternatives(schema))) or "any value"


def _alternatives(schema: Schema) -> Iterator[str]:
    if "anyOf" in schema:
        for option in schema["anyOf"]:
            # TOML cannot write None, and every value may be an expression.
            if option.get("type") != "null" and not {"$ref", "pattern"} & option.keys():
                yield from _alternatives(option)
    elif "enum" in schema or "const" in schema:
        yield from map(json.dumps, schema.get("enum", [schema.get("const")]))
    elif schema.get("type") == "array":
        count = f"{schema['maxItems']} " if schema.get("minItems") == schema.get("maxItems", -1) else ""
        items = list(dict.fromkeys(_alternatives(schema.get("items", {}))))
        yield f"list of {count}({' or '.join(items)})" if items else "list"
    elif "properties" in schema and len(schema["properties"]) < 5:
        yield f"{{ {', '.join(schema['properties'])} }}"
    elif "type" in schema:
        bounds = " and ".join(f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema)
        yield f"{_NOUNS.get(schema['type'], schema['type'])} {bounds}".strip()


def _self_contained(schema: Any, definitions: Schema) -> Any:
    """Pydantic's schema with its references written out, and without the titles that it makes up."""
    if isinstance(schema, list):
        return [_self_contained(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _self_contained(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    kept = {key: value for key, value in schema.items() if not (key == "title" and isinstance(value, str))}
    for name, inner in kept.get("properties", {}).items():
        if text := explain(name, schema.get("title", "")):
            kept["properties"] = kept["properties"] | {name: inner | {"description": text}}
    return {key: _self_contained(value, definitions) for key, value in kept.items()}


def _plain(default: Any) -> Any:
    """A default as JSON holds it. None for one that JSON cannot, such as a plugin's `act=nn.GELU`."""
    try:
        text = json.dumps(dict(default) if isinstance(default, Mapping) else default, allow_nan=False)
    except (TypeError, ValueError):
        return None
    return json.loads(text)
