"""One part of the data, and how batches are made of it."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from nnspec.catalog.augmentations import Augmentation
from nnspec.data.augment import Canvas, mix, transform
from nnspec.data.draws import Draws
from nnspec.data.feeds import CPU, Feed, ImageFeed, MaskFeed, PictureFeed, WindowFeed
from nnspec.data.fields import Job
from nnspec.data.frame import Frame, Part
from nnspec.data.partners import Partners
from nnspec.data.pixels import Fitting, as_bytes, unit

Batch = dict[str, Tensor]

_LARGEST_PICTURE = 128


class Split:
    """A row of a batch depends on its index and the seed alone, never on the other rows."""

    def __init__(
        self,
        job: Job,
        part: Part,
        encode: Callable[[Frame], Mapping[str, Feed]],
        feeds: Mapping[str, Feed] | None = None,
        partners: Mapping[str, Partners] | None = None,
    ) -> None:
        self.notes, self.coders = job.log.notes, job.coders
        self.part, self.feeds = part, feeds or encode(part.frame)
        self._job, self._encode, self._partners, self._device = job, encode, partners or {}, CPU
        self.steps: Sequence[Augmentation] = job.settings.augment
        windows = [feed for feed in self.feeds.values() if isinstance(feed, WindowFeed)]
        self._length = len(windows[0]) if windows else len(part.rows)
        self._rows = None if len(part.rows) == len(part.frame) else torch.from_numpy(part.rows)
        self._has_windows = bool(windows)
        self._varies = bool(self.steps or windows or part.frame.redraw)

    def __len__(self) -> int:
        return self._length

    def to(self, device: torch.device | str) -> Split:
        moved = copy.copy(self)
        moved._device = torch.device(device)
        moved.feeds = {name: feed.to(moved._device) for name, feed in self.feeds.items()}
        return moved

    def batch(self, indices: Tensor, augment_seed: int | None = None) -> Batch:
        """The samples at these indices, by the names of the inputs and the targets. A seed means training."""
        if self._partners or (self._varies and augment_seed is not None):
            taken = self.unfinished(indices, augment_seed)
            return {name: self._finish(name, value) for name, value in taken.items()}
        rows = self._frame_rows(indices)
        return {name: feed.finish(feed.take(rows)) for name, feed in self.feeds.items()}

    def unfinished(self, indices: Tensor, augment_seed: int | None) -> Batch:
        """As `batch`, but with pictures as [N, C, H, W] and not yet normalized."""
        indices, is_training = indices.cpu(), augment_seed is not None
        draws = Draws.of(indices.numpy(), augment_seed or 0)
        return (
            self._augmented(indices, draws, len(self.steps))
            if is_training
            else self._take(indices, draws, False)
        )

    def _finish(self, name: str, value: Tensor) -> Tensor:
        feed = self.feeds[name]
        is_blended_class = value.is_floating_point() and self._job.needs[name].kind == "class"
        return value if is_blended_class else feed.finish(value)

    def _frame_rows(self, indices: Tensor) -> Tensor:
        indices = indices if indices.is_cpu else indices.cpu()
        return indices if self._rows is None else self._rows.index_select(0, indices)

    def _take(self, indices: Tensor, draws: Draws, is_training: bool) -> Batch:
        groups = [([name for name in self.feeds if name not in self._partners], indices, draws)]
        for name, partners in self._partners.items():
            own = draws.about(name)
            groups.append(([name], torch.from_numpy(partners.draw(indices.numpy(), own)), own))
        taken: Batch = {}
        for names, chosen, own in groups:
            rows, feeds = self._frame_rows(chosen), self.feeds
            if is_training and (redraw := self.part.frame.redraw):
                fresh = self._encode(redraw(rows.numpy(), own.about("dataset").below(2**32)))
                rows, feeds = torch.arange(len(rows)), {name: fresh[name].to(self._device) for name in names}
            taken |= {name: feeds[name].take(rows, own if is_training else None) for name in names}
        return taken

    def _augmented(self, indices: Tensor, draws: Draws, count: int) -> Batch:
        """After the first `count` steps."""
        batch = self._take(indices, draws, True)
        for position, step in enumerate(self.steps[:count]):
            own = draws.about(f"step {position}")
            if step.mixes:
                # The other sample comes from the whole part, so that the batch has no say in it.
                others = torch.from_numpy(own.about("other").below(len(self)))
                other = self._augmented(others, own.about("its steps"), position)
                batch = mix(step, self._blendable(batch), self._blendable(other), self._images, own)
            else:
                self._transform(batch, step, own)
        return batch

    @property
    def _images(self) -> list[str]:
        return [name for name, feed in self.feeds.items() if isinstance(feed, ImageFeed)]

    def _transform(self, batch: Batch, step: Augmentation, draws: Draws) -> None:
        height, width = batch[self._images[0]].shape[2:]
        for name, feed in self.feeds.items():
            if isinstance(feed, PictureFeed):
                own = draws.about(name) if name in self._partners else draws
                is_mask = isinstance(feed, MaskFeed)
                canvas = Canvas(own, height, width, is_mask, is_mask or not self._job.needs[name].is_input)
                batch[name] = transform(step, batch[name], canvas)

    def _blendable(self, batch: Batch) -> Batch:
        def floats(name: str, value: Tensor) -> Tensor:
            need = self._job.needs[name]
            if need.kind != "class" or value.is_floating_point():
                return unit(value)
            # An ignored label becomes a row of zeros, which adds nothing to the loss.
            ids, classes = value.reshape(-1, 1), torch.arange(need.limit or 0, device=value.device)
            return ((ids == classes) & (ids != (-1 if need.ignored is None else need.ignored))).float()

        return {name: floats(name, value) for name, value in batch.items()}

    def name(self, index: int) -> str:
        """The sample's file, or its place in one."""
        if self._has_windows:
            return f"{self.part.frame.title}, window {index + 1}"
        return self.part.frame.where(int(self.part.rows[index]))

    def picture(self, index: int) -> bytes | None:
        """The sample's first image as a small PNG file."""
        if not self._images:
            return None
        from PIL import Image

        image = Image.fromarray(
            viewable(self.feeds[self._images[0]].take(self._frame_rows(torch.tensor([index]))))[0]
        )
        image.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
        with io.BytesIO() as file:
            image.save(file, "PNG")
            return file.getvalue()

    def text(self, index: int) -> str | None:
        """The sample's inputs as the model gets them, in the user's words and units."""
        batch, coders = self.batch(torch.tensor([index])), self.coders
        shown = [
            coders[name].show(value[0].cpu())
            for name, value in batch.items()
            if self._job.needs[name].is_input
        ]
        return " | ".join(str(text) for text in shown if text is not None) or None


def viewable(images: Tensor) -> np.typing.NDArray[np.uint8]:
    """[N, H, W, 3] of bytes. Floats beyond 0..1 are spread over the range."""
    images = images.cpu()
    if images.is_floating_point() and (images.min() < -0.01 or images.max() > 1.01):
        images = (images - images.min()) / (images.max() - images.min()).clamp(min=1e-12)
    images = images if images.shape[1] <= 4 else images[:, :3]
    return as_bytes(Fitting((3, images.shape[2], images.shape[3]))(images)).permute(0, 2, 3, 1).numpy()
