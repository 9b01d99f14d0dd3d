"""The spec itself in one file, with `extends`, `include` and `--set` worked in."""

from __future__ import annotations

from pathlib import Path

from nnspec.convert.exporting.subject import Subject
from nnspec.validator.paths import relocated


def write(subject: Subject, file: Path) -> None:
    spec = relocated(subject.spec, subject.graph, subject.destination)
    spec = spec.with_values(_learned_normalization(subject))
    file.write_text(spec.to_json() if file.suffix.lower() == ".json" else spec.to_toml(), encoding="utf-8")


def _learned_normalization(subject: Subject) -> dict[str, object]:
    """A spec has a place for the statistics of one image input, and none for the rest."""
    settings = subject.graph.recipe.data
    if subject.run is None or (settings and settings.normalize is not None):
        return {}
    fields = subject.run.learned()["fields"]
    match [state for name, state in fields.items() if name in subject.graph.inputs]:
        case [{"type": "image", "mean": mean, "std": std}]:
            return {"data.normalize": {"mean": mean, "std": std}}
    return {}
