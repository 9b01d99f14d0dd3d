"""The command sweep."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nnspec.cli.memory import keep_freed_memory
from nnspec.cli.options import (
    DataOption,
    JsonOption,
    PluginOption,
    SetOption,
    assignments,
    load_plugins,
    print_json,
    spec_argument,
)
from nnspec.cli.runs import DataDir, Device
from nnspec.runfolder.folder import REPORT
from nnspec.search import api


def sweep(
    spec: Annotated[str, spec_argument("SPEC", "A spec with ranges, or a sweep's folder.")],
    data: DataOption = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The sweep's folder; else runs/NAME-sweep-N.")
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="How many candidates to train in all.")] = None,
    workers: Annotated[int, typer.Option(min=1, help="How many trials run at once.")] = 1,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the sweep in --out, or the spec's latest.")
    ] = False,
    epochs: Annotated[int | None, typer.Option(min=1, help="How many epochs a trial trains for.")] = None,
    device: Device = None,
    data_dir: DataDir = None,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search a spec's ranges, and keep the ranking, a report and the best spec in a folder.

    Example: nnspec sweep net.toml --data mnist-sample --trials 20 --workers 2
    """
    keep_freed_memory()
    load_plugins(plugin)
    result = api.sweep(
        spec,
        data,
        out=out,
        trials=trials,
        workers=workers,
        resume=resume,
        epochs=epochs,
        device=device,
        data_dir=data_dir,
        set=assignments(set),
    )
    if as_json:
        print_json(result.to_json())
    else:
        print(f"{result}\n\nbest spec: {result.best_spec}\nbest run: {result.best_run}")
        print(f"report: {result.path / REPORT}")
