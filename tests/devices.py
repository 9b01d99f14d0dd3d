"""Tests that take a device also run on a GPU, where there is one."""

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize(
    "device",
    [torch.device("cpu"), *[torch.device("cuda", 0)] * torch.cuda.is_available()],
    ids=lambda d: d.type,
)
