"""What the plan needs to know of the processor or the GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

_TRAFFIC, _TRAFFIC_WITH_AVX512 = 170, 280
"""Fitted to convolutions of many shapes, on two cores of a Zen 3 and of a Zen 5."""
_THREADS_PER_MEMORY = 4
_MATRIX_UNIT_GAIN = 8


def _cpu() -> Mapping[str, Any]:
    """Older versions of torch do not describe the processor, and then no rule that needs it applies."""
    return getattr(torch.cpu, "get_capabilities", dict)() if torch.backends.mkldnn.is_available() else {}


def gpu_memory(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).total_memory)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(_cpu().get("avx512_bf16") or _cpu().get("amx_bf16"))


def has_wide_vectors() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_slow_blas() -> bool:
    """MKL, which does PyTorch's fp32 products, leaves AVX-512 unused on AMD's processors."""
    return "AMD" in _cpu().get("cpu_name", "") and has_wide_vectors() and torch.backends.mkl.is_available()


def traffic(precision: str) -> float:
    """More threads and matrix units speed up the arithmetic, and not the memory."""
    sharing = max(1, torch.get_num_threads() / _THREADS_PER_MEMORY)
    units = _MATRIX_UNIT_GAIN if precision == "bf16" and _cpu().get("amx_bf16") else 1
    return (_TRAFFIC_WITH_AVX512 if has_wide_vectors() else _TRAFFIC) * sharing * units
