"""Reads the tensors of a safetensors file or of a PyTorch state_dict. No code in the file is run."""

from __future__ import annotations

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from nnspec.diagnostics import NnspecError

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_LFS_POINTER = b"version https://git-lfs"
_PICKLED = (b"PK", b"\x80")
"""How the files of `torch.save` begin."""


def read_state(file: Path) -> dict[str, Tensor]:
    state = _contents(file)
    if isinstance(state, Mapping):
        state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
        if tensors := {str(name): value for name, value in state.items() if torch.is_tensor(value)}:
            return tensors
    keys = ", ".join(_CHECKPOINT_KEYS)
    raise NnspecError(f"{file} is not a state_dict: it has no tensors under names, alone or under {keys}")


def _contents(file: Path) -> Any:
    try:
        with file.open("rb") as opened:
            start = opened.read(len(_LFS_POINTER))
    except OSError as error:
        raise NnspecError(f"cannot read the weights {file}: {error.strerror}") from error
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        with warnings.catch_warnings(action="ignore"):
            state = torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # A damaged file fails in as many ways as the readers have steps.
        raise _unreadable(file, _cause(file, start, error)) from error
    if _fails_checksum(file):
        raise _unreadable(file, "it is damaged, for its contents do not match its checksums")
    return state


def _cause(file: Path, start: bytes, error: Exception) -> str:
    """The readers' own words name their insides, or advise running the file's code."""
    if not start:
        return "it is empty"
    if start == _LFS_POINTER:
        return "it is only a Git LFS pointer; fetch the weights with `git lfs pull`"
    if file.suffix.lower() == ".safetensors":
        return "it is cut short, damaged or not in the safetensors format"
    if isinstance(error, pickle.UnpicklingError) and start.startswith(_PICKLED):
        return (
            "it is damaged, or holds pickled objects, which are never loaded; "
            "save the weights alone, with torch.save(model.state_dict(), ...)"
        )
    return "it is cut short, damaged or not a state_dict that torch.save wrote"


def _fails_checksum(file: Path) -> bool:
    """`torch.load` never looks at them. A file that was saved without any has zeros in their place."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        member = archive.testzip()
        return member is not None and archive.getinfo(member).CRC != 0
    return False


def _unreadable(file: Path, cause: str) -> NnspecError:
    return NnspecError(f"cannot read the weights {file}: {cause}")
