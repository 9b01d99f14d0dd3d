"""Imports torchvision's classification models, and prints how each family fares.

Usage: python benchmarks/import_coverage.py [--size 64] [PREFIX ...]
"""

import argparse
import re
import warnings
from itertools import groupby

import torch
import torchvision

from nnspec import SpecError
from nnspec.convert.importing import import_module

FIXED_SIZES = {"inception": 299, "maxvit": 224}
"""The families that take no smaller image."""
NEED_VALUES = ("swin", "maxvit", "regnet")
"""Their constructors compute with tensors. The others are made without weights: the check draws its own."""


def family(name):
    return re.match(r"wide_resnet|[a-z]+(_v\d)?", name)[0]


def measure(name, size):
    """The lines of the spec and its difference from the original, or None where it is refused."""
    options = {}
    if name.startswith("vit"):
        size -= size % int(name.rpartition("_")[2])  # The name ends in the side of a patch.
        options = {"image_size": size}
    with (
        torch.device("cpu" if name.startswith(NEED_VALUES) else "meta"),
        warnings.catch_warnings(action="ignore"),
    ):
        module = torchvision.models.get_model(name, **options)
    try:
        imported = import_module(module, [3, size, size])
    except SpecError as error:
        print(f"{name}: {error}", flush=True)
        return None
    return len(imported.spec.to_toml().splitlines()), imported.difference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--size", type=int, default=64, help="the side of the image, where a model allows it")
    options = parser.parse_args()
    names = torchvision.models.list_models(torchvision.models)
    print("| family | image | imported | lines | largest difference |\n| --- | --- | --- | --- | --- |")
    for title, group in groupby(
        sorted((n for n in names if n.startswith(tuple(options.prefixes))), key=family), family
    ):
        size = FIXED_SIZES.get(title.partition("_")[0], options.size)
        results = [measure(name, size) for name in group]
        lines, differences = zip(*[each for each in results if each] or [(0, 0)], strict=True)
        span = " to ".join(map(str, sorted({min(lines), max(lines)})))
        count = f"{sum(map(bool, results))} of {len(results)}"
        print(f"| `{title}` | {size} | {count} | {span} | {max(differences):.0g} |", flush=True)


if __name__ == "__main__":
    main()
