"""The diagram that users hold: it shows itself, and saves in any format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from nnspec.diagnostics import Diagnostic, NnspecError, SpecError
from nnspec.diagram.figure import Figure, Options
from nnspec.diagram.pages import interactive_page
from nnspec.diagram.svg import to_svg
from nnspec.diagram.text_formats import to_dot, to_mermaid
from nnspec.graph import Graph
from nnspec.spec import Spec
from nnspec.validator import validate

FORMATS = ("svg", "png", "pdf", "dot", "mmd", "html")


class DiagramError(NnspecError, ValueError):
    """A diagram that cannot be drawn or saved as it was asked for."""


class Diagram:
    def __init__(
        self, graph: Graph, diagnostics: Sequence[Diagnostic] = (), options: Options | None = None
    ) -> None:
        self.diagnostics = tuple(diagnostics)
        self.figure = Figure(graph, diagnostics, options or Options())

    @classmethod
    def of(cls, spec: Spec, options: Options | None = None) -> Diagram:
        """Raises SpecError only where nothing at all of the spec is understood."""
        report = validate(spec)
        if report.graph is None:
            raise SpecError(report.diagnostics)
        return cls(report.graph, report.diagnostics, options)

    @property
    def ok(self) -> bool:
        """False for a faulty spec, which is drawn as far as it is understood."""
        return not self.figure.errors

    def svg(self) -> str:
        return to_svg(self.figure.page)

    def dot(self) -> str:
        return to_dot(self.figure)

    def mermaid(self) -> str:
        return to_mermaid(self.figure)

    def html(self) -> str:
        return interactive_page(self.figure)

    def render(self, format: str) -> bytes:
        if format not in FORMATS:
            raise DiagramError(f"cannot draw a diagram as {format!r}: choose from {', '.join(FORMATS)}")
        if format in ("png", "pdf"):
            from nnspec.diagram.printing import paint

            return paint(self.figure.page, format)
        return {"svg": self.svg, "dot": self.dot, "mmd": self.mermaid, "html": self.html}[format]().encode()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes it in the format that the file's ending names."""
        path = Path(path).expanduser()
        return write(path, self.render(path.suffix[1:].lower()))

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Diagram of {self.figure.graph.name}: {self.figure.cost}>"


def write(path: Path, content: bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise DiagramError(f"cannot write {path}: {error.strerror or error}") from error
    return path
