"""Checking and summing up specs. Nothing here imports torch."""

from __future__ import annotations

import codecs
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnspec.analysis.summary import Summary
from nnspec.diagnostics import Diagnostic, NnspecError, SpecError
from nnspec.spec import SpecLike, bundled, load
from nnspec.spec.reading import parse, read_source
from nnspec.validator import Report, resolve, validate

_FIX_ROUNDS = 20


def check(spec: SpecLike, set: Mapping[str, Any] | None = None) -> Report:
    """Every fault of a spec, as `.ok` and `.diagnostics`. It never raises for a faulty spec."""
    try:
        return validate(load(spec, set))
    except SpecError as error:
        return Report(error.diagnostics)


def summary(spec: SpecLike, set: Mapping[str, Any] | None = None) -> Summary:
    """Shapes, parameters, multiply-accumulates and training memory."""
    return Summary(resolve(load(spec, set)))


def fix(path: str | os.PathLike[str], set: Mapping[str, Any] | None = None) -> list[Diagnostic]:
    """Applies the certain fixes to a spec's file, and gives the diagnostics that they mend."""
    from nnspec.spec.fixing import apply_fixes

    file = load(path, set).path
    if file is None or file in bundled().values() or not Path(path).is_file():
        return []
    mended: list[Diagnostic] = []
    for _ in range(_FIX_ROUNDS):
        source = read_source(file)
        text, applied = apply_fixes(source, check(file, set).diagnostics)
        if not applied:
            break
        try:
            parse(source._replace(text=text))
        except SpecError:
            # Two misspellings of one key cannot both be meant as that key.
            break
        _replace_text(file, text)
        mended += applied
    return mended


def _replace_text(path: Path, text: str) -> None:
    """In one step, so that a full disk cannot cost the user their spec."""
    from nnspec.drafts import drafting

    target = path.resolve()
    if not os.access(target, os.W_OK):
        raise NnspecError(f"cannot write {path}: it is read-only")
    mark = codecs.BOM_UTF8 if target.read_bytes().startswith(codecs.BOM_UTF8) else b""
    try:
        with drafting(target) as draft:
            draft.write_bytes(mark + text.encode())
    except OSError as error:
        raise NnspecError(f"cannot write {path}: {error.strerror}") from None
