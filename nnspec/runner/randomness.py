"""Seeds a run, and hands the caller's generators and settings back untouched."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import numpy as np
import torch

_TURN = RLock()


def derive(seed: int, *purpose: object) -> int:
    """A seed of its own for each purpose, so that none depends on what was drawn before it."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:8]) >> 2


class Randomness:
    """The global generators. Users' own layers and data sets may draw from Python's and NumPy's too."""

    def __init__(self, device: torch.device) -> None:
        self._torch = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            self._torch.append(torch.cuda.default_generators[device.index])
        elif device.type == "mps":
            self._torch.append(torch.mps._get_default_mps_generator())

    def seed(self, seed: int) -> None:
        for generator in self._torch:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def state(self) -> dict[str, Any]:
        """As JSON holds it."""
        numpy_state: Any = np.random.get_state(legacy=True)
        name, key, *rest = numpy_state
        return {
            "torch": [generator.get_state().numpy().tobytes().hex() for generator in self._torch],
            "python": random.getstate(),
            "numpy": [name, key.tolist(), *rest],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        # A run may resume on a device with more or fewer generators.
        for generator, text in zip(self._torch, state["torch"], strict=False):
            generator.set_state(torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8))
        version, key, spare = state["python"]
        random.setstate((version, tuple(key), spare))
        np.random.set_state(tuple(state["numpy"]))


@contextmanager
def isolated(device: torch.device) -> Iterator[Randomness]:
    """Inside, results do not depend on the caller's global state; afterwards it is as it was."""
    randomness = Randomness(device)
    with ExitStack() as undo:
        undo.callback(randomness.load_state, randomness.state())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            undo.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        yield randomness


@contextmanager
def isolated_in_turn(device: torch.device) -> Iterator[Randomness]:
    """For short jobs. Threads share the generators and the settings, so each waits for the one before."""
    with _TURN, isolated(device) as randomness:
        yield randomness
