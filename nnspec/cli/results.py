"""Scores and predictions, as text and as files."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnspec.diagnostics import printable
from nnspec.drafts import drafting
from nnspec.runner.console import show_values

_WIDEST_SHOWN_CONFUSION = 30
_LONGEST_SHOWN_ANSWER = 200
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def show_scores(scores: Mapping[str, Any]) -> str:
    values = {name: value for name, value in scores.items() if isinstance(value, float | None)}
    parts = [f"{show_values(values)}  ({scores['samples']:,} samples)"]
    if classes := scores.get("per_class"):
        columns = ["accuracy", "precision", *(["iou"] if "iou" in values else [])]
        rows = [
            [
                row["class"],
                row["samples"],
                *("-" if row[key] is None else f"{row[key]:.4f}" for key in columns),
            ]
            for row in classes
        ]
        parts.append(_table([["class", "samples", *columns], *rows]))
        if len(classes) <= _WIDEST_SHOWN_CONFUSION:
            names = [row["class"] for row in classes]
            counts = [[name, *row] for name, row in zip(names, scores["confusion"], strict=True)]
            parts.append(_table([["true \\ predicted", *(name[:10] for name in names)], *counts]))
    return "\n\n".join(parts)


def show_prediction(row: Mapping[str, Any]) -> str:
    if "continuation" in row:
        return "\n".join(map(printable, f"{row['input']}: {row['continuation']}".split("\n")))
    answer = _as_text(row["prediction"])
    if len(answer) > _LONGEST_SHOWN_ANSWER:
        answer = f"{answer[:_LONGEST_SHOWN_ANSWER]}... (--json gives all of it)"
    chance = f"  ({row['probability']:.1%})" if "probability" in row else ""
    return printable(f"{row['input']}: {answer}{chance}")


def write_predictions(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    # A file's name need not be valid text.
    with (
        drafting(path.resolve()) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".json":
            json.dump(rows, file, ensure_ascii=False)
            return
        flat = [_cells(row) for row in rows]
        writer = csv.DictWriter(file, dict.fromkeys(key for row in flat for key in row))
        writer.writeheader()
        writer.writerows(flat)


def _cells(row: Mapping[str, Any]) -> dict[str, Any]:
    cells = {key: row[key] for key in ("input", "prediction", "probability", "continuation") if key in row}
    cells |= {f"prediction_{name}": answer["prediction"] for name, answer in row.get("outputs", {}).items()}
    return {
        key: cell if isinstance(cell, int | float) else _inert(_as_text(cell)) for key, cell in cells.items()
    }


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A label such as -1 is none."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
