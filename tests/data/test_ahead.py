"""Batches that are made several at a time."""

import pytest
import torch

from nnspec.data import Ahead
from tests.data.support import dense, noise, opened


@pytest.mark.parametrize("augment", [[], [{"type": "RandomCrop", "padding": 2}, "MixUp"]])
@pytest.mark.parametrize("first", [0, 70])
def test_they_are_those_made_one_by_one(augment, first):
    split = opened(dense([3, 8, 8], augment=augment), (noise(333, 8, 8, 3), torch.arange(333) % 3)).train
    ahead = Ahead(split, 4)
    spans = [slice(start, min(start + 4, len(split))) for start in range(0, len(split), 4)]
    for epoch, some in enumerate([spans[first:], spans[:3], spans[3:5] * 2]):
        order = torch.randperm(len(split), generator=torch.Generator().manual_seed(epoch))
        for span in some:
            batch, expected = ahead.batch(order, span, epoch), split.batch(order[span], epoch)
            torch.testing.assert_close(batch, expected, rtol=0, atol=0, check_stride=True)
