"""The commands that need no data: new, check, summary and build."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from nnspec.analysis.summary import Summary
from nnspec.api import specs as api
from nnspec.cli.completion import spec_names
from nnspec.cli.options import (
    JsonOption,
    PluginOption,
    SetOption,
    SpecArgument,
    assignments,
    load_plugins,
    open_spec,
    print_json,
    show_diagnostics,
    spec_argument,
)
from nnspec.diagnostics import Diagnostic, NnspecError, Source, SpecError, printable
from nnspec.graph import Graph
from nnspec.spec import Spec, load
from nnspec.spec.reading import SUFFIXES, parse
from nnspec.spec.writing import toml_value
from nnspec.validator import Report, validate

_STARTER = """\
# Try: nnspec summary FILE, nnspec graph FILE, nnspec train FILE
name = {name}
input = [1, 28, 28] # one sample: channels, height, width
layers = [
  # Types and arguments are PyTorch's (nnspec list layers). Incoming widths are inferred.
  {{ type = "Conv2d", name = "conv", out_channels = 16, kernel_size = 3 }},
  "ReLU",
  {{ type = "MaxPool2d", kernel_size = 2 }},
  "Flatten",
  {{ type = "Linear", name = "fc", out_features = "${{classes}}" }},
]

[params] # change one with --set classes=5
classes = 10

[loss]
type = "CrossEntropyLoss"

[optimizer]
type = "Adam"
lr = 1e-3

[data]
source = "mnist-sample" # or a folder of class folders, a CSV, an .npz

[train]
epochs = 5
batch_size = 64
"""


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new spec's name, or its file.")],
    like: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="SPEC", help="Start from a copy of this spec.", autocompletion=spec_names
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a starter spec.

    Example: nnspec new digits --from lenet
    """
    path = Path(name if name.lower().endswith(SUFFIXES) else f"{name}.toml")
    text = _copy_of(load(like), path) if like else _starter(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise NnspecError(f"{path} exists already; choose another name") from None
    print(json.dumps({"file": str(path)}) if as_json else path)


def _starter(path: Path) -> str:
    text = _STARTER.format(name=toml_value(path.stem))
    return Spec(parse(Source(str(path), text))).to_json() if path.suffix.lower() == ".json" else text


def _copy_of(spec: Spec, path: Path) -> str:
    from nnspec.validator.paths import relocated

    if graph := validate(spec).graph:
        spec = relocated(spec, graph, path.parent)
    renamed = Spec(spec.tree.without("name"), path)
    return renamed.to_json() if path.suffix.lower() == ".json" else renamed.to_toml()


def check(
    specs: Annotated[list[str], spec_argument("SPEC")],
    fix: Annotated[bool, typer.Option("--fix", help="Apply the certain fixes to the files.")] = False,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find every fault of a spec, without running anything.

    Example: nnspec check specs/lenet.toml --set classes=5
    """
    values = assignments(set)
    load_plugins(plugin)
    found: list[Diagnostic] = []
    mended: list[Diagnostic] = []
    for spec in specs:
        mended += _fix(spec, values) if fix else []
        report = api.check(spec, values)
        found += report.diagnostics
        if not as_json:
            show_diagnostics(report.diagnostics)
            print(printable(f"{spec}: {_verdict(report)}"))
    whole = Report(tuple(found))
    if as_json:
        fixed = {"fixed": [diagnostic.to_json() for diagnostic in mended]} if fix else {}
        print_json(whole.to_json() | fixed)
    raise typer.Exit(0 if whole.ok else 1)


def _fix(spec: str, values: dict[str, Any]) -> list[Diagnostic]:
    try:
        mended = api.fix(spec, values)
    except SpecError:
        return []  # A file that cannot be read has nothing to fix, and the check says why.
    for diagnostic in mended:
        typer.echo(printable(f"fixed {diagnostic.location}: {diagnostic.message}"), err=True)
    return mended


def _verdict(report: Report) -> str:
    counts = {"error": len(report.errors), "warning": len(report.diagnostics) - len(report.errors)}
    parts = ["ok"] if report.ok else []
    parts += [f"{count} {word}{'s' if count > 1 else ''}" for word, count in counts.items() if count]
    fixable = sum(diagnostic.fix is not None for diagnostic in report.diagnostics)
    return ", ".join(parts) + (f" (--fix mends {fixable})" if fixable else "")


def checked_graph(spec: Spec) -> Graph:
    """The Graph, with any warnings shown."""
    report = validate(spec)
    graph = report.sound_graph()
    show_diagnostics(report.diagnostics)
    return graph


def summary(
    spec: SpecArgument, set: SetOption = None, plugin: PluginOption = None, as_json: JsonOption = False
) -> None:
    """Show each layer's shape, parameters and multiply-accumulates, and the memory that training needs.

    Example: nnspec summary resnet50 --set train.batch_size=32
    """
    result = Summary(checked_graph(open_spec(spec, set, plugin)))
    print(json.dumps(result.to_json()) if as_json else result)


def build(
    spec: SpecArgument,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1, help="The seed of the weights.")] = None,
    set: SetOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compile the nn.Module, pass a batch forward and back, and show how the init's signal fares.

    Example: nnspec build specs/alexnet.toml
    """
    graph = checked_graph(open_spec(spec, set, plugin))
    from nnspec import builder
    from nnspec.builder.probe import probe

    signal = probe(graph, builder.build(graph, graph.recipe.train.seed if seed is None else seed))
    table = Summary(graph)
    print(json.dumps(table.to_json() | signal.to_json()) if as_json else f"{table}\n\n{signal}")
