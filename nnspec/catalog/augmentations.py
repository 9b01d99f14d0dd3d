"""Augmentations, under the names and arguments of torchvision's transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, TypeAlias

from annotated_types import Interval, Len
from pydantic import AfterValidator

from nnspec.catalog.arguments import (
    NonNegative,
    NonNegativeFloat,
    Positive,
    PositiveFloat,
    Positives,
    Probability,
)
from nnspec.catalog.data import Listed
from nnspec.catalog.registry import Catalog
from nnspec.graph import Entry


def _ascending(pair: Sequence[float]) -> Sequence[float]:
    if pair[0] > pair[1]:
        raise ValueError("the lower bound first")
    return pair


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("an odd size")
    return size


Range: TypeAlias = Annotated[Listed[float], Len(2, 2), AfterValidator(_ascending)]
NonNegativeRange: TypeAlias = Annotated[Listed[NonNegativeFloat], Len(2, 2), AfterValidator(_ascending)]
PositiveRange: TypeAlias = Annotated[Listed[PositiveFloat], Len(2, 2), AfterValidator(_ascending)]
Hue: TypeAlias = Annotated[float, Interval(ge=-0.5, le=0.5)]
Fill: TypeAlias = Annotated[float, Interval(ge=0, le=255)]
"""A brightness: a share of white up to 1, and a byte's value above that."""
Interpolation: TypeAlias = Literal["nearest", "bilinear"]


class Augmentation(Entry):
    moves: ClassVar[bool] = False
    """It moves pixels, so masks and target images must move too."""
    mixes: ClassVar[bool] = False
    """It blends two samples, and their targets."""
    needs_images: ClassVar[bool] = True

    @property
    def sees_colours(self) -> bool:
        """It takes the values for brightnesses of grey or of red, green and blue."""
        return not self.moves and not self.mixes


AUGMENTATIONS: Catalog[Augmentation] = Catalog(
    "augmentation",
    habits={
        "RandomFlip": "RandomHorizontalFlip",
        "HorizontalFlip": "RandomHorizontalFlip",
        "VerticalFlip": "RandomVerticalFlip",
        "Cutout": "RandomErasing",
        "RandomTranslation": "RandomAffine",
        "RandomZoom": "RandomAffine",
    },
)


@AUGMENTATIONS.add
class RandomCrop(Augmentation):
    """Pads the image, and cuts the input's size out of it at a random place."""

    moves = True

    size: Positives | None = None
    padding: (
        NonNegative | Annotated[Listed[NonNegative], Len(2, 2)] | Annotated[Listed[NonNegative], Len(4, 4)]
    )
    fill: Fill = 0
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"


@AUGMENTATIONS.add
class RandomResizedCrop(Augmentation):
    """Enlarges a part of the image, of random area and proportions, to the input's size."""

    moves = True

    size: Positives | None = None
    scale: PositiveRange = (0.08, 1.0)
    ratio: PositiveRange = (3 / 4, 4 / 3)
    interpolation: Interpolation = "bilinear"


@AUGMENTATIONS.add
class RandomHorizontalFlip(Augmentation):
    """Mirrors left and right."""

    moves = True

    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomVerticalFlip(Augmentation):
    """Mirrors top and bottom."""

    moves = True

    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomRotation(Augmentation):
    """Turns the image about its centre."""

    moves = True

    degrees: NonNegativeFloat | Range
    interpolation: Interpolation = "nearest"
    fill: Fill = 0


@AUGMENTATIONS.add
class RandomAffine(Augmentation):
    """Turns, shifts, scales and shears the image about its centre.

    scale: The range of the zoom.
    """

    moves = True

    degrees: NonNegativeFloat | Range = 0
    translate: Annotated[Listed[Probability], Len(2, 2)] | None = None
    scale: PositiveRange | None = None
    shear: NonNegativeFloat | Range | Annotated[Listed[float], Len(4, 4)] | None = None
    interpolation: Interpolation = "nearest"
    fill: Fill = 0


@AUGMENTATIONS.add
class RandomPerspective(Augmentation):
    """Pulls the four corners inwards by random amounts."""

    moves = True

    distortion_scale: Probability = 0.5
    p: Probability = 0.5
    interpolation: Interpolation = "bilinear"
    fill: Fill = 0


@AUGMENTATIONS.add
class ColorJitter(Augmentation):
    """Changes brightness, contrast, saturation and hue, in a random order."""

    brightness: NonNegativeFloat | NonNegativeRange | None = None
    contrast: NonNegativeFloat | NonNegativeRange | None = None
    saturation: NonNegativeFloat | NonNegativeRange | None = None
    hue: (
        Annotated[float, Interval(ge=0, le=0.5)]
        | Annotated[Listed[Hue], Len(2, 2), AfterValidator(_ascending)]
        | None
    ) = None


@AUGMENTATIONS.add
class RandomGrayscale(Augmentation):
    """Takes the colour away."""

    p: Probability = 0.1


@AUGMENTATIONS.add
class RandomInvert(Augmentation):
    """Makes a negative."""

    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomSolarize(Augmentation):
    """Inverts the values from a threshold up."""

    threshold: Fill
    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomAutocontrast(Augmentation):
    """Stretches each channel to the full range."""

    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomEqualize(Augmentation):
    """Evens out each channel's histogram."""

    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomPosterize(Augmentation):
    """Keeps only the highest bits of each value."""

    bits: Annotated[int, Interval(ge=0, le=8)]
    p: Probability = 0.5


@AUGMENTATIONS.add
class RandomAdjustSharpness(Augmentation):
    """Blurs (a factor below 1) or sharpens (above 1)."""

    sharpness_factor: NonNegativeFloat
    p: Probability = 0.5


@AUGMENTATIONS.add
class GaussianBlur(Augmentation):
    """Blurs by a random amount."""

    kernel_size: (
        Annotated[Positive, AfterValidator(_odd)]
        | Annotated[Listed[Annotated[Positive, AfterValidator(_odd)]], Len(2, 2)]
    )
    sigma: PositiveFloat | PositiveRange = (0.1, 2.0)


@AUGMENTATIONS.add
class GaussianNoise(Augmentation):
    """Adds noise to each value."""

    mean: float = 0.0
    sigma: NonNegativeFloat = 0.1
    clip: bool = True


@AUGMENTATIONS.add
class RandomErasing(Augmentation):
    """Paints over a random rectangle."""

    p: Probability = 0.5
    scale: NonNegativeRange = (0.02, 0.33)
    ratio: PositiveRange = (0.3, 3.3)
    value: Fill | Literal["random"] = 0

    @property
    def sees_colours(self) -> bool:
        return False


class Policy(Augmentation):
    """Picks among fourteen operations. The class says how far each goes at the highest magnitude."""

    moves = True
    most_shear: ClassVar[float]
    most_degrees: ClassVar[float]
    most_change: ClassVar[float]
    most_bits: ClassVar[int]
    most_pixels: ClassVar[int] = 0
    most_share: ClassVar[float] = 0.0
    """A shift's limit is a number of pixels, or a share of the side."""

    num_magnitude_bins: Annotated[int, Interval(ge=2)] = 31
    interpolation: Interpolation = "nearest"
    fill: Fill = 0

    @property
    def sees_colours(self) -> bool:
        return True

    @property
    def operations(self) -> int:
        return 1

    @property
    def level(self) -> int | None:
        """None for a random magnitude."""
        return None


@AUGMENTATIONS.add
class TrivialAugmentWide(Policy):
    """One random operation at a random magnitude (Müller and Hutter, 2021)."""

    most_shear, most_degrees, most_change, most_bits, most_pixels = 0.99, 135, 0.99, 6, 32


@AUGMENTATIONS.add
class RandAugment(Policy):
    """Several random operations at one magnitude (Cubuk et al., 2019)."""

    most_shear, most_degrees, most_change, most_bits, most_share = 0.3, 30, 0.9, 4, 150 / 331

    num_ops: Annotated[int, Interval(ge=0, le=100)] = 2
    magnitude: NonNegative = 9

    @property
    def operations(self) -> int:
        return self.num_ops

    @property
    def level(self) -> int:
        return self.magnitude


@AUGMENTATIONS.add
class MixUp(Augmentation):
    """Blends each sample and its target with another."""

    mixes = True
    needs_images = False

    alpha: PositiveFloat = 1.0


@AUGMENTATIONS.add
class CutMix(Augmentation):
    """Pastes in a rectangle of another image, and blends the targets by area."""

    mixes = True

    alpha: PositiveFloat = 1.0
