"""What every part of the validator shares: reporting faults, evaluating values and reading entries."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from nnspec.catalog.arguments import read_arguments, show_value, unknown_key
from nnspec.catalog.layers.expr import Expr
from nnspec.catalog.layers.expr.syntax import CONSTANTS
from nnspec.catalog.plugins import load_installed
from nnspec.catalog.registry import Catalog
from nnspec.diagnostics import Fault, Origin, Severity
from nnspec.graph import Entry, Layer, Module, Parameter, Value
from nnspec.spec import Array, Table, as_typed
from nnspec.spec.expressions import Effort, expand, has_expression
from nnspec.spec.operations import checked
from nnspec.spec.tree import origin_within
from nnspec.validator.matching import Label, Matcher, parameter_labels
from nnspec.validator.scope import FAILED, Poisoned, Scope

__all__ = ["FAILED", "Context", "Finding", "Stop", "attempt"]

E = TypeVar("E", bound=Entry)
_MOST_FINDINGS = 100


class Finding(NamedTuple):
    """A fault with its place. It becomes a Diagnostic once the chain of shapes and a remedy are added."""

    severity: Severity
    fault: Fault
    subject: str
    origin: Origin
    layer: str | None
    values: tuple[Value, ...]
    call_sites: tuple[Origin, ...]

    @property
    def identity(self) -> tuple[Any, ...]:
        """The same for each copy of a repeat and each use of a block."""
        return self.fault.code, self.origin.source.name, self.origin.keys


class Stop(Exception):
    """Ends validation early: a limit is passed, or a trial has its answer."""


class Context:
    def __init__(self, on_error: Callable[[Finding], None] | None = None) -> None:
        self.findings: dict[tuple[Any, ...], Finding] = {}
        self.scope = Scope({})
        self.call_sites: tuple[Origin, ...] = ()
        self.layer: str | None = None
        """The path of the layer that is being read."""
        self.modules: Mapping[str, Module] = {}
        self.parameters: Mapping[str, Parameter] = {}
        self.errors = 0
        self.model_ok = True
        self.lost_layers = False
        """A fault hid whole layers, which therefore are not in the Graph."""
        self.is_of_first_release = False
        """The spec is that of a run of version 0.1.0, and means what it meant then."""
        self._effort = Effort()
        self._on_error = on_error

    def report(
        self,
        fault: Fault,
        subject: str,
        where: Table | Array | Origin,
        *,
        severity: Severity = "error",
        value: Value | Sequence[Value] | None = None,
        layer: str | None = None,
    ) -> None:
        values = () if value is None else (value,) if isinstance(value, Value) else tuple(value)
        origin = origin_within(where, fault.keys)
        finding = Finding(severity, fault, subject, origin, layer or self.layer, values, self.call_sites)
        # A missing key has no place of its own, so several may share one.
        identity = (*finding.identity, fault.message if fault.code == "missing-key" else None)
        if severity == "error" or len(self.findings) < _MOST_FINDINGS:
            self.findings.setdefault(identity, finding)
        if severity == "error":
            self.errors += 1
            if self._on_error:
                self._on_error(finding)
            if fault.code == "limit" or len(self.findings) >= 2 * _MOST_FINDINGS:
                raise Stop

    def evaluate(self, value: Any, origin: Origin | None = None, subject: str = "the spec") -> Any:
        """The value with each `${...}` worked out, or FAILED. A bare string needs its `origin`."""
        if isinstance(value, Table | Array):
            origin = value.origin
        elif not isinstance(value, str) or "${" not in value:
            return value
        try:
            if isinstance(value, str):
                return expand(value, self.scope, self._effort)
            return self._filled_in(value, subject) if has_expression(self._effort.spend(value)) else value
        except Fault as fault:
            assert origin, "only tables and arrays know where they stand"
            self.report(fault, subject, origin)
        except Poisoned:
            pass
        return FAILED

    def _filled_in(self, value: Table | Array, subject: str) -> Any:
        keys: list[Any] = list(value) if isinstance(value, Table) else list(range(len(value)))
        items = [self.evaluate(value[key], value.origin_of(key), subject) for key in keys]
        if any(item is FAILED for item in items):
            return FAILED
        # Lists that hold each other twice would otherwise double with every param.
        checked(items)
        if isinstance(value, Table):
            return Table(zip(keys, items, strict=True), value.origin, value.origins)
        return Array(items, value.origin, value.origins)

    def attempt(self, value: Any, scope: Scope | None = None) -> Any:
        """As `evaluate`, but a fault is not reported: for a value that may never be needed."""
        return attempt(value, scope or self.scope, self._effort)

    def field(self, parent: Table | Array, key: Any, subject: str) -> Any:
        """One evaluated member. A table or list that an expression gave stands where the expression does."""
        origin = parent.origin_of(key)
        value = self.evaluate(parent[key], origin, subject)
        if type(value) is list:
            return Array(value, origin, dict.fromkeys(range(len(value)), origin))
        return value

    def settled(self, table: Table, *keys: str) -> Table:
        """With these members evaluated where they are expressions. One that gives None is left out."""
        found = {key: self.field(table, key, key) for key in keys if isinstance(table.get(key), str)}
        absent = [key for key, value in found.items() if value is None]
        return Table({**table, **found}, table.origin, table.origins).without(*absent)

    def table(self, parent: Table | Array, key: Any, subject: str, typed: bool = False) -> Table | None:
        """A member that must be a table. With `typed`, a bare string is the table of that type."""
        value, origin = parent[key], parent.origin_of(key)
        if isinstance(value, str):
            value = self.evaluate(value, origin, subject)
            value = as_typed(value, origin) if typed else value
        if isinstance(value, Table):
            return value
        if value is not FAILED:
            expected = "a type's name or a table" if typed else "a table"
            self.report(
                Fault("bad-value", f"is {show_value(value)}, but must be {expected}"), subject, origin
            )
        return None

    def arguments(
        self,
        entry: type[E],
        table: Table,
        subject: str,
        own_keys: Iterable[str] = (),
        convert: Callable[[Any], Any] | None = None,
    ) -> E | None:
        own_keys = dict.fromkeys(own_keys)
        # No entry has nearly so many keys, and each unknown one costs a search for what was meant.
        keys = [key for key in table if key not in own_keys][: 3 * _MOST_FINDINGS]
        evaluated = {key: self.field(table, key, subject) for key in keys}
        failed = [key for key, value in evaluated.items() if value is FAILED]
        written = {key: convert(value) if convert else value for key, value in evaluated.items()}
        result = read_arguments(entry, written, tuple(key for key in own_keys if key not in table))
        if not isinstance(result, list):
            return None if failed else result
        for fault in result:
            value = written.get(str(fault.keys[0])) if fault.keys else None
            if fault.code == "bad-value" and isinstance(value, str) and value in self.scope.constants:
                fault.help = f'a param is read with "${{{value}}}"'
            if fault.code == "unknown-key" or not (fault.keys and fault.keys[0] in failed):
                self.report(fault, subject, table)
        # With its certain fixes made the entry may be whole, and then the faults after it show in this run.
        mended = read_arguments(entry, _with_fixes(written, result))
        return None if failed or isinstance(mended, list) else mended

    def type_name(self, table: Table, subject: str) -> str | None:
        if "type" not in table:
            slips = [fault for key in table if (fault := unknown_key(key, ["type"])).fix]
            missing = Fault("missing-key", "needs a type", 'add type = "..."')
            self.report(slips[0] if slips else missing, subject, table)
            return None
        name = self.field(table, "type", subject)
        if not isinstance(name, str) and name is not FAILED:
            self.report(Fault("bad-value", "needs a string as its type", key="type"), subject, table)
        return name if isinstance(name, str) else None

    def find(
        self, catalog: Catalog[E], name: str, table: Table, subject: str, others: tuple[str, ...] = ()
    ) -> type[E] | None:
        entry = catalog.get(name) or (catalog.get(name) if load_installed() else None)
        if entry is None:
            fault = catalog.unknown(name, others)
            self.report(fault, subject, table)
            return catalog.get(fault.fix.value) if fault.fix else None
        return entry

    def entry(
        self, catalog: Catalog[E], parent: Table | Array, key: Any, subject: str, own_keys: Iterable[str] = ()
    ) -> E | None:
        table = self.table(parent, key, subject, typed=True)
        name = None if table is None else self.type_name(table, subject)
        if table is None or name is None or (entry := self.find(catalog, name, table, subject)) is None:
            return None
        return self.arguments(entry, table, entry.__name__, ("type", *own_keys))

    def value(self, name: str, subject: str, origin: Origin) -> Value | None:
        """A layer's result or an input, by name. None where it is unknown or has a fault."""
        try:
            return self.scope.value(name)
        except Fault as fault:
            self.report(fault, subject, origin)
        except Poisoned:
            pass
        return None

    def with_constants(self, layer: Layer) -> Layer | None:
        """A formula, given the params and the numbers such as `pi` that it names. None if one has a fault."""
        if self.is_of_first_release and isinstance(layer, Expr):
            from nnspec.catalog.layers.expr.stored import respelled

            layer = layer.replace(value=respelled(layer.value))
        numbers = {name: number for name, number in CONSTANTS.items() if not self.scope.knows(name)}
        known = ChainMap(self.scope.constants, numbers)
        found = {name: known[name] for name in layer.references() or () if name in known}
        return None if any(value is FAILED for value in found.values()) else layer.with_constants(found)

    @cached_property
    def labels(self) -> dict[str, list[Label]]:
        """What each parameter answers to, once all the layers are read."""
        return {path: parameter_labels(each, self.modules) for path, each in self.parameters.items()}

    def match(self, patterns: Any, subject: str, origin: Origin) -> list[str]:
        """The paths of the parameters that a `match` selects. A tied one stands for its owner."""
        try:
            matcher = Matcher(patterns)
            chosen = [p for p in self.parameters.values() if matcher.test(self.labels[p.path])]
            if self.model_ok:
                matcher.require_hits(self.modules, "parameter")
        except Fault as fault:
            self.report(fault, subject, origin)
            return []
        return list(dict.fromkeys(parameter.tied_to or parameter.path for parameter in chosen))


def attempt(value: Any, scope: Scope, effort: Effort) -> Any:
    """The value, or FAILED where it has a fault or is a table or list with expressions."""
    try:
        if isinstance(value, dict | list):
            return FAILED if has_expression(effort.spend(value)) else value
        return expand(value, scope, effort) if isinstance(value, str) and "${" in value else value
    except (Fault, Poisoned):
        return FAILED


def _with_fixes(written: dict[str, Any], faults: list[Fault]) -> dict[str, Any]:
    mended = dict(written)
    for fault in faults:
        if fault.fix and len(fault.keys) == 1:
            key = str(fault.keys[0])
            if fault.fix.action == "rename":
                mended[fault.fix.value] = mended.pop(key, None)
            elif fault.fix.action == "set":
                mended[key] = fault.fix.value
    return mended
