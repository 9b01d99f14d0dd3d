"""The two ways in which a spec's text enters source: as a literal, or as a checked identifier."""

from __future__ import annotations

import builtins
import keyword
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Container, Mapping
from typing import Any

from nnspec.diagnostics import printable
from nnspec.emitter.imports import USUAL_IMPORTS
from nnspec.emitter.support import support_names
from nnspec.emitter.wrapping import WIDTH
from nnspec.graph import Construct, Sym

_GLOBALS = frozenset({"self", "i", "l", "I", "O", "_", *(each.bound for each in USUAL_IMPORTS)})


def literal(value: Any, size: Callable[[Sym], str] | None = None) -> str:
    """A value as Python. `size` spells the sizes that are read at run time."""
    if isinstance(value, Construct):
        return construct(value)
    if isinstance(value, Sym) and size:
        return size(value)
    if isinstance(value, list | tuple):
        items = [literal(item, size) for item in value]
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item, size)}" for key, item in value.items()) + "}"
    if isinstance(value, float) and math.isinf(value):
        return "math.inf" if value > 0 else "-math.inf"
    if isinstance(value, float) and math.isnan(value):
        return "math.nan"
    if isinstance(value, str):
        text = repr(str(value))
        return text if '"' in value or "'" in value else f'"{text[1:-1]}"'
    if value is None or isinstance(value, bool | int | float):
        return repr(value)
    raise TypeError(f"{value!r} has no literal")


def construct(call: Construct) -> str:
    return call_text(call.callee, {name: literal(value) for name, value in call.arguments.items()})


def call_text(callee: str, arguments: Mapping[str, str]) -> str:
    spelled = [
        f"{name}={text}" if is_plain(name) else f"**{{{literal(name)}: {text}}}"
        for name, text in arguments.items()
    ]
    return f"{callee}({', '.join(spelled)})"


def is_plain(name: str) -> bool:
    """Whether the name can follow a dot as it is."""
    # Python rewrites an identifier that is not in this form, and one that starts with two underscores.
    is_kept = unicodedata.is_normalized("NFKC", name) and not name.startswith("__")
    return is_kept and name.isidentifier() and not keyword.iskeyword(name)


def fresh(hint: str, taken: Container[str], fallback: str = "x") -> str:
    """An identifier near the hint that hides nothing."""
    base = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_")
    base = base if base[:1].isalpha() else f"{fallback}{base}"
    name, number = base, 1
    while (
        name in taken
        or name in _GLOBALS
        or keyword.iskeyword(name)
        or hasattr(builtins, name)
        or name in support_names()
    ):
        number += 1
        name = f"{base}_{number}" if base[-1].isdigit() else f"{base}{number}"
    return name


def member(root: str, path: str) -> str:
    """The expression for a module or a parameter below `root`."""
    for name in path.split(".") if path else ():
        root = f"{root}.{name}" if is_plain(name) else f"getattr({root}, {literal(name)})"
    return root


def docstring(text: str) -> str:
    escaped = printable(text).replace("\\", "\\\\").replace('"', '\\"')
    lines = textwrap.wrap(escaped, WIDTH - 6, break_long_words=False, break_on_hyphens=False)
    return '"""' + "\n".join(lines) + "\n" * (len(lines) > 1) + '"""'


def indented(lines: list[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line if line else line for text in lines for line in text.split("\n")]
