"""The world of many processes, on torch.distributed. They exchange JSON and tensors, never pickles."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn

from nnspec.diagnostics import NnspecError, RunError
from nnspec.runner.parallel import ParallelReplica
from nnspec.runner.world import Replica, World

T = TypeVar("T")


class Group(World):
    """Messages travel as CPU tensors, so that they make no GPU wait."""

    def __init__(self, place: int, neighbours: int) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.place, self.neighbours = place, neighbours
        self._device = torch.device("cpu")

    def any(self, flag: bool) -> bool:
        flags = torch.tensor([int(flag)])
        dist.all_reduce(flags)
        return bool(flags)

    def add(self, values: list[Any]) -> list[Any]:
        sums = torch.stack([torch.as_tensor(value, device=self._device).float() for value in values])
        dist.all_reduce(sums)
        return list(sums)

    def gather(self, value: T) -> list[T]:
        text = json.dumps(value).encode()
        longest = torch.tensor([len(text)])
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        own = _tensor(text.ljust(int(longest)))
        texts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(texts, own)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def on_chief(self, action: Callable[[], T]) -> T:
        def encoded() -> bytes:
            return json.dumps(action()).encode()

        result: T = json.loads(self._from_chief(encoded))
        return result

    def on_each(self, action: Callable[[], T]) -> T:
        """Each gets its own result, or all stop with the error of one."""
        try:
            result = action()
        except NnspecError as error:
            self.gather(str(error))
            raise
        for rank, failure in enumerate(self.gather("")):
            if failure:
                raise RunError(f"process {rank} failed: {failure}")
        return result

    def tensors_from_chief(self, read: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        return safetensors.torch.load(self._from_chief(lambda: safetensors.torch.save(read())))

    def use(self, device: torch.device) -> None:
        self._device = device

    def replicate(
        self, forward: Callable[..., Tensor], parts: nn.ModuleList, shard: list[nn.Module] | None
    ) -> Replica:
        return ParallelReplica(forward, parts, self._device, shard)

    def whole(self, tensor: Any) -> Any:
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    def assign(self, tensor: Any, whole: Tensor) -> None:
        if hasattr(tensor, "full_tensor"):
            from torch.distributed.tensor import distribute_tensor

            whole = distribute_tensor(whole, tensor.device_mesh, tensor.placements, src_data_rank=None)
        tensor.copy_(whole)

    def _from_chief(self, make: Callable[[], bytes]) -> bytes:
        data, failed = b"", False
        if self.is_chief:
            try:
                data = make()
            except RunError as error:
                data, failed = str(error).encode(), True
        header = torch.tensor([len(data), failed])
        dist.broadcast(header, 0)
        body = _tensor(data) if self.is_chief else torch.empty(int(header[0]), dtype=torch.uint8)
        dist.broadcast(body, 0)
        data = body.numpy().tobytes()
        if header[1]:
            raise RunError(data.decode())
        return data


def _tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
