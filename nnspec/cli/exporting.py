"""The export command."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Annotated

import typer

from nnspec.api import exporting as api
from nnspec.api.specs import check
from nnspec.cli.options import (
    JsonOption,
    PluginOption,
    SetOption,
    SpecArgument,
    assignments,
    load_plugins,
    print_json,
    show_diagnostics,
)
from nnspec.convert.exporting import FORMATS
from nnspec.runfolder.folder import RunFolder

_WITH_WEIGHTS = (".onnx", ".pt2", ".safetensors")


def _known_format(file: Path) -> Path:
    if file.suffix.lower() not in FORMATS:
        raise typer.BadParameter(f"its ending must be one of {' '.join(FORMATS)}")
    return file


def export(
    spec: SpecArgument,
    out: Annotated[
        Path,
        typer.Option(
            "--out", "--output", "-o", metavar="FILE", callback=_known_format, help=" ".join(FORMATS)
        ),
    ],
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**63 - 1, help="The seed of a spec's weights.")
    ] = None,
    last: Annotated[bool, typer.Option("--last", help="A run's last weights in place of its best.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that a person wrote or edited.")
    ] = False,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a spec or a run as PyTorch source, ONNX, a torch.export program, weights, JSON or TOML.

    Example: nnspec export resnet18 -o resnet18.py
    """
    values = assignments(set)
    load_plugins(plugin)
    with warnings.catch_warnings(record=True) as caught:
        files = [str(file) for file in api.export(spec, out, seed=seed, last=last, force=force, set=values)]
    report = check(spec, values)
    show_diagnostics(report.diagnostics)
    is_trained = RunFolder(spec).exists or (report.graph and report.graph.recipe.train.weights)
    if out.suffix.lower() in _WITH_WEIGHTS and not is_trained:
        typer.echo("note: a spec's weights are untrained; export a run's folder for trained ones", err=True)
    for warning in caught:
        typer.echo(f"warning: {warning.message}", err=True)
    print_json({"file": files[0], "files": files}) if as_json else print(*files, sep="\n")
