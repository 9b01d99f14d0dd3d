"""The catalog entry of a user's layer."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from nnspec.builder.plugin_runs import Findings, Runner
from nnspec.builder.plugin_signature import INFERRED, Signature
from nnspec.catalog.layers.base import call, traits_with
from nnspec.diagnostics import Fault
from nnspec.emitter.support import plugin_name
from nnspec.graph import PLAIN, Construct, Family, Layer, Result, Site, Tensor, Trait

T = TypeVar("T")

_WIRING_KEYS = ("name", "repeat", "reuse", "tie", "freeze", "parametrize", "init")


class PluginLayer(Layer):
    family = Family.CUSTOM
    # Nothing is known of its code, so other passes have to allow for anything.
    traits = traits_with(
        frozenset({Trait.RANDOM, Trait.KEEPS_INPUT, Trait.KEEPS_OUTPUT}),
        {
            Trait.MIXES_SAMPLES: lambda layer: any(isinstance(norm, _BatchNorm) for norm in layer.norms),
            Trait.RUNNING_STATS: lambda layer: any(norm.track_running_stats for norm in layer.norms),
        },
    )
    plugin: ClassVar[Any]
    signature: ClassVar[Signature]

    @cached_property
    def norms(self) -> list[_NormBase]:
        """The BatchNorms and InstanceNorms within it; none while its widths are not yet inferred."""
        with suppress(Exception), torch.random.fork_rng(devices=[]), torch.device("meta"):
            return [each for each in self.signature.make(self.given).modules() if isinstance(each, _NormBase)]
        return []

    def replace(self, **arguments: Any) -> Self:
        return self.__class__(**(self.given | arguments))

    def rule(self, inputs: Mapping[str, Tensor]) -> Result:
        widths = self.signature.widths(self, list(inputs.values()))
        findings = self.replace(**widths).examine(inputs)
        first = next(iter(findings.keys))
        if first not in findings.results:
            help = "a layer's result has the batch as axis 0, and nowhere else"
            raise Fault("batch-axis", "gives a result that does not have one row for each sample", help)
        return Result(
            findings.results[first],
            ports={port: tensor for port, tensor in findings.results.items() if port != PLAIN},
            inferred=widths,
            weights=findings.weights,
            buffers=findings.buffers,
            macs=findings.macs,
            saved=findings.saved,
        )

    def examine(self, inputs: Mapping[str, Tensor]) -> Findings:
        def apply(module: Any, tensors: Sequence[Any]) -> Any:
            positional, named = self.arranged(dict(zip(inputs, tensors, strict=True)))
            return module(*positional, **named)

        return Runner(lambda: self.signature.make(self.given), apply, list(inputs.values())).examine()

    def arranged(self, inputs: Mapping[str, T]) -> tuple[list[T], dict[str, T]]:
        """The inputs that go by position, and those that go by name."""
        required = [
            port.name
            for port in self.signature.ports
            if port.default is port.empty and port.kind != port.KEYWORD_ONLY
        ]
        ports = [*(port for port in required if port in inputs), *filter(str.isdigit, inputs)]
        named = {port: each for port, each in inputs.items() if port not in ports}
        return [inputs[port] for port in ports], named

    def constructor(self) -> Construct | None:
        if not isinstance(self.signature.own, type):
            return None
        return Construct(plugin_name(self.type), self.signature.pick(self.signature.built_with, self.given))

    def code(self, site: Site) -> str | list[str]:
        positional, named = self.arranged(site.inputs)
        callee = site.module if self.constructor() else plugin_name(self.type)
        values = self.signature.pick(self.signature.called_with, self.given)
        source = call(
            site, callee, *positional, *(f"{port}={code}" for port, code in named.items()), **values
        )
        keys = self.examine(site.tensors).keys
        if PLAIN in keys:
            return source
        results, first = site.temporary("results"), next(iter(keys))
        picks = (
            f"{site.result(port)} = {results}[{site.literal(keys[port or first])}]" for port in site.wanted
        )
        return [f"{results} = {source}", *picks]


def layer_entry(signature: Signature) -> type:
    """Its `apply` shows the ports of the user's `forward`. After a `*inputs` they are all numbered."""
    ports = [
        port.replace(annotation=port.empty, default=port.empty if port.default is port.empty else None)
        for port in signature.ports
    ]
    if any(port.kind == port.VAR_POSITIONAL for port in ports):
        ports = [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]
    else:
        ports = [port.replace(kind=max(port.kind, port.POSITIONAL_OR_KEYWORD)) for port in ports]
    names = [port.name for port in ports if port.kind != port.VAR_POSITIONAL]

    def apply(self: PluginLayer, /, *numbered: Tensor, **named: Tensor) -> Result:
        given = dict(zip(names or map(str, count()), numbered, strict=False)) | named
        order = [name for name in names if name in given] or given
        return self.rule({port: given[port] for port in order if given[port] is not None})

    owner = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    apply.__signature__ = inspect.Signature([owner, *ports])  # type: ignore[attr-defined]
    entry: Any = signature.entry(PluginLayer, _WIRING_KEYS, apply=apply)
    entry.shown = tuple(name for name in entry.argument_names() if name not in INFERRED)[:3]
    return entry  # type: ignore[no-any-return]
