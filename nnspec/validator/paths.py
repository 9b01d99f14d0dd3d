"""The paths that a spec names, for a copy of it in another folder."""

from __future__ import annotations

import os
from pathlib import Path

from nnspec.catalog.datasets import known_name
from nnspec.graph import Graph
from nnspec.graph.recipe import HUB
from nnspec.spec import Spec, folder_of
from nnspec.spec.tree import origin_within


def relocated(spec: Spec, graph: Graph, folder: Path) -> Spec:
    """A path is relative to the file that names it, and that file is now in this folder."""
    recipe, tree = graph.recipe, spec.tree
    paths = {}
    if (weights := recipe.train.weights_path) and not weights.startswith(HUB):
        has_table = isinstance(tree["train"], dict) and isinstance(tree["train"]["weights"], dict)
        paths["train.weights.path" if has_table else "train.weights"] = Path(weights)
    if (source := recipe.data and recipe.data.source) and not known_name(source) and source[0] != "~":
        paths["data.source"] = folder_of(origin_within(tree, ("data", "source"))) / source
    return spec.with_values({key: _seen_from(folder, path) for key, path in paths.items()})


def _seen_from(folder: Path, path: Path) -> str:
    if path.is_absolute():
        return str(path)
    text = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return f"./{text}" if known_name(text) else text
