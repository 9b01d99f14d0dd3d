"""Fits batches of pictures to a size and a number of channels."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnspec.data.storage import Array

CONVERTIBLE = (1, 2, 3, 4)
"""Numbers of channels that mean grey or colour, without and with transparency."""
COLOURED = 2**24
"""Added to the 24 bits of a mask's colour, to tell it from a grey level or a palette's index."""

_LUMA = (0.299, 0.587, 0.114)


class Fitting(NamedTuple):
    size: tuple[int, int, int]
    """Channels, height and width."""
    how: Literal["stretch", "crop", "pad"] = "stretch"
    is_mask: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        """From [N, C, H, W] of bytes, or of floats where 1 is white."""
        channels, height, width = self.size
        if images.shape[1] > channels or images.shape[1] == 2 != channels:
            images = _with_channels(images, channels)
        if images.shape[2:] != (height, width):
            images = self._resized(images, height, width)
        return images if images.shape[1] == channels else _with_channels(images, channels)

    def _resized(self, images: Tensor, height: int, width: int) -> Tensor:
        if self.how == "stretch":
            return self._scaled(images, height, width)
        zoom = (max if self.how == "crop" else min)(height / images.shape[2], width / images.shape[3])
        scaled = self._scaled(images, *(max(1, round(side * zoom)) for side in images.shape[2:]))
        spare_y, spare_x = height - scaled.shape[2], width - scaled.shape[3]
        return F.pad(scaled, (spare_x // 2, spare_x - spare_x // 2, spare_y // 2, spare_y - spare_y // 2))

    def _scaled(self, images: Tensor, *size: int) -> Tensor:
        if self.is_mask:
            for dim, side in zip((2, 3), size, strict=True):
                nearest = (torch.arange(side, device=images.device) * 2 + 1) * images.shape[dim] // (2 * side)
                images = images.index_select(dim, nearest)
            return images
        if images.device.type != "cpu":
            images = unit(images)
        count, channels = images.shape[:2]
        # The kernel for bytes always works on four channels, so four grey images cost as much as one.
        if images.dtype is torch.uint8 and channels == 1 and count % 4 == 0:
            images = images.reshape(-1, 4, *images.shape[2:])
        return F.interpolate(images, size, mode="bilinear", antialias=True).reshape(count, channels, *size)


def unit(images: Tensor) -> Tensor:
    """As floats where 1 is white."""
    return images.float().div_(255) if images.dtype is torch.uint8 else images


def as_bytes(images: Tensor) -> Tensor:
    return images if images.dtype is torch.uint8 else images.mul(255).round_().clamp_(0, 255).to(torch.uint8)


def grey(images: Tensor) -> Tensor:
    """Of floats with three channels, or with one."""
    if images.shape[1] == 1:
        return images
    return images[:, :1] * _LUMA[0] + images[:, 1:2] * _LUMA[1] + images[:, 2:3] * _LUMA[2]


def _with_channels(images: Tensor, channels: int) -> Tensor:
    if images.shape[1] == 1 and channels == 3:
        return images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
    values = unit(images)
    has_alpha = values.shape[1] in (2, 4)
    colour, alpha = (
        (values[:, :-1], values[:, -1:]) if has_alpha else (values, torch.ones_like(values[:, :1]))
    )
    colour = grey(colour) if channels < 3 else colour.expand(-1, 3, -1, -1)
    # What is transparent looks white, as it does on a page.
    values = torch.cat([colour, alpha], 1) if channels in (2, 4) else colour * alpha + (1 - alpha)
    return as_bytes(values) if images.dtype is torch.uint8 else values


def colour_codes(colours: Array) -> Array:
    """One number for each RGB pixel of a mask."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    codes: Array = np.where((red == green) & (green == blue), red, COLOURED | red << 16 | green << 8 | blue)
    return codes
