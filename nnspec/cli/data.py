"""The command data."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nnspec.api.data import inspect_data
from nnspec.cli.options import (
    DataOption,
    JsonOption,
    PluginOption,
    SetOption,
    SpecArgument,
    open_spec,
    print_json,
)
from nnspec.cli.runs import DataDir
from nnspec.cli.specs import checked_graph
from nnspec.runner.console import Console


def data(
    spec: SpecArgument,
    data: DataOption = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A picture file for the grid.")] = None,
    samples: Annotated[int, typer.Option(min=1, max=1024, help="How many samples the grid shows.")] = 32,
    data_dir: DataDir = None,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what the model will be fed: counts, classes, and a grid of samples after augmentation.

    Example: nnspec data lenet --data mnist-sample -o grid.png
    """
    checked_graph(loaded := open_spec(spec, set, plugin))
    summary = inspect_data(loaded, data, data_dir=data_dir, samples=samples)
    console = Console(True)
    console.notes(summary.notes)
    if out:
        summary.save(out)
    if as_json:
        print_json(summary.to_json() | {"grid": str(out) if out else None})
        return
    print(summary)
    console.say(f"wrote {out}" if out else "-o grid.png writes the grid of samples")
