"""A run's tensors, and their files."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from nnspec.runfolder.folder import RunFolder
from nnspec.runner.world import World

Files = dict[str, dict[str, Tensor]]
"""The tensors of each file."""

_OF_LOSS = "loss:"
_WRITERS = 2
"""A checkpoint is about as large as the weight files together."""


class Weights:
    """The live tensors of a model and of its losses, by name. A tied one stands under its first name."""

    def __init__(
        self, model: nn.Module, objective: nn.Module | None = None, world: World | None = None
    ) -> None:
        self._modules = {"": model} | ({} if objective is None else {_OF_LOSS: objective})
        self._world = world or World()

    def live(self) -> dict[str, Tensor]:
        firsts: dict[int, tuple[str, Tensor]] = {}
        for prefix, module in self._modules.items():
            for name, tensor in module.state_dict(prefix=prefix, keep_vars=True).items():
                if isinstance(tensor, Tensor):
                    firsts.setdefault(id(tensor), (name, tensor))
        return dict(firsts.values())

    def changing(self) -> dict[str, Tensor]:
        """What training changes: not frozen weights, counters, or a mask of infinities."""
        return {
            name: tensor
            for name, tensor in self.live().items()
            if (
                tensor.requires_grad
                if isinstance(tensor, nn.Parameter)
                else tensor.is_floating_point() and tensor.isfinite().all()
            )
        }

    def whole(self, tensors: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """These tensors, or the live ones, as a file takes them. They may share the live ones' memory."""
        named = self.live() if tensors is None else tensors
        return {name: self._world.whole(tensor.detach()).cpu().contiguous() for name, tensor in named.items()}

    @torch.no_grad()
    def load(self, saved: Mapping[str, Tensor], into: Mapping[str, Tensor] | None = None) -> None:
        """Raises KeyError or ValueError where the saved tensors are another model's."""
        for name, tensor in (self.live() if into is None else into).items():
            if saved[name].shape != tensor.shape:
                raise ValueError(
                    f"{name} is {list(saved[name].shape)}, and the spec makes it {list(tensor.shape)}"
                )
            if saved[name].is_floating_point() != tensor.is_floating_point():
                raise ValueError(f"{name} is {saved[name].dtype}, and the spec makes it {tensor.dtype}")
            self._world.assign(tensor, saved[name])

    def load_file(self, folder: RunFolder, name: str) -> None:
        self.fill(folder, name, self._world.tensors_from_chief(lambda: read_weights(folder, name)))

    def fill(self, folder: RunFolder, name: str, saved: Mapping[str, Tensor]) -> None:
        """Loads what was read from that file."""
        with folder.reading(name):
            self.load(saved)
            known = self._modules[""].state_dict(keep_vars=True)
            if unused := [key for key in saved if key not in known and not key.startswith(_OF_LOSS)]:
                raise ValueError(f"it holds {unused[0]}, which the spec does not have")


def read_weights(folder: RunFolder, name: str, verify: bool = True) -> dict[str, Tensor]:
    names = [name, _loss_file(name)] if (folder.path / _loss_file(name)).exists() else [name]
    return {key: tensor for file in names for key, tensor in read_tensors(folder, file, verify).items()}


def weight_files(name: str, tensors: Mapping[str, Tensor]) -> Files:
    """What the losses own goes beside the file, which then fits the plain module."""
    of_losses = {key: tensor for key, tensor in tensors.items() if key.startswith(_OF_LOSS)}
    of_model = {key: tensor for key, tensor in tensors.items() if key not in of_losses}
    return ({_loss_file(name): of_losses} if of_losses else {}) | {name: of_model}


def write_files(folder: RunFolder, files: Files) -> None:
    """They are written side by side. Once all are whole, they take their places in this order."""

    def fill(name: str) -> None:
        with _failing_as(OSError):
            save_file(files[name], drafts[name], {"crc32": _checksum(files[name])})

    with ExitStack() as stack:
        drafts = {name: stack.enter_context(folder.writing(name)) for name in reversed(files)}
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(fill, files))


def read_tensors(folder: RunFolder, name: str, verify: bool = True) -> dict[str, Tensor]:
    """They are mapped, so they take no memory until they are verified or used."""
    with folder.reading(name) as path, _failing_as(ValueError), safe_open(path, "pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        expected = (file.metadata() or {}).get("crc32")
        if verify and expected and expected != _checksum(tensors):
            raise ValueError("its content does not match its checksum")
        return tensors


def _loss_file(name: str) -> str:
    return name.replace(".", ".loss.")


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


@contextmanager
def _failing_as(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise kind(str(error)) from error
