"""Takes the validation and test parts out of the training part."""

from __future__ import annotations

import numpy as np

from nnspec.data.draws import Draws
from nnspec.data.fields.text import corpus_blocks, corpus_of
from nnspec.data.frame import Columns, Corpus, Part
from nnspec.data.storage import Array


def split_off(
    part: Part, share: float, classes: Array | None, seed: int, name: str
) -> tuple[Part, Part | None]:
    """What remains, and the share that is held out: none where the part is too small to spare any."""
    if corpus := corpus_of(part.frame):
        return _split_text(part.frame.title, corpus, share)
    count = len(part.rows)
    groups = (
        np.zeros(count, np.int64)
        if classes is None
        else np.unique(classes[part.rows], return_inverse=True)[1]
    )
    luck = Draws.of(np.arange(count), seed).about(name).uniform(1)[0]
    sizes = np.bincount(groups)
    by_group = np.lexsort((luck, groups))
    rank = np.empty(count, np.int64)
    rank[by_group] = np.arange(count) - (np.cumsum(sizes) - sizes)[groups[by_group]]
    # Taking the samples in the order of how far into their class they are gives each class its share.
    order = np.lexsort((luck, (rank + 0.5) / sizes[groups]))
    spare = order[(rank < sizes[groups] - 1)[order]]
    held = np.zeros(count, bool)
    held[spare[: max(1, round(count * share))]] = True
    return Part(part.frame, part.rows[~held]), Part(part.frame, part.rows[held]) if held.any() else None


def _split_text(title: str, corpus: Corpus, share: float) -> tuple[Part, Part | None]:
    """The end of the text, since windows that were drawn at random would overlap those of training."""
    length = sum(map(len, corpus_blocks(corpus)))
    cut = corpus.start + length - round(length * share)

    def part(start: int, stop: int) -> Part:
        return Part.whole(Columns(title, {"text": Corpus(corpus.paths, start, stop)}))

    stop = corpus.start + length
    return part(corpus.start, cut), part(cut, stop) if stop - cut > 1 else None
