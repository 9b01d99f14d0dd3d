"""The diff command."""

from __future__ import annotations

from typing import Annotated

import typer

from nnspec.api import diffs as api
from nnspec.cli.options import JsonOption, PluginOption, SetOption, open_spec, print_json, spec_argument


def diff(
    a: Annotated[str, spec_argument("A", "The first spec or run.")],
    b: Annotated[str, spec_argument("B", "The second.")],
    set: SetOption = None,
    set_b: Annotated[
        list[str] | None, typer.Option("--set-b", metavar="KEY=VALUE", help="As --set, but for B alone.")
    ] = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the layers added, removed and changed, the cost of that, and which weights carry over.

    Example: nnspec diff resnet18 resnet18 --set-b classes=5
    """
    result = api.diff(open_spec(a, set, plugin), open_spec(b, [*(set or ()), *(set_b or ())], plugin))
    print_json(result.to_json()) if as_json else print(result)
