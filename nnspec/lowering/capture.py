"""Captures a function as a CUDA graph, which launches all its kernels at the cost of one."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nnspec.lowering.replay import Function, Groups, Replayed


class Captured(Replayed):
    """The next call writes over the first group of results. The other groups are copies."""

    _pool: Any = None
    """The graphs never run at once, so they share their memory."""

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """A pool lends memory only to the stream that freed it."""
        return torch.cuda.Stream()

    def _prepare(self, inputs: Sequence[Tensor]) -> tuple[Groups, Function | None]:
        stream, dice = self._stream, torch.get_rng_state()
        # The libraries set themselves up for each stream, which they cannot do while it is captured.
        with _after_and_before(stream), _noting_waits() as waits:
            results = self._function(*inputs)
        if waits or not torch.equal(dice, torch.get_rng_state()):
            return results, None
        graph, places = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            lasting, *passing = self._function(*places)
        self._pool = graph.pool()

        def replay(*inputs: Tensor) -> Groups:
            for place, x in zip(places, inputs, strict=True):
                place.copy_(x)
            graph.replay()
            return lasting, *([x.clone() if isinstance(x, Tensor) else x for x in group] for group in passing)

        return results, replay


@contextmanager
def _after_and_before(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work on another stream, which keeps its place in the order of the current one's."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Afterwards, the list holds each time that the host waited for the GPU, which a graph cannot do."""
    waits: list[warnings.WarningMessage] = []
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(before)
    waits += [warning for warning in caught or () if "called a synchronizing" in str(warning.message)]
