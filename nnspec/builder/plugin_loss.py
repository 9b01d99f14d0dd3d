"""The catalog entry of a user's loss."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode

from nnspec.builder.plugin_runs import Runner
from nnspec.builder.plugin_signature import Signature
from nnspec.catalog.losses.base import Demand, Loss, Needs
from nnspec.catalog.training import LossKeys
from nnspec.diagnostics import Fault, NnspecError
from nnspec.emitter.support import plugin_name
from nnspec.graph import Construct, Tensor

_TRIED_SAMPLES = 7
_USUAL_CLASS_COUNTS = (3, 2, 10)
_WITHOUT_TARGET = {"negative", "positive"}
_BINARY_NAMES = re.compile(r"(?i)bce|binary|dice|focal|jaccard|iou|tversky")


class _Calls(TorchFunctionMode):
    """Notes the names of the torch functions that run inside it."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(getattr(func, "__name__", ""))
        return func(*args, **(kwargs or {}))


class PluginLoss(Loss):
    plugin: ClassVar[Any]
    signature: ClassVar[Signature]

    def apply(self, *inputs: Tensor) -> Demand:
        widths = self.signature.widths(self, inputs)
        demand = super().apply(*inputs)
        dtype = "int64" if self.kind == "class" else "float32"
        targets = [] if demand.shape is None else [Tensor(demand.shape, dtype)]
        runner = Runner(
            lambda: self.signature.make(self.given | widths), lambda loss, x: loss(*x), [*inputs, *targets]
        )
        try:
            findings = runner.examine(follow_axes=False)
        except Fault as fault:
            help = (
                'if its target is of another kind, say which: register(target="class"), "binary" or "number"'
            )
            raise Fault(fault.code, fault.message, help if targets else fault.help) from fault
        if "" not in findings.keys:
            raise Fault("plugin-error", "returns several results", "a loss returns one tensor")
        return demand._replace(inferred=widths, weights=findings.weights)

    def constructor(self) -> Construct:
        return Construct(plugin_name(self.type), self.given)

    def needs(self) -> Mapping[str, Needs]:
        takes_logits = self.kind == "binary" and "binary_cross_entropy_with_logits" in self.calls()
        return {self.ports[0]: Needs.LOGITS} if takes_logits else {}

    def accepts(self, shape: tuple[int, ...], target: torch.Tensor) -> bool:
        widths = self.signature.widths(self, [Tensor(shape)] * len(self.ports))
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            try:
                self.signature.make(self.given | widths)(*(torch.rand(shape) for _ in self.ports), target)
            except Exception:  # Any failure is the answer that is looked for.
                return False
        return True

    def calls(self) -> set[str]:
        calls = _Calls()
        with calls:
            self.accepts((_TRIED_SAMPLES, 1), torch.zeros(_TRIED_SAMPLES, 1))
        return calls.names

    def found_kind(self) -> str:
        """Class ids, if it takes those in range and fails on others. Else zeros and ones, or any numbers."""
        sizes = (len(value) if isinstance(value, list) else value for value in self.given.values())
        defaults = (argument.default for argument in self.signature.built_with)
        stated = [size for size in (*sizes, *defaults) if type(size) is int and 1 < size <= 10_000]
        for classes in (*stated, *_USUAL_CLASS_COUNTS):
            for grid in ((), (4, 5)):
                shape = (_TRIED_SAMPLES, classes, *grid)
                ids = torch.ones(_TRIED_SAMPLES, *grid, dtype=torch.int64)
                if self.accepts(shape, ids) and not self.accepts(shape, ids + classes):
                    return "class"
        is_binary = any(name.startswith("binary_cross_entropy") for name in self.calls())
        return "binary" if is_binary or _BINARY_NAMES.search(self.type) else "number"


def loss_entry(signature: Signature, target: str) -> type:
    """The last tensor that it takes is its target."""
    ports = signature.required_ports
    if isinstance(signature.own, type):  # The objective calls a module with tensors alone.
        signature = signature._replace(called_with=())
    if not ports:
        raise NnspecError(f"the loss {signature.name} takes no tensor by name")
    kind: Any = None
    if target != "none" and len(ports) > 1 and (target != "auto" or ports[-1] not in _WITHOUT_TARGET):
        ports = ports[:-1]
        kind = functools.cached_property(PluginLoss.found_kind) if target == "auto" else target
    entry: Any = signature.entry(PluginLoss, LossKeys.argument_names(), ports=tuple(ports), kind=kind)
    if not isinstance(signature.own, type):
        entry.plugin = lambda **given: signature.make(given)
    return entry  # type: ignore[no-any-return]
