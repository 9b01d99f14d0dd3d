"""The base of a class that is a plain chain of layers."""

from collections import OrderedDict

from torch import nn


class SliceableSequential(nn.Sequential):
    """nn.Sequential makes a slice by calling its own class, whose arguments differ in a subclass."""

    def __getitem__(self, index: int | slice) -> nn.Module:  # type: ignore[override]
        if isinstance(index, slice):
            return nn.Sequential(OrderedDict(self._modules))[index]
        return super().__getitem__(index)
