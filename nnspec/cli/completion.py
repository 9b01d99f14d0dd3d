"""What the shell offers for a spec or for data: the names that nnspec knows, beside files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from nnspec.spec import bundled


def spec_names(incomplete: str) -> list[str]:
    return _beside_files(bundled(), incomplete)


def data_names(incomplete: str) -> list[str]:
    from nnspec.catalog.datasets import DATASETS

    return _beside_files(DATASETS, incomplete)


def _beside_files(names: Iterable[str], incomplete: str) -> list[str]:
    """A shell completes paths itself only where it is offered nothing."""
    matches = [name for name in names if name.startswith(incomplete)]
    files = Path().glob(f"{incomplete}*") if matches else ()
    # zsh evaluates what it is offered, so a file's name must hold nothing that it would act on.
    return [*matches, *sorted(file.name for file in files if re.fullmatch(r"\w[\w.-]*", file.name))]
