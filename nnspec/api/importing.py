"""Turning existing PyTorch code into a spec."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from nnspec.spec import Spec

if TYPE_CHECKING:
    from torch import nn


def from_module(module: nn.Module, input: Any, name: str | None = None) -> Spec:
    """A spec with the module's `state_dict` keys and results, or a SpecError. The module stays as it is.

    `input` is the shape of one sample, or `{"shape": [128], "dtype": "int64"}`. For several inputs it is
    a list of those, or a dict by name, in `forward`'s order. What the spec leaves out is told in warnings.
    """
    from nnspec.convert.importing import import_module

    imported = import_module(module, input, name)
    for note in imported.notes:
        warnings.warn(note, stacklevel=2)
    return imported.spec
