"""The arguments and the output that the commands share."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from nnspec.cli.completion import data_names, spec_names
from nnspec.diagnostics import Diagnostic
from nnspec.spec import Spec, load
from nnspec.spec.overrides import parse_assignment


def spec_argument(metavar: str, help: str = "A .toml or .json file, a bundled name or a run folder.") -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=spec_names)


def data_option(help: str = "A data set's name, a folder or a file.") -> Any:
    return typer.Option(help=help, autocompletion=data_names)


SpecArgument = Annotated[str, spec_argument("SPEC")]
DataOption = Annotated[str | None, data_option()]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a param, or any key by its path.")
]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file with your own layers or losses."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def assignments(texts: list[str] | None) -> dict[str, Any]:
    try:
        return dict(map(parse_assignment, texts or ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--set") from None


def load_plugins(paths: list[Path] | None) -> None:
    for path in paths or ():
        from nnspec.builder.plugins import load_plugin

        load_plugin(path)


def open_spec(spec: str, set: list[str] | None, plugins: list[Path] | None) -> Spec:
    values = assignments(set)
    load_plugins(plugins)
    return load(spec, values)


def print_json(data: Any) -> None:
    print(json.dumps(data))


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        styled = typer.style(r"\g<0>", fg="red" if diagnostic.severity == "error" else "yellow", bold=True)
        marked = re.sub(r"(?m)\A\w+\[[\w-]+\]|(?<=[| ] )\^+$", styled, str(diagnostic))
        typer.echo(marked + "\n", err=True)
