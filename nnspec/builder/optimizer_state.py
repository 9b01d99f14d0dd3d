"""One parameter's optimizer state as tensors and strict JSON, and back to the same bits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def encode(value: Any, name: str, parameter: Tensor, tensors: dict[str, Tensor]) -> Any:
    """The JSON for a value. The tensors within go into `tensors`, under names made from `name`."""
    if isinstance(value, dict):
        return {
            "dict": {key: encode(item, f"{name}/{key}", parameter, tensors) for key, item in value.items()}
        }
    if isinstance(value, list):
        return [encode(item, f"{name}/{index}", parameter, tensors) for index, item in enumerate(value)]
    if isinstance(value, float):
        return {"float": value.hex()}
    if not isinstance(value, Tensor):
        return value
    if value.is_sparse:
        # Coalescing would add repeated rows in another order than the unbroken run does.
        parts = [value._indices(), value._values()]
        return {"sparse": encode(parts, name, parameter, tensors), "coalesced": value.is_coalesced()}
    whole = value.full_tensor() if is_sharded(value) else value  # type: ignore[attr-defined]
    # Stored as it lies in memory, it needs no copy.
    is_permuted = whole.is_contiguous(memory_format=torch.channels_last) and not whole.is_contiguous()
    whole = whole.permute(0, 2, 3, 1) if is_permuted else whole
    # safetensors refuses tensors that share memory, as step counts do. Copying the rest would double it.
    tensors[name] = whole.detach().to("cpu", copy=not whole.ndim).contiguous()
    return {"channels_last" if is_permuted else "tensor": name, "on_host": value.device != parameter.device}


def decode(saved: Any, present: Any, parameter: Tensor, tensors: Mapping[str, Tensor]) -> Any:
    """The value that `encode` was given. Tensors that the optimizer has made already are filled in place."""
    if isinstance(saved, list):
        return [decode(item, None, parameter, tensors) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if "dict" in saved:
        return {
            key: decode(item, present.get(key), parameter, tensors) for key, item in saved["dict"].items()
        }
    if "float" in saved:
        return float.fromhex(saved["float"])
    if "sparse" in saved:
        indices, values = (
            tensors[part["tensor"]].to(parameter.device, copy=True) for part in saved["sparse"]
        )
        return torch.sparse_coo_tensor(
            indices, values, parameter.shape, is_coalesced=saved["coalesced"], check_invariants=True
        )
    is_permuted = "channels_last" in saved
    tensor = tensors[saved["channels_last"]].permute(0, 3, 1, 2) if is_permuted else tensors[saved["tensor"]]
    if present is None and tensor.shape == parameter.shape and not saved["on_host"]:
        # Fused kernels walk a parameter and its state through memory together, so the strides must agree.
        present = torch.empty_like(parameter, dtype=tensor.dtype)
    if present is None:
        return tensor.to("cpu" if saved["on_host"] else parameter.device, copy=True)
    if is_sharded(present) and not is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        tensor = distribute_tensor(tensor, present.device_mesh, present.placements, src_data_rank=None)
    return present.copy_(tensor)


def is_sharded(tensor: Tensor) -> bool:
    """Importing DTensor just to ask would slow every start."""
    return hasattr(tensor, "full_tensor")
