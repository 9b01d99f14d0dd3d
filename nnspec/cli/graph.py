"""The command graph."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from nnspec.api.diagrams import drawing_options
from nnspec.cli.options import (
    JsonOption,
    PluginOption,
    SetOption,
    assignments,
    load_plugins,
    print_json,
    show_diagnostics,
    spec_argument,
)
from nnspec.diagnostics import Diagnostic, SpecError, printable
from nnspec.diagram import FORMATS, Diagram, DiagramError, Options
from nnspec.diagram.diagram import write
from nnspec.diagram.pages import Listing, index_page, is_index_page
from nnspec.spec import bundled, load

_FOLDER = Path("diagrams")
_INDEX = "index.html"
_POLL_SECONDS = 0.2


class Drawn(NamedTuple):
    source: str
    files: Sequence[Path]
    diagnostics: Sequence[Diagnostic]
    diagram: Diagram | None = None
    read: Sequence[str | Path] = ()
    """The files that the spec was made from."""

    @property
    def ok(self) -> bool:
        return self.diagram is not None and self.diagram.ok


def graph(
    specs: Annotated[
        list[str] | None,
        spec_argument("SPEC", "Without any: all in ./specs, else the bundled ones."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "--output", "-o", help=f"A file (.{', .'.join(FORMATS)}) or a folder; else diagrams/."
        ),
    ] = None,
    format: Annotated[
        list[str] | None, typer.Option("--format", "-f", help="What to write into a folder; may be repeated.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(min=0, help="How many levels to show; 1 closes all blocks.")
    ] = None,
    direction: Annotated[str | None, typer.Option(help="down, right or up.")] = None,
    theme: Annotated[str, typer.Option(help="light or dark.")] = "light",
    style: Annotated[str, typer.Option(help="blocks, or volumes for feature maps to scale.")] = "blocks",
    watch: Annotated[bool, typer.Option("--watch", help="Draw again whenever a spec is saved.")] = False,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw specs as diagrams.

    Example: nnspec graph resnet50 -o resnet50.pdf
    """
    try:
        options = drawing_options(depth, direction, theme, style)
    except DiagramError as error:
        raise typer.BadParameter(str(error)) from error
    out, formats = out or _FOLDER, [name.lower().lstrip(".") for name in format or ()]
    is_file = bool(out.suffix) and not out.is_dir()
    is_single = len(specs or ()) == 1
    named = [*formats, out.suffix[1:].lower()] if is_file else formats
    if unknown := [name for name in named if name not in FORMATS]:
        raise typer.BadParameter(f"cannot draw as {unknown[0]!r}: choose from {', '.join(FORMATS)}")
    if is_file and (formats or not is_single):
        raise typer.BadParameter("a file holds one diagram: name one spec and no --format, or give a folder")
    formats = formats or (["svg"] if is_single else ["html", "svg"])
    if not is_single and (out / _INDEX).exists() and not is_index_page((out / _INDEX).read_bytes()):
        raise DiagramError(f"{out / _INDEX} is not an index of diagrams; choose another folder with -o")
    load_plugins(plugin)
    values = assignments(set)
    while True:
        sources = specs or _all_specs()
        started = time.time_ns()
        drawn = [
            _draw(source, [out] if is_file else [out / f"{stem}.{name}" for name in formats], options, values)
            for source, stem in zip(sources, _stems(sources), strict=True)
        ]
        index = None if is_single else _write_index(drawn, out, options)
        _report(drawn, index, as_json)
        if not watch:
            raise typer.Exit(0 if all(each.ok for each in drawn) else 1)
        typer.echo("Watching for changes; Ctrl-C stops.", err=True)
        _await_change({*(specs or ["specs"]), *(name for each in drawn for name in each.read)}, started)


def _all_specs() -> list[str]:
    files = sorted(path for path in Path("specs").glob("[!.]*") if path.suffix.lower() in (".toml", ".json"))
    return [str(path) for path in files if not _is_library(path)] or list(bundled())


def _is_library(path: Path) -> bool:
    """A file that only holds blocks for others to include is not a model."""
    try:
        tree = load(path).tree
    except SpecError:
        return False
    return "blocks" in tree and not tree.keys() & {"input", "inputs", "layers"}


def _stems(sources: Iterable[str]) -> list[str]:
    """File names come from the specs' own, never from what they hold, and no two are alike."""
    stems: dict[str, str] = {"index": "index"}
    for source in sources:
        path = Path(source).resolve()
        stem = (path.name if path.is_dir() else path.stem) or "model"
        numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        free = next(name for name in numbered if name.lower() not in stems)
        stems[free.lower()] = free
    return list(stems.values())[1:]


def _draw(source: str, files: Sequence[Path], options: Options, values: Mapping[str, Any]) -> Drawn:
    try:
        spec = load(source, set=values)
        diagram = Diagram.of(spec, options)
    except SpecError as error:
        return Drawn(source, (), error.diagnostics, None, [d.file for d in error.diagnostics])
    return Drawn(source, [diagram.save(file) for file in files], diagram.diagnostics, diagram, spec.files)


def _write_index(drawn: Sequence[Drawn], folder: Path, options: Options) -> Path:
    listings = [
        Listing(
            each.files[0].stem, each.diagram.figure.cost, each.diagram.svg(), [f.name for f in each.files]
        )
        if each.diagram
        else Listing(Path(each.source).name, "cannot be read")
        for each in drawn
    ]
    return write(folder / _INDEX, index_page(listings, options.theme).encode())


def _report(drawn: Sequence[Drawn], index: Path | None, as_json: bool) -> None:
    files = [str(file) for each in drawn for file in each.files] + ([str(index)] if index else [])
    diagnostics = [diagnostic for each in drawn for diagnostic in each.diagnostics]
    if as_json:
        diagrams = [
            {"spec": each.source, "ok": each.ok, "files": list(map(str, each.files))} for each in drawn
        ]
        ok, faults = all(each.ok for each in drawn), [diagnostic.to_json() for diagnostic in diagnostics]
        print_json({"ok": ok, "files": files, "diagrams": diagrams, "diagnostics": faults})
        return
    show_diagnostics(diagnostics)
    for file in files:
        typer.echo(printable(file))


def _await_change(names: Iterable[str | Path], since: int) -> None:
    """Also returns for a file that was saved while it was being drawn."""

    def stamps() -> dict[str | Path, int]:
        found = {}
        for name in names:
            try:
                found[name] = Path(name).stat().st_mtime_ns
            except OSError:
                continue
        return found

    before = stamps()
    if not any(since < stamp <= time.time_ns() for stamp in before.values()):
        while stamps() == before:
            time.sleep(_POLL_SECONDS)
    # An editor may empty a file before it fills it.
    time.sleep(_POLL_SECONDS / 2)
