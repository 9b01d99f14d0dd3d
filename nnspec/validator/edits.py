"""`[[edit]]`: changes to the matched layers, made as the layers are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nnspec.diagnostics import Fault
from nnspec.graph import Module
from nnspec.spec import Table, as_array
from nnspec.validator.context import FAILED, Context
from nnspec.validator.labels import Labels, Siblings, StoredSiblings
from nnspec.validator.matching import Label, Matcher
from nnspec.validator.repeats import reads_index
from nnspec.validator.tally import STACK_KEYS

_KEPT_BY_A_NEW_TYPE = ("name", "from", "repeat", "if", "freeze")
_STRUCTURAL_KEYS = {"type", "reuse", "repeat", "if", "layers"}
_KEYS_OF_A_WHOLE_REPEAT = ("name", "repeat")


class _Edit(NamedTuple):
    matcher: Matcher
    changes: Table
    freeze: bool | None
    written: Table


class Edits:
    def __init__(self, tree: Table, context: Context, spelled: Callable[[str], str]) -> None:
        self._context = context
        self._labels = Labels(context, spelled)
        self._edits: list[_Edit] = []
        tables = as_array(tree, "edit")
        for index in range(len(tables)):
            table = context.table(tables, index, "an edit")
            if table is None:
                continue
            own = {key: context.field(table, key, "the edit") for key in ("match", "freeze") if key in table}
            if any(value is FAILED for value in own.values()):
                continue
            try:
                if "match" not in own:
                    raise Fault("missing-key", "needs match", 'add match = "NAME"')
                if not isinstance(own.get("freeze", True), bool):
                    raise Fault("bad-value", "needs true or false as freeze", key="freeze")
                changes = table.without("match", "freeze")
                self._edits.append(_Edit(Matcher(own["match"]), changes, own.get("freeze"), table))
            except Fault as fault:
                context.report(fault, "the edit", table)
        self._changes_layers = any(edit.changes for edit in self._edits)
        # A block's param may decide how many layers it has, and any key may be one.
        blocks = tree["blocks"].values() if isinstance(tree.get("blocks"), Table) else ()
        declared = [block.get("params") for block in blocks if isinstance(block, Table)]
        structural = _STRUCTURAL_KEYS.union(STACK_KEYS, *(p for p in declared if isinstance(p, Table)))
        self.changes_structure = any(not structural.isdisjoint(edit.changes) for edit in self._edits)

    def within(self, container: str, children: list[Module]) -> Siblings | None:
        """What labels the layers of a container; None where no edit could change one."""
        if not self._changes_layers:
            return None
        if self._context.is_of_first_release:
            return StoredSiblings(self._labels, container, children)
        return Siblings(self._labels, container)

    @property
    def can_tell_copies_apart(self) -> bool:
        changing = (edit for edit in self._edits if edit.changes)
        return any(edit.matcher.reads_positions or reads_index(edit.changes) for edit in changing)

    @property
    def can_tell_blocks_apart(self) -> bool:
        return not all(edit.matcher.reads_only_types for edit in self._edits if edit.changes)

    def apply(self, table: Table, labels: Sequence[Label], around: Sequence[Label]) -> Table:
        """The layer with its edits made. Each matches the type as written, so that two can swap types."""
        type = labels[0][1]
        for edit in self._edits:
            if edit.changes and edit.matcher.test(labels, around):
                new_type = str(self._context.attempt(edit.changes.get("type", type)))
                if "reuse" in edit.changes or new_type.lower() != type.lower():
                    type, kept = new_type, table.only(*_KEPT_BY_A_NEW_TYPE)
                    table = Table(kept, edit.changes.origin, {key: kept.origin_of(key) for key in kept})
                table = table.updated(edit.changes)
        return table

    def apply_to_copy(self, table: Table, label: Label, whole: Label, around: Sequence[Label]) -> Table:
        """A copy answers to its own path and to the repeat's."""
        edited = self.apply(table, [label, whole], around)
        if edited is table:
            return table
        for_all = self.apply(table, [whole], around)
        for key in _KEYS_OF_A_WHOLE_REPEAT:
            can_have_its_own = key == "name" and "name" in table
            if edited.get(key) is not for_all.get(key) and not can_have_its_own:
                fault = Fault(
                    "bad-value", f"sets {key} on one copy of a repeat", "match the whole repeat", key
                )
                self._context.report(fault, "the edit", edited)
        return edited.without("repeat")

    def frozen(self, labels: Sequence[Label], written: bool) -> bool:
        """Freezing goes by all that holds a weight, so that `!head.fc` can spare part of a container."""
        if not self._context.is_of_first_release:
            labels = list(self._labels.translate(labels))
        for edit in self._edits:
            if edit.freeze is not None and edit.matcher.test(labels):
                written = edit.freeze
        return written

    def check_used(self, modules: Mapping[str, Module]) -> None:
        for edit in self._edits:
            try:
                if not edit.changes and edit.freeze is None:
                    raise Fault("missing-key", "changes nothing", "add the keys to set")
                edit.matcher.require_hits(modules, "layer")
            except Fault as fault:
                self._context.report(fault, "the edit", edit.written.origin_of("match"))
