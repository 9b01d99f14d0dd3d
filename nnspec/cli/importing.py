"""The command import."""

from __future__ import annotations

import ast
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from nnspec.cli.options import JsonOption, PluginOption, load_plugins, print_json
from nnspec.diagnostics import NnspecError, printable
from nnspec.drafts import drafting
from nnspec.spec.overrides import parse_assignment

_TARGET_HELP = "A class, a function or a module object: torchvision.models:resnet18, net.py:Net."
_INPUT_HELP = "The shape of one sample: 3,224,224, or 128:int64 with a dtype. Repeat it for each input."


def import_(
    target: Annotated[str, typer.Argument(metavar="MODULE:NAME", help=_TARGET_HELP)],
    input: Annotated[list[str], typer.Option("--input", metavar="SHAPE", help=_INPUT_HELP)],
    output: Annotated[
        Path | None,
        typer.Option(
            "--out", "--output", "-o", metavar="SPEC", help="A .toml or .json file; else it prints."
        ),
    ] = None,
    arg: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="KEY=VALUE", help="An argument of the class or function."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")] = False,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn PyTorch code into a spec, and check that both compute the same. This runs the code.

    Example: nnspec import torchvision.models:resnet18 --input 3,224,224 -o resnet18.toml
    """
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise typer.BadParameter(
            "write it as net.py:Net or torchvision.models:resnet18", param_hint="MODULE:NAME"
        )
    inputs, arguments = list(map(_input, input)), dict(map(_argument, arg or ()))
    if output and output.suffix not in (".toml", ".json"):
        raise typer.BadParameter("a spec is a .toml or a .json file", param_hint="-o")
    if output and output.exists() and not force:
        raise NnspecError(f"{output} exists already; choose another name, or pass --force")
    from nnspec.convert.importing import import_module
    from nnspec.convert.importing.loading import make_module

    # What the user's code prints must not end up in the spec.
    with redirect_stdout(sys.stderr):
        load_plugins(plugin)
        spec, graph, difference, notes = import_module(make_module(source, name, arguments), inputs, name)
    text = spec.to_json() if output and output.suffix == ".json" else spec.to_toml()
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        with drafting(output.resolve()) as draft:
            draft.write_text(text, encoding="utf-8")
    for note in notes:
        typer.echo(f"note: {printable(note)}", err=True)
    figures = {"parameters": graph.parameter_count, "difference": difference, "notes": notes}
    if as_json:
        print_json({"ok": True, "file": output and str(output), **figures, "spec": spec.to_dict()})
    elif output:
        agreement = (
            f"with the same weights, its results match the original's (largest difference: {difference:.1g})"
        )
        typer.echo(
            f"{output}: {len(text.splitlines())} lines, {graph.parameter_count:,} parameters; {agreement}"
        )
    else:
        typer.echo(text, nl=False)


def _input(text: str) -> dict[str, Any]:
    match = re.fullmatch(r"\[?((?:[1-9]\d{0,9}(?:[,x]|\b))*)\]?(?::(\w+))?", text.replace(" ", ""))
    if not match or not text:
        raise typer.BadParameter(f"{text!r} is no shape such as 3,224,224 or 128:int64", param_hint="--input")
    return {"shape": [int(size) for size in re.findall(r"\d+", match[1])], "dtype": match[2] or "float32"}


def _argument(text: str) -> tuple[str, Any]:
    """A value is written as in Python, or as for --set."""
    key, _, value = text.partition("=")
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError):
        pass
    try:
        return parse_assignment(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--arg") from None
