"""Checks [data] against the model and its losses, as far as that can be done without reading any data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nnspec.catalog.augmentations import (
    AUGMENTATIONS,
    Augmentation,
    RandAugment,
    RandomCrop,
    RandomResizedCrop,
)
from nnspec.catalog.data import FIELDS, NEXT, DataSettings, Field, Image, Text
from nnspec.catalog.losses.base import Loss
from nnspec.diagnostics import Fault, Fix, Origin, suggest
from nnspec.graph import Graph
from nnspec.graph.dims import usual
from nnspec.graph.recipe import Target
from nnspec.spec import Array, Table
from nnspec.validator.context import FAILED, Context

_LISTED = ("augment", "fields")


def check_data(tree: Table, model: Graph, context: Context) -> DataSettings | None:
    """`model` has its recipe."""
    table = context.table(tree, "data", "[data]") if "data" in tree else None
    if not table:
        return None
    settings = context.arguments(DataSettings, table, "[data]", _LISTED)
    fields, steps = _fields(table, tree, model, context), _augmentations(table, model, context)
    if settings is None:
        return None
    if settings.val_split + settings.test_split >= 1:
        fault = Fault("bad-value", "leaves nothing to train on", "lower the shares", "test_split")
        context.report(fault, "[data]", table)
    return settings.replace(fields=fields, augment=steps)


def _fields(table: Table, tree: Table, model: Graph, context: Context) -> dict[str, Field]:
    written = context.table(table, "fields", "data.fields") if "fields" in table else None
    fields: dict[str, Field] = {}
    if written is None:
        return fields
    for name, value in written.items():
        subject = f"the field {name}"
        if isinstance(value, Table) and "type" not in value:
            field = context.arguments(Field, value, subject)
        else:
            field = context.entry(FIELDS, written, name, subject)
        if field is None:
            continue
        fields[name] = field
        if unused := _unused(name, written, tree, model, context):
            context.report(unused, "[data.fields]", written)
        for fault in _field_faults(name, field, tree, model):
            context.report(fault, subject, _place(written, name))
    return fields


def _place(parent: Table | Array, key: Any) -> Table | Origin:
    value = parent[key]
    return value if isinstance(value, Table) else parent.origin_of(key)


def _targets(model: Graph) -> dict[str, Target]:
    return {term.target.field: term.target for term in model.recipe.losses if isinstance(term.target, Target)}


def _unused(name: str, fields: Table, tree: Table, model: Graph, context: Context) -> Fault | None:
    """A field that only picks partners for others serves the model too."""
    losses = tree.get("loss", [])
    understood = len(model.recipe.losses) == (len(losses) if isinstance(losses, list) else 1)
    known = [*model.inputs, *(target.removesuffix(NEXT) for target in _targets(model))]
    others = (field for field in fields.values() if isinstance(field, dict))
    picks = any(name in (field.get("same"), field.get("different")) for field in others)
    if name in known or picks or not (losses and understood and context.model_ok):
        return None
    message = f"has {name!r}, which is no input of the model and no target of a loss"
    return Fault("unknown-name", message, suggest(name, dict.fromkeys(known)), name)


def _field_faults(name: str, field: Field, tree: Table, model: Graph) -> Iterator[Fault]:
    params = tree.get("params", {})
    if field.sets and isinstance(params, dict) and field.sets not in params:
        help = suggest(field.sets, params) or f"add {field.sets} to [params], with any size for now"
        yield Fault("unknown-name", f"sets {field.sets!r}, which is no param", help, "sets")
    if field.same and field.different:
        yield Fault("bad-value", "has both same and different", "keep one of them", "different")
    if isinstance(field, Text) and len(field.columns) > 1:
        yield Fault("bad-value", "is text from several columns", "give each its own field", "column")
    if value := model.inputs.get(name):
        tensor = value.tensor
        if isinstance(field, Text) and (tensor.is_float or tensor.rank != 2):
            help = 'declare the input as { shape = [LENGTH], dtype = "int64" }'
            yield Fault(
                "dtype-mismatch", f"is a row of ids, but the input is {tensor} of {tensor.dtype}", help
            )
        if isinstance(field, Image) and not tensor.is_float:
            help = "remove the input's dtype"
            yield Fault("dtype-mismatch", f"is an image, but the input holds {tensor.dtype}", help)


def _augmentations(table: Table, model: Graph, context: Context) -> tuple[Augmentation, ...]:
    if "augment" not in table:
        return ()
    written = table["augment"]
    if isinstance(written, str) and (written := context.field(table, "augment", "[data]")) is FAILED:
        return ()
    places = [(written, index) for index in range(len(written))] if isinstance(written, Array) else None
    steps: list[Augmentation] = []
    for parent, key in [(table, "augment")] if places is None else places:
        if step := context.entry(AUGMENTATIONS, parent, key, "the augmentation"):
            for fault in _step_faults(step, steps, model):
                context.report(fault, step.type, _place(parent, key))
            steps.append(step)
    return tuple(steps)


def _step_faults(step: Augmentation, earlier: list[Augmentation], model: Graph) -> Iterator[Fault]:
    images = [value.shape for value in model.inputs.values() if value.tensor.rank == 4]
    if isinstance(step, RandomCrop | RandomResizedCrop) and step.size is not None and images:
        size = [usual(side) for side in images[0][2:]]
        if ([step.size] * 2 if isinstance(step.size, int) else step.size * (3 - len(step.size))) != size:
            message = f"has size = {step.size}, but the input is {size[0]}x{size[1]}"
            yield Fault(
                "shape-mismatch", message, "remove size: it follows from the input", "size", Fix("remove")
            )
    if isinstance(step, RandAugment) and step.magnitude >= step.num_magnitude_bins:
        help = f"the highest is {step.num_magnitude_bins - 1}"
        yield Fault("bad-value", f"has magnitude = {step.magnitude}", help, "magnitude")
    if not step.mixes:
        return
    if any(other.type == step.type for other in earlier):
        yield Fault("bad-value", "is listed twice", "keep one of them")
    if ids := [name for name, value in model.inputs.items() if not value.tensor.is_float]:
        yield Fault("dtype-mismatch", f"cannot blend the ids of {ids[0]}", "remove it")
    for term in model.recipe.losses:
        if isinstance(target := term.target, Target):
            takes_shares = (
                isinstance(term.loss, Loss) and term.loss.takes_probabilities and len(target.shape) == 1
            )
            if (
                not (takes_shares or target.kind in ("binary", "number", "distribution"))
                or len(target.shape) > 2
            ):
                message = f"blends targets, which {term.loss.type} cannot take here"
                yield Fault(
                    "loss-mismatch", message, "it needs one label for each sample, and CrossEntropyLoss"
                )
