"""The imports of generated source, grouped and sorted as isort does."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import NamedTuple


class Import(NamedTuple):
    module: str
    member: str = ""
    alias: str = ""

    @property
    def bound(self) -> str:
        """The name that it defines."""
        return self.alias or self.member or self.module.partition(".")[0]


USUAL_IMPORTS = (
    Import("math"),
    Import("collections", "OrderedDict"),
    Import("typing", "Any"),
    Import("torch"),
    Import("torch.nn.functional", alias="F"),
    Import("torch", "Tensor"),
    Import("torch", "nn"),
)
"""What the catalog's code may take for granted."""


def import_lines(imports: Iterable[Import]) -> str:
    sections: dict[int, dict[tuple[bool, str, str], list[str]]] = {0: {}, 1: {}, 2: {}}
    for module, member, alias in sorted(imports, key=_order):
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        section = sections[0 if module == "__future__" else 1 if is_standard else 2]
        section.setdefault((bool(member), module, f" as {alias}" if alias else ""), []).append(member)
    texts = [
        "\n".join(
            f"from {module} import {name}{alias}" if has_members else f"import {module}{alias}"
            for (has_members, module, alias), members in section.items()
            for name in (members if alias else [", ".join(members)])
        )
        for section in sections.values()
    ]
    return "\n\n".join(text for text in texts if text)


def _order(each: Import) -> tuple[bool, str, int, str, str]:
    """Among the members of a module, constants come before classes, and those before the rest."""
    kind = 0 if each.member.isupper() and len(each.member) > 1 else 1 if each.member[:1].isupper() else 2
    return bool(each.member), each.module.lower(), kind, each.member.lower(), each.alias
