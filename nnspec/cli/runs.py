"""The commands train, eval and predict."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nnspec.api import runs
from nnspec.catalog.data import CONTINUED_TOKENS
from nnspec.cli.memory import keep_freed_memory
from nnspec.cli.options import (
    DataOption,
    JsonOption,
    PluginOption,
    SetOption,
    SpecArgument,
    assignments,
    data_option,
    load_plugins,
    print_json,
)
from nnspec.cli.results import show_prediction, show_scores, write_predictions
from nnspec.diagnostics import RunError
from nnspec.runfolder.folder import HISTORY, LEARNED, MANIFEST, RESULT, RunFolder
from nnspec.runner.console import show_values
from nnspec.runner.torchrun import torchrun_rank

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
DataDir = Annotated[Path | None, typer.Option(help="Where known data sets live.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Last = Annotated[bool, typer.Option("--last", help="Use the last weights, not the best.")]


def train(
    spec: SpecArgument,
    data: DataOption = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The run's folder; else runs/NAME-N.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in SPEC, or in --out.")
    ] = False,
    epochs: Annotated[int | None, typer.Option(min=1, help="How many epochs to train for.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Seeds the weights, the order and the rest.")
    ] = None,
    device: Device = None,
    devices: Annotated[int, typer.Option(min=1, help="How many processes share each batch.")] = 1,
    weights: Annotated[str | None, typer.Option(help="Weights to start from.")] = None,
    data_dir: DataDir = None,
    explain: Annotated[bool, typer.Option("--explain", help="Print the fast path's plan.")] = False,
    plain: Annotated[bool, typer.Option("--plain", help="Turn the fast path off.")] = False,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Log for TensorBoard.")] = False,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a spec, and keep the run in a folder.

    Example: nnspec train lenet --data mnist-sample
    """

    keep_freed_memory()
    load_plugins(plugin)
    switches = ({"train.fast": False} if plain else {}) | ({"train.tensorboard": True} if tensorboard else {})
    run = runs.train(
        spec,
        data,
        out=out,
        resume=resume,
        epochs=epochs,
        seed=seed,
        device=device,
        devices=devices,
        weights=weights,
        data_dir=data_dir,
        set=assignments(set) | switches,
        explain=explain,
    )
    if torchrun_rank():
        return
    result = run.result or {}
    if as_json:
        summary = {key: value for key, value in result.items() if key != "details"}
        print_json({"run": str(run.path), "history": run.history} | summary)
        return
    print(f"run: {run.path} (best weights from epoch {result['best_epoch']} of {result['epochs']})")
    for part in ("val", "test"):
        if result[part]:
            print(f"{part}: {show_values(result[part])}")


def evaluate(
    run: RunPath,
    data: Annotated[str | None, data_option("What to score, in place of the run's test set.")] = None,
    all_samples: Annotated[
        bool,
        typer.Option("--all", help="Score all of a --data without parts, even if the run trained on it."),
    ] = False,
    data_dir: DataDir = None,
    device: Device = None,
    last: Last = False,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a run: its metrics, each class's accuracy and the confusion matrix.

    Example: nnspec eval runs/lenet-1
    """

    load_plugins(plugin)
    scores = runs.Run(run, last, device or "auto").evaluate(data, data_dir=data_dir, all_samples=all_samples)
    if as_json:
        print_json(scores)
    else:
        print(show_scores(scores))


def predict(
    run: RunPath,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Images, folders, tables, arrays or texts.")
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv or .json to write.")] = None,
    length: Annotated[
        int, typer.Option(min=1, help="How many tokens a language model adds.")
    ] = CONTINUED_TOKENS,
    temperature: Annotated[
        float, typer.Option(min=0, help="Above 0, tokens are drawn; 1 is by the model's own odds.")
    ] = 0.0,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds what is drawn.")] = None,
    device: Device = None,
    last: Last = False,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Apply a run to new samples, and answer in the training data's labels.

    Example: nnspec predict runs/lenet-1 seven.png
    """

    if output and output.suffix.lower() not in (".csv", ".json"):
        raise typer.BadParameter("must end in .csv or .json", param_hint="--output")
    kept = [
        *files,
        RunFolder(run).manifest().source,
        *(run / name for name in (MANIFEST, LEARNED, HISTORY, RESULT)),
    ]
    if output and output.resolve() in {Path(file).resolve() for file in kept if file}:
        raise typer.BadParameter("would overwrite an input, the run or its data", param_hint="--output")
    load_plugins(plugin)
    rows = runs.Run(run, last, device or "auto").predict(
        files, length=length, temperature=temperature, seed=seed
    )
    if output:
        try:
            write_predictions(rows, output)
        except OSError as error:
            raise RunError(f"cannot write {output}: {error.strerror or error}") from error
        typer.echo(f"wrote {len(rows):,} prediction(s) to {output}", err=True)
    if as_json:
        print_json(rows)
    elif not output:
        print(*map(show_prediction, rows), sep="\n")
