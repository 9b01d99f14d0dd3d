"""One tree laid over another: `extends` and `--set`."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import tomli

from nnspec.diagnostics import Fault, Origin, Source, suggest
from nnspec.spec import limits
from nnspec.spec.expressions import names_used
from nnspec.spec.tree import Array, Table, adopt, as_array, as_typed, refusal

TOP_KEYS = (
    *("$schema", "format", "stored_by", "name", "description", "extends", "include"),
    *("input", "inputs", "axes", "outputs", "layers", "params", "blocks", "edit", "init"),
    *("loss", "optimizer", "scheduler", "data", "train", "sweep"),
)
RECIPE_KEYS = ("edit", "init", "loss", "optimizer", "scheduler", "train")
TYPED_KEYS = ("loss", "optimizer", "scheduler")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def extend(base: Table, child: Table) -> Table:
    dropped = ["name"]
    dropped += [other for key, other in (("input", "inputs"), ("inputs", "input")) if key in child]
    # A base's edits are part of its layers: they stay with them, and go with them.
    if "layers" in child:
        dropped.append("edit")
    elif "edit" in base and "edit" in child:
        both = [as_array(base, "edit"), as_array(child, "edit")]
        origins = [edits.origin_of(index) for edits in both for index in range(len(edits))]
        edits = Array(both[0] + both[1], both[1].origin, dict(enumerate(origins)))
        child = child.updated(Table({"edit": edits}, child.origin))
    return _merge(base.without(*dropped), child, TYPED_KEYS)


def _merge(base: Table, child: Table, typed: tuple[str, ...] = ()) -> Table:
    origins = {key: table.origin_of(key) for table in (base, child) for key in table}
    merged = Table({**base, **child}, child.origin, origins)
    for key, new in child.items():
        old = base.get(key)
        if key in typed:
            old, new = as_typed(old, base.origin_of(key)), as_typed(new, child.origin_of(key))
        if isinstance(old, Table) and isinstance(new, Table):
            types = {str(table["type"]).lower() for table in (old, new) if "type" in table}
            if len(types) < 2:
                merged[key] = _merge(old, new)
                if key == "params":
                    merged[key] = in_order_of_use(merged[key], merged[key])
    return merged


def in_order_of_use(params: Table, overridden: Container[str]) -> Table:
    """An override takes its base's place in the table, which may lie above the params that it uses."""
    ordered: dict[str, Any] = {}
    waiting = set(params)

    def place(name: str, depth: int) -> None:
        if name not in waiting:
            return
        waiting.remove(name)
        if name in overridden and depth < limits.NESTING:
            for used in sorted(names_used(params[name])):
                place(used, depth + 1)
        ordered[name] = params[name]

    for name in params:
        place(name, 0)
    return Table(ordered, params.origin, params.origins)


def parse_assignment(text: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line. The value is TOML, or else a plain string."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ValueError(f"{text!r} is not KEY=VALUE")
    value = value.strip()
    try:
        return key.strip(), tomli.loads(f"v = {value}")["v"]
    except (ValueError, RecursionError):
        return key.strip(), {"True": True, "False": False, "None": None}.get(value, value)


def assign(tree: Table, key: str, value: Any) -> Table:
    """The tree with a param, or the value at a dotted key, replaced."""
    origin = Origin(Source(f"--set {key}"))
    params = list(tree["params"]) if isinstance(tree.get("params"), Table) else []
    keys = ["params", key] if key in params else key.split(".")
    try:
        if keys[0] not in TOP_KEYS or (keys[0] == "params" and keys[1:] and keys[1] not in params):
            sections = [
                f"{name}.{inner}" for name in (*TYPED_KEYS, "train", "data") for inner in _keys(tree, name)
            ]
            meant = [dotted for dotted in sections if dotted.endswith(f".{key}")]
            help = f"did you mean {meant[0]}?" if meant else suggest(key, params)
            help = help or "a key within a table is written as train.epochs"
            raise Fault(
                "unknown-key", f"--set names {key}, which is neither a param nor a key of the spec", help
            )
        if len(keys) > limits.NESTING:
            raise limits.too_deep().about("--set")
        if keys[0] in ("extends", "include"):
            raise Fault("bad-value", f"--set cannot change {keys[0]}", "write it in the file")
        assigned: Table = _assigned(tree, keys, adopt(value, origin), origin)
    except Fault as fault:
        raise refusal(fault, origin) from None
    return assigned


def _keys(tree: Table, name: str) -> list[str]:
    return list(tree[name]) if isinstance(tree.get(name), Table) else []


def _assigned(node: Any, keys: list[str], value: Any, origin: Origin) -> Any:
    key, *rest = keys
    if isinstance(node, Array):
        names = [item.get("name") if isinstance(item, Table) else None for item in node]
        positions = [str(index) for index in range(len(node))]
        if key not in names and key not in positions:
            if len(node) == 1 and isinstance(node[0], Table) and not key.isdigit():
                return _assigned(node, ["0", *keys], value, origin)
            known = [name for name in names if isinstance(name, str)]
            help = suggest(key, known) or f"give a position from 0 to {len(node) - 1}"
            raise Fault("unknown-key", f"--set names {key}, which is not in that list", help)
        slot: Any = names.index(key) if key in names else int(key)
        copy: Any = Array(node, node.origin, dict(node.origins))
        inner = node[slot]
    elif isinstance(node, Table):
        slot, copy = key, Table(node, node.origin, dict(node.origins))
        inner = node.get(key)
    else:
        raise Fault("unknown-key", f"--set looks for {key} in a value that is neither a table nor a list")
    if not rest or inner is None:
        copy.origins[slot] = origin
    if rest:
        inner = Table({}, origin) if inner is None else as_typed(inner, node.origin_of(slot))
        value = _assigned(inner, rest, value, origin)
        if key == "params" and isinstance(value, Table):
            value = in_order_of_use(value, value.origins)
    elif isinstance(inner, bool) and isinstance(value, str):
        # As text, "no" would be true in every expression.
        value = _SWITCHES.get(value.lower(), value)
    copy[slot] = value
    return copy
