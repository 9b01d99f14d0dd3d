"""The top of a spec: its keys, params, named axes and inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from nnspec.catalog.arguments import Positive, RunTime, show_value, unknown_key
from nnspec.catalog.layers import LAYERS
from nnspec.diagnostics import Fault, Fix
from nnspec.graph import BATCH, Dim, Entry, Sym, Tensor, Value
from nnspec.graph.dims import BATCH_NAME, axis
from nnspec.spec import Array, Table, as_array
from nnspec.spec.expressions import CONSTANTS, names_used, words_in
from nnspec.spec.overrides import RECIPE_KEYS, TOP_KEYS, TYPED_KEYS
from nnspec.spec.stored import FIRST_RELEASE, STORED_BY
from nnspec.validator.context import FAILED, Context
from nnspec.validator.names import name_fault
from nnspec.validator.scope import BROKEN, Constants, Node

FORMAT = 1
_MOST_AXES = 32
_SECTION_KEYS = {"train": ("epochs", "batch_size", "seed", "steps"), "optimizer": ("lr", "learning_rate")}


class Input(Entry):
    """One input of the model: the shape of one sample, without the batch."""

    shape: list[Positive | RunTime]
    dtype: Literal["float32", "int64", "bool"] = "float32"


def check_keys(tree: Table, context: Context) -> Table:
    """Reports what is unknown, missing or misplaced, and gives the tree with the certain fixes made."""
    mended = Table(tree, tree.origin, dict(tree.origins))
    for key in tree:
        if key not in TOP_KEYS:
            fault = unknown_key(key, TOP_KEYS, tree)
            homes = [name for name, keys in _SECTION_KEYS.items() if key in keys]
            if homes:
                fault = Fault(fault.code, fault.message, f"it belongs under [{homes[0]}]", key)
            context.report(fault, "the spec", tree)
            if fault.fix:
                mended[fault.fix.value], mended.origins[fault.fix.value] = tree[key], tree.origin_of(key)
    _check_labels(tree, context)
    _hoist_strays(mended, context)
    for fault in _missing_parts(mended):
        context.report(fault, "the spec", tree)
    return mended


def _check_labels(tree: Table, context: Context) -> None:
    for key in ("name", "description", "$schema"):
        if not isinstance(tree.get(key, ""), str):
            context.report(Fault("bad-value", f"needs a string as its {key}", key=key), "the spec", tree)
    format = tree.get("format", FORMAT)
    if type(format) is not int or format != FORMAT:
        message = f"has format = {show_value(format)}, but this nnspec reads format {FORMAT}"
        context.report(Fault("format", message, "a newer nnspec may read it", "format"), "the spec", tree)
    if tree.get(STORED_BY, FIRST_RELEASE) != FIRST_RELEASE:
        fault = Fault("format", f'takes only "{FIRST_RELEASE}" as {STORED_BY}', "remove it", STORED_BY)
        context.report(fault, "the spec", tree)


def _missing_parts(tree: Table) -> Iterator[Fault]:
    if "layers" not in tree:
        yield Fault("missing-key", "needs layers", 'add layers = ["Flatten", ...] above the first table')
    if "input" in tree and "inputs" in tree:
        yield Fault("bad-value", "has both input and inputs", "keep one of them", "inputs")
    elif "input" not in tree and "inputs" not in tree:
        yield Fault("missing-key", "needs input", "give the shape of one sample, as in input = [1, 28, 28]")


def _hoist_strays(tree: Table, context: Context) -> None:
    """TOML puts every key below a [table] inside that table, which people do not expect."""
    for section in [key for key in tree if key not in ("input", "blocks")]:
        tables = as_array(tree, section)
        # Only the last table of a section can have swallowed what follows it.
        table = tables[-1] if tables else None
        if not isinstance(table, Table):
            continue
        strays = [key for key in table if _is_stray(key, table[key], section, tree)]
        for key in strays:
            message = f"stands below [{section}], so it is read as a key of that table"
            fault = Fault("misplaced-key", message, "move it above the first table", key, Fix("hoist"))
            context.report(fault, key, table)
            tree[key], tree.origins[key] = table[key], table.origin_of(key)
        if strays:
            rest = Array([*tables[:-1], table.without(*strays)], tables.origin, tables.origins)
            tree[section] = rest if isinstance(tree[section], list) else rest[0]


def _is_stray(key: str, value: Any, section: str, tree: Table) -> bool:
    if key == "input":
        return "input" not in tree and "inputs" not in tree and isinstance(value, list | dict)
    is_table = isinstance(value, dict | list) or (key in TYPED_KEYS and isinstance(value, str))
    if section == "params" and key in RECIPE_KEYS and is_table:
        # As a param that nothing reads, it would leave the default in force without a word.
        is_idle = key not in tree and key not in words_in(tree.without("name", "description"))
        return is_idle and STORED_BY not in tree
    if not isinstance(value, list) or not any(isinstance(item, str | dict) for item in value):
        return False
    if key == "layers":
        # Beside `extends`, a list that went astray would leave the base's layers in force.
        are_layers = any(isinstance(item, dict) or LAYERS.get(str(item)) for item in value)
        replaces = are_layers and section not in ("layers", "edit") and isinstance(tree.get(key), list)
        return key not in tree or replaces
    return key == "outputs" and key not in tree


def read_params(table: Table, given: Mapping[str, Any], constants: Constants, context: Context) -> None:
    """Enters each param into `constants`, which the context's scope must be reading."""
    constants.update(given)
    for name in table:
        if not name.isidentifier() or name in ("input", "prev", "i", *CONSTANTS):
            context.report(Fault("bad-name", f"cannot be called {name!r}", key=name), "a param", table)
        if name in given:
            continue
        subject, used = f"the param {name}", sorted(names_used(table[name]))
        if ahead := [other for other in used if other in table and other not in constants and other != name]:
            help = f"a param may use earlier ones only: move {ahead[0]} up"
            fault = Fault("unknown-name", f"uses {ahead[0]}, which comes after it", help, name)
            context.report(fault, subject, table)
        constants[name] = FAILED if ahead else context.field(table, name, subject)


def split_params(tree: Table, params: Table) -> tuple[Table, Table]:
    """The params that the inputs may use, and those that must wait for an input's shape."""
    declared = [tree[key] for key in ("inputs", "axes") if isinstance(tree.get(key), Table)]
    waiting = {"input", "prev", *(name for table in declared for name in table)} - params.keys()
    for name, value in params.items():
        if not waiting.isdisjoint(names_used(value)):
            waiting.add(name)
    return params.without(*waiting), params.only(*waiting)


def read_axes(tree: Table, context: Context, resized: Mapping[int, int]) -> dict[str, Any]:
    table = context.table(tree, "axes", "axes") if "axes" in tree else None
    axes: dict[str, Any] = {}
    for name in table or ():
        assert table
        size, axes[name] = context.field(table, name, f"the axis {name}"), FAILED
        is_taken = name in (BATCH_NAME, "i", "input", "prev") or name in context.scope.constants
        if is_taken or not name.isidentifier():
            help = f"{name} is the batch, which a sample's shape leaves out" if name == BATCH_NAME else None
            context.report(Fault("bad-name", f"cannot be called {name!r}", help, name), "an axis", table)
        elif type(size) is int and size > 0:
            axes[name] = axis(name, resized.get(size, size))
        elif size is not FAILED:
            context.report(
                Fault("bad-value", "needs a positive integer as its usual size", key=name), name, table
            )
    return axes


def read_inputs(
    tree: Table, axes: Mapping[str, Any], context: Context, resized: Mapping[int, int]
) -> dict[str, Node]:
    if "inputs" not in tree:
        return {"input": _read_input(tree, "input", axes, context, resized) if "input" in tree else BROKEN}
    table = context.table(tree, "inputs", "inputs")
    if table is not None and not table:
        context.report(Fault("bad-value", "needs at least one input", key="inputs"), "the spec", tree)
    inputs = {}
    for position, name in enumerate(table or ()):
        assert table
        if (name != "input" or position) and (fault := name_fault(name, context.scope.constants)):
            context.report(fault, "an input", table.origin_of(name))
        inputs[name] = _read_input(table, name, axes, context, resized)
    return inputs or {"input": BROKEN}


def _read_input(
    parent: Table, name: str, axes: Mapping[str, Any], context: Context, resized: Mapping[int, int]
) -> Node:
    written, origin = context.field(parent, name, name), parent.origin_of(name)
    if written is FAILED:
        return BROKEN
    table = written if isinstance(written, Table) else Table({"shape": written}, origin, {"shape": origin})
    shape = table["shape"] if isinstance(table.get("shape"), list) else []
    if fault := _shape_fault(shape, axes):
        context.report(fault, name, table)
        return BROKEN
    if any(isinstance(size, str) and axes.get(size) is FAILED for size in shape):
        return BROKEN
    entry = context.arguments(Input, table, name, convert=lambda value: with_axes(value, axes))
    if entry is None:
        return BROKEN
    sizes: list[Dim] = [
        resized.get(size, size) if index and isinstance(size, int) else size
        for index, size in enumerate(entry.shape)
    ]
    return Node(Value(Tensor((BATCH, *sizes), entry.dtype), name))


def _shape_fault(shape: list[Any], axes: Mapping[str, Any]) -> Fault | None:
    if len(shape) > _MOST_AXES:
        return Fault("bad-value", f"has more than {_MOST_AXES} axes", key="shape")
    for index, size in enumerate(shape):
        is_undeclared = isinstance(size, str) and size.isidentifier() and size not in axes
        if is_undeclared or size is None or size == -1:
            help = f"give its usual size with axes = {{ {size if is_undeclared else 'T'} = 128 }}"
            if index == 0 and size in (None, -1, BATCH_NAME, "B", "batch"):
                help = "the shape is that of one sample: leave the batch out"
            return Fault(
                "unknown-axis", f"has the undeclared axis {show_value(size)}", help, ("shape", index)
            )
    return None


def with_axes(value: Any, axes: Mapping[str, Any]) -> Any:
    """An argument with the names of declared axes turned into their sizes."""
    if isinstance(value, list):
        return [with_axes(item, axes) for item in value]
    return axes[value] if isinstance(value, str) and isinstance(axes.get(value), Sym) else value


def check_axes_are_read(
    tree: Table, axes: Mapping[str, Any], inputs: Mapping[str, Node], context: Context
) -> None:
    values = [node.value for node in inputs.values()]
    if all(values):
        sizes = {size for value in values if value for size in value.shape}
        for name, size in axes.items():
            if size is not FAILED and size not in sizes:
                help = f'write "{name}" in the shape of an input, or make it a param'
                context.report(
                    Fault("unknown-axis", "is the size of no input", help),
                    name,
                    tree.origin_of("axes").at(name),
                )
