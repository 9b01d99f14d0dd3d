"""Gives generated code its imports, and the definitions from nnspec/support that it uses."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterable, KeysView
from functools import cache
from pathlib import Path

from nnspec.emitter.imports import USUAL_IMPORTS, Import, import_lines
from nnspec.emitter.wrapping import STRING


@cache
def _definitions() -> dict[str, str]:
    definitions = {}
    for path in sorted((Path(__file__).parent.parent / "support").glob("*.py")):
        text = path.read_text(encoding="utf-8")
        lines = text.split("\n")
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                first = min(part.lineno for part in (node, *node.decorator_list))
                source = "\n".join(lines[first - 1 : node.end_lineno])
                definitions[node.name] = re.sub(r"  # type: ignore.*", "", source)
    return definitions


def support_names() -> KeysView[str]:
    return _definitions().keys()


def plugin_name(name: str) -> str:
    """What source calls a plugin, so that it hides no definition that another layer needs."""
    is_taken = name in support_names() or any(each.bound == name for each in USUAL_IMPORTS)
    return f"{name}_" if is_taken else name


def _names_in(code: str) -> set[str]:
    bare = re.sub(rf'"""(?s:.*?)"""|{STRING}|#.*', "", code)
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*(?![\w=])", bare))


def names_used(definitions: list[str], given: Container[str] = ()) -> set[str]:
    """By these definitions, and by the supporting ones that they need and are not `given`."""
    names = {name for name in _names_in("\n".join(definitions)) if name not in given}
    followed: set[str] = set()
    while pending := (names & support_names()) - followed:
        followed |= pending
        names |= _names_in("\n".join(_definitions()[name] for name in pending))
    return names


def complete(
    definitions: list[str], docstring: str = "", imports: Iterable[Import] = (), given: Container[str] = ()
) -> str:
    """The source of a module with these definitions. The names `given` are defined in some other way."""
    names = names_used(definitions, given)
    wanted = {*imports, *(each for each in USUAL_IMPORTS if each.bound in names)}
    head = "\n\n".join(part for part in (docstring, import_lines(wanted)) if part)
    body = [source for name, source in _definitions().items() if name in names] + definitions
    gap = "\n\n\n" if body[0].startswith(("def ", "class ", "@")) else "\n\n"
    return head + gap + "\n\n\n".join(body) + "\n"
