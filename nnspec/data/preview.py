"""What `nnspec data` shows: counts, class balance, and samples as training gets them."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from nnspec.catalog.data import NEXT
from nnspec.data.draws import Draws
from nnspec.data.feeds import ImageFeed, MaskFeed
from nnspec.data.fields import Classes, Coder
from nnspec.data.fields.classes import positions
from nnspec.data.opening import Data
from nnspec.data.split import Split, viewable
from nnspec.diagnostics import DataError, printable

_SIDE = 112
_GAP = 8
_LINE = 18
_EXAMPLES = 8
_SHEET_WIDTH = 1024
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_MASK_COLOURS = np.array(
    [
        (230, 159, 0),
        (86, 180, 233),
        (0, 158, 115),
        (240, 228, 66),
        (0, 114, 178),
        (213, 94, 0),
        (204, 121, 167),
    ],
    np.uint8,
)


class Preview:
    def __init__(self, data: Data, seed: int, count: int) -> None:
        self._data, self._split, self._seed = data, data.train, seed
        self._coders = data.train.coders
        luck = Draws.of(np.arange(len(data.train)), seed).about("preview").uniform(1)[0]
        self._indices = torch.from_numpy(np.argsort(luck)[:count])
        self._batch = data.train.batch(self._indices, seed)

    def facts(self) -> dict[str, Any]:
        labelled = next((coder for coder in self._coders.values() if coder.classes), None)
        return {
            "source": self._data.source,
            "samples": self._data.sizes,
            "fields": {name: self._field(name, value) for name, value in self._batch.items()},
            "classes": labelled.classes if labelled else None,
            "class_counts": {
                name: _class_counts(labelled, split)
                for name, split in self._data.splits.items()
                if isinstance(labelled, Classes)
            },
            "augment": [step.type for step in self._split.steps],
            "examples": [self._example(row) for row in range(min(len(self._indices), _EXAMPLES))],
            "notes": self._data.notes,
        }

    def _coder(self, name: str) -> Coder:
        return self._coders.get(name) or self._coders[name.removesuffix(NEXT)]

    def _field(self, name: str, value: Tensor) -> dict[str, Any]:
        state = self._coder(name).state
        facts = {
            "type": state["type"],
            "shape": ["N", *value.shape[1:]],
            "dtype": str(value.dtype).removeprefix("torch."),
            "columns": state["columns"],
        }
        facts |= {key: state[key] for key in ("mean", "std", "classes") if key in state}
        return facts | ({"tokens": len(state["tokens"])} if "tokens" in state else {})

    def _example(self, row: int) -> dict[str, Any]:
        shown = {name: self._coder(name).show(value[row]) for name, value in self._batch.items()}
        values = {
            name: value for name, value in shown.items() if value is not None and not self._is_picture(name)
        }
        return {"sample": self._split.name(int(self._indices[row])), "values": values}

    def _is_picture(self, name: str) -> bool:
        return isinstance(self._split.feeds[name], ImageFeed | MaskFeed)

    def grid(self) -> Image.Image:
        taken = self._split.unfinished(self._indices, self._seed)
        pictures = [
            _painted(value) if isinstance(self._split.feeds[name], MaskFeed) else viewable(value)
            for name, value in taken.items()
            if self._is_picture(name)
        ]
        captions = [
            " | ".join(map(str, self._example(row)["values"].values())) for row in range(len(self._indices))
        ]
        return _sheet(
            [[Image.fromarray(own[row]) for own in pictures] for row in range(len(captions))], captions
        )

    def save(self, path: Path) -> None:
        if Image.registered_extensions().get(path.suffix.lower()) not in ("PNG", "JPEG", "WEBP", "PDF"):
            raise DataError(f"{path}: the grid is a picture, so name a .png, .jpg, .webp or .pdf file")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.grid().save(path)
        except OSError as error:
            raise DataError(f"cannot write {path}: {error.strerror or error}") from error


def _class_counts(coder: Classes, split: Split) -> dict[str, int]:
    labels, names = coder.labels(split.part.frame), coder.state["classes"]
    counts = dict.fromkeys(names, 0)
    for label, count in zip(labels.names, np.bincount(labels.codes[split.part.rows]).tolist(), strict=False):
        for position in positions(coder.tags(label), names):
            counts[names[position]] += count * int(position >= 0)
    return counts


def _painted(masks: Tensor) -> Any:
    ids = masks[:, 0].numpy()
    return np.where(ids[..., None] > 0, _MASK_COLOURS[(ids - 1) % len(_MASK_COLOURS)], 0).astype(np.uint8)


def _sheet(samples: list[list[Image.Image]], captions: list[str]) -> Image.Image:
    """A sample's pictures stand side by side above its caption. Without pictures, a sample is a line."""
    sizes = [_shown_size(picture) for picture in samples[0]]
    width = sum(size[0] for size in sizes) or _SHEET_WIDTH
    height = max((size[1] for size in sizes), default=0) + _LINE * any(captions)
    across = min(len(samples), _EXAMPLES, max(1, _SHEET_WIDTH // width))
    down = math.ceil(len(samples) / across)
    sheet = Image.new("RGB", (_GAP + across * (width + _GAP), _GAP + down * (height + _GAP)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for index, (pictures, caption) in enumerate(zip(samples, captions, strict=True)):
        left, top = _GAP + index % across * (width + _GAP), _GAP + index // across * (height + _GAP)
        text = printable(caption)[:200]
        while text != "..." and draw.textlength(text, font) > width:
            text = f"{text.removesuffix('...')[:-1]}..."
        draw.text((left, top + height - _LINE + 2), text, "black", font)
        for picture, size in zip(pictures, sizes, strict=True):
            method = Image.Resampling.NEAREST if size[0] >= picture.width else Image.Resampling.BILINEAR
            sheet.paste(picture.resize(size, method), (left, top))
            left += size[0]
    return sheet


def _shown_size(picture: Image.Image) -> tuple[int, int]:
    """Small pictures are enlarged by a whole factor, so that each pixel shows as it is."""
    zoom = _SIDE / math.sqrt(picture.width * picture.height)
    zoom = round(zoom) if zoom >= 1 else min(1, 2 * zoom)
    return max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
