"""The spec of a run that version 0.1.0 stored. Its weights fit only the meaning that it had then."""

from __future__ import annotations

import json
from pathlib import Path

from nnspec.spec.expressions import texts_in
from nnspec.spec.overrides import RECIPE_KEYS, in_order_of_use
from nnspec.spec.tree import Table

STORED_BY = "stored_by"
"""A key of the tree, so that it goes with the spec into other processes, exports and copies."""
FIRST_RELEASE = "0.1.0"


def as_stored(tree: Table, folder: Path) -> Table:
    """The tree, marked if the folder holds such a run and the mark can make a difference."""
    if _version_of_run(folder) != FIRST_RELEASE:
        return tree
    tree = tree.without()
    params = tree.get("params")
    if isinstance(params, Table):
        # That version may have stored an override above the params that it uses.
        tree["params"] = in_order_of_use(params, params)
    has_formula = any(text.lower() == "expr" for text in texts_in(tree))
    if "edit" in tree or has_formula or (isinstance(params, Table) and params.keys() & RECIPE_KEYS):
        tree[STORED_BY] = FIRST_RELEASE
    return tree


def _version_of_run(folder: Path) -> object:
    try:
        return json.loads((folder / "run.json").read_bytes())["versions"]["nnspec"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None  # Whatever opens the run tells of its damage.
