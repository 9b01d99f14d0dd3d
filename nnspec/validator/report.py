"""Validates a spec, and turns what was found into diagnostics."""

from __future__ import annotations

from typing import Any, NamedTuple

from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.graph import Graph, Value
from nnspec.graph.dims import show_size
from nnspec.spec import Spec, bundled, locate
from nnspec.validator.assembly import Assembly
from nnspec.validator.context import Context, Finding
from nnspec.validator.remedies import Remedies
from nnspec.validator.sweep import check_sweep

_CHAIN_HEAD, _CHAIN_TAIL = 2, 5
_MOST_CALL_SITES = 4


class Report(NamedTuple):
    diagnostics: tuple[Diagnostic, ...]
    graph: Graph | None = None
    """As much as was understood; None where the spec could not be read at all."""

    @property
    def ok(self) -> bool:
        return not self.errors

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error")

    def __bool__(self) -> bool:
        return self.ok

    def sound_graph(self) -> Graph:
        """Raises SpecError where there is an error."""
        if self.graph is None or not self.ok:
            raise SpecError(self.diagnostics)
        return self.graph

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics]}

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics)) or "ok"


def validate(spec: Spec) -> Report:
    context = Context()
    graph = Assembly(spec, context).run().graph
    check_sweep(spec, graph, context)
    findings = list(context.findings.values())
    if not findings:
        return Report((), graph)
    remedies = Remedies(spec, graph, findings)
    fixable = _of_the_file([finding for finding in findings if _can_fix(finding, spec, graph)], spec)
    return Report(tuple(_diagnostic(each, graph, remedies, each in fixable) for each in findings), graph)


def resolve(spec: Spec) -> Graph:
    """The Graph of a spec that has no error."""
    return validate(spec).sound_graph()


def _diagnostic(finding: Finding, graph: Graph, remedies: Remedies, is_fixable: bool) -> Diagnostic:
    fault = finding.fault
    help = ", or ".join(advice for advice in (fault.help, *remedies.advice(finding)) if advice)
    return Diagnostic(
        finding.severity,
        fault.code,
        f"{finding.subject} {fault.message}",
        help or None,
        locate(finding.origin, fault.code),
        finding.layer,
        "; and ".join(_chain(value, graph) for value in finding.values[:3]) or None,
        tuple(
            locate(site, fault.code) for site in list(dict.fromkeys(finding.call_sites))[:_MOST_CALL_SITES]
        ),
        finding.origin,
        fault.fix if is_fixable else None,
    )


def _can_fix(finding: Finding, spec: Spec, graph: Graph) -> bool:
    """Whether the fix can be made in the spec's own file, and changes nothing but what is at fault."""
    fix, (source, keys) = finding.fault.fix, finding.origin
    if fix is None or source.name != str(spec.path) or spec.path in bundled().values():
        return False
    if fix.action == "remove" and keys and isinstance(keys[-1], int):
        uses = sum(module.origin == finding.origin for module in graph.modules.values())
        if uses > 1 or keys[0] == "edit":
            return False
    from nnspec.spec.fixing import can_apply

    return can_apply(finding.origin, fix)


def _of_the_file(findings: list[Finding], spec: Spec) -> list[Finding]:
    """Those that stand without `--set` too. To mend another would spoil a file that is right as it is."""
    if not findings or spec.tree is spec.as_written:
        return findings
    written, context = Spec(spec.as_written, spec.path), Context()
    check_sweep(written, Assembly(written, context).run().graph, context)
    standing = {finding.identity for finding in context.findings.values()}
    return [finding for finding in findings if finding.identity in standing]


def _chain(value: Value, graph: Graph) -> str:
    """The shapes that led to a value, along each layer's first input, where they change."""
    steps = []
    while call := graph.producer(value):
        before = next(iter(call.inputs.values()), None)
        if before is None or before.shape != value.shape:
            unnamed = call.path.rpartition(".")[2].isdigit()
            steps.append(f"{call.layer.type if unnamed else value.name} {_shape(value)}")
        if before is None:
            break
        value = before
    else:
        steps.append(_shape(value))
    steps.reverse()
    if len(steps) > _CHAIN_HEAD + _CHAIN_TAIL + 1:
        steps[_CHAIN_HEAD:-_CHAIN_TAIL] = ["..."]
    return " -> ".join(steps)


def _shape(value: Value) -> str:
    sizes = (str(size) if str(size).isidentifier() else show_size(size) for size in value.shape)
    return f"[{', '.join(sizes)}]"
