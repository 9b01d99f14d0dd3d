"""Sources become named fields, and fields become batches."""

from nnspec.data.ahead import Ahead
from nnspec.data.answers import Writing
from nnspec.data.codec import Codec
from nnspec.data.opening import Data, open_data, open_scored
from nnspec.data.split import Split

__all__ = ["Ahead", "Codec", "Data", "Split", "Writing", "open_data", "open_scored"]
