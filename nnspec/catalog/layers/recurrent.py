"""Recurrent layers and their cells. States are batch-first: [N, layers * directions, H]."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from nnspec.catalog.arguments import NonNegative, Positive, Probability
from nnspec.catalog.layers.base import (
    LAYERS,
    TorchLayer,
    call,
    require_float,
    require_rank,
    traits_with,
)
from nnspec.catalog.layers.masks import check_padding
from nnspec.catalog.layers.sequence import LayerCount, SequenceLayer
from nnspec.diagnostics import Fault
from nnspec.graph import PLAIN, Dim, Family, Result, Shape, Site, Tensor, Trait, Weight
from nnspec.graph.dims import product, same_shape, show_shape

_TRAITS = frozenset({Trait.MATMUL, Trait.KEEPS_INPUT, Trait.KEEPS_OUTPUT})


class Recurrent(SequenceLayer):
    family = Family.RECURRENT
    traits = traits_with(_TRAITS, {Trait.RANDOM: lambda layer: layer.dropout > 0 and layer.num_layers > 1})
    shown = ("hidden_size", "num_layers", "bidirectional")
    gates: ClassVar[int]
    words: ClassVar[int]
    """What the backward pass keeps on a CPU for each hidden unit and step, its input and result among it."""

    input_size: Positive | None = None
    hidden_size: Positive
    num_layers: LayerCount = 1
    bias: bool = True
    dropout: Probability = 0.0
    bidirectional: bool = False

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    @property
    def state_sizes(self) -> dict[str, int]:
        return {"h": self.hidden_size}

    @property
    def passed(self) -> dict[str, Any]:
        # PyTorch would repeat the validator's warning at every build.
        return {
            name: value for name, value in super().passed.items() if name != "dropout" or self.num_layers > 1
        }

    def apply(
        self, input: Tensor, hx: Tensor | None = None, key_padding_mask: Tensor | None = None
    ) -> Result:
        return self.run(input, {"h": hx}, key_padding_mask)

    def run(self, input: Tensor, states: Mapping[str, Tensor | None], padding: Tensor | None) -> Result:
        self.require_sequences(input)
        batch, steps, width = input.shape
        check_padding(padding, batch, steps)
        count, joined = self.num_layers * self.directions, self.state_sizes["h"] * self.directions
        ports = {"last": Tensor((batch, joined), features=1)}
        for name, size in self.state_sizes.items():
            ports[name] = Tensor((batch, count, size), features=2)
            _check_state(states[name], f"{name}x", ports[name].shape, *[(batch, size)] * (count == 1))
        weights: dict[str, Weight] = {}
        for layer in range(self.num_layers):
            for direction in ("", "_reverse")[: self.directions]:
                own = _gate_weights(self, joined if layer else width, self.state_sizes["h"])
                if self.state_sizes["h"] != self.hidden_size:
                    own["weight_hr"] = Weight((self.state_sizes["h"], self.hidden_size))
                weights |= {f"{name}_l{layer}{direction}": weight for name, weight in own.items()}
        help = "it acts between stacked layers: add a Dropout layer after this one instead"
        idle = Fault("no-effect", "has dropout, but only one layer", help, "dropout")
        return Result(
            Tensor((batch, steps, joined), features=2),
            ports=ports,
            inferred={"input_size": width},
            weights=weights,
            macs=batch * steps * _matrix_elements(weights),
            saved=batch * steps * self.hidden_size * (count * self.words - 2),
            reads=2,
            warnings=[idle] if self.dropout and self.num_layers == 1 else [],
        )

    def code(self, site: Site) -> list[str]:
        wanted = set(site.wanted)
        read = wanted | ({"h"} if "last" in wanted else set())
        names = {name: site.temporary(name) if name in read else "_" for name in self.state_sizes}
        final = _pair(list(names.values())) if read & set(names) else "_"
        x, padding = site.inputs["input"], site.inputs.get("key_padding_mask")
        given = any(f"{name}x" in site.inputs for name in names)
        initial = [_pair([self.initial_state(site, name) for name in names])] if given else []
        callee = ["run_padded", site.module, x, padding] if padding else [site.module, x]
        run = call(site, *callee, *initial)
        lines = [f"{site.result(PLAIN)}, {final} = {run}"]
        if "last" in wanted:
            h = names["h"]
            last = f"torch.cat([{h}[-2], {h}[-1]], dim=1)" if self.bidirectional else f"{h}[-1]"
            lines.append(f"{site.result('last')} = {last}")
        return lines + [
            f"{site.result(port)} = {names[port]}.transpose(0, 1)" for port in names if port in wanted
        ]

    def initial_state(self, site: Site, name: str) -> str:
        x, state = site.inputs["input"], site.inputs.get(f"{name}x")
        if state is None:
            return (
                f"{x}.new_zeros({self.num_layers * self.directions}, {x}.shape[0], {self.state_sizes[name]})"
            )
        return f"{state}{'[None]' if site.tensors[f'{name}x'].rank == 2 else '.transpose(0, 1)'}.contiguous()"


@LAYERS.add
class RNN(Recurrent):
    """An Elman network over [N, T, C]. NAME.last is its final state, and NAME.h that of every layer."""

    gates = 1
    words = 2

    nonlinearity: Literal["tanh", "relu"] = "tanh"


@LAYERS.add
class GRU(Recurrent):
    """Gated recurrent units over [N, T, C]. NAME.last is the final state, and NAME.h that of every layer."""

    gates = 3
    words = 8


@LAYERS.add
class LSTM(Recurrent):
    """Long short-term memory over [N, T, C]. NAME.last is the final state; .h and .c are every layer's."""

    gates = 4
    words = 17

    proj_size: NonNegative = 0

    @property
    def state_sizes(self) -> dict[str, int]:
        return {"h": self.proj_size or self.hidden_size, "c": self.hidden_size}

    def apply(  # type: ignore[override]
        self,
        input: Tensor,
        hx: Tensor | None = None,
        cx: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
    ) -> Result:
        if self.proj_size >= self.hidden_size:
            message = f"has proj_size = {self.proj_size}, which is not below hidden_size = {self.hidden_size}"
            raise Fault("bad-value", message, key="proj_size")
        return self.run(input, {"h": hx, "c": cx}, key_padding_mask)


class Cell(TorchLayer):
    family = Family.RECURRENT
    traits = _TRAITS
    shown = ("hidden_size",)
    gates: ClassVar[int]
    words: ClassVar[int]

    input_size: Positive | None = None
    hidden_size: Positive
    bias: bool = True

    def apply(self, input: Tensor, hx: Tensor | None = None) -> Result:
        require_float(input)
        require_rank(
            input, "N, C", help=f"a cell takes one step; {self.type.removesuffix('Cell')} takes a sequence"
        )
        batch, width = input.shape
        state = Tensor((batch, self.hidden_size), features=1)
        _check_state(hx, "hx", state.shape)
        weights = _gate_weights(self, width, self.hidden_size)
        return Result(
            state,
            inferred={"input_size": width},
            weights=weights,
            macs=batch * _matrix_elements(weights),
            saved=state.elements * (self.words - (hx is not None)),
            reads=1,
        )


@LAYERS.add
class RNNCell(Cell):
    """One step of an Elman network."""

    gates = 1
    words = 1

    nonlinearity: Literal["tanh", "relu"] = "tanh"


@LAYERS.add
class GRUCell(Cell):
    """One step of a gated recurrent unit."""

    gates = 3
    words = 6


@LAYERS.add
class LSTMCell(Cell):
    """One step of long short-term memory. It gives the hidden state, and NAME.c the cell state."""

    gates = 4
    words = 5

    def apply(self, input: Tensor, hx: Tensor | None = None, cx: Tensor | None = None) -> Result:
        result = super().apply(input, hx)
        assert result.output
        _check_state(cx, "cx", result.output.shape)
        return result._replace(ports={"c": result.output})

    def code(self, site: Site) -> list[str]:
        given = [site.inputs[port] for port in ("hx", "cx") if port in site.inputs]
        arguments = [site.inputs["input"]]
        if given:
            zeros = f"torch.zeros_like({given[0]})"
            arguments.append(_pair([site.inputs.get(port, zeros) for port in ("hx", "cx")]))
        return [f"{site.result()}, {site.result('c')} = {call(site, site.module, *arguments)}"]


def _pair(names: list[str]) -> str:
    return f"({', '.join(names)})" if names[1:] else names[0]


def _gate_weights(layer: Recurrent | Cell, width: Dim, state: int) -> dict[str, Weight]:
    rows = layer.gates * layer.hidden_size
    weights = {"weight_ih": Weight((rows, width)), "weight_hh": Weight((rows, state))}
    return weights | ({"bias_ih": Weight((rows,)), "bias_hh": Weight((rows,))} if layer.bias else {})


def _matrix_elements(weights: Mapping[str, Weight]) -> Dim:
    return sum(product(weight.shape) for weight in weights.values() if len(weight.shape) == 2)


def _check_state(state: Tensor | None, port: str, *shapes: Shape) -> None:
    if state is None:
        return
    if not any(same_shape(state.shape, shape) for shape in shapes):
        code = "shape-mismatch" if state.rank in map(len, shapes) else "rank-mismatch"
        message = f"needs {port} as {' or '.join(map(show_shape, shapes))}, but receives {state}"
        help = 'a mask goes by name: from = { input = "...", key_padding_mask = "..." }'
        raise Fault(code, message, help if state.dtype == "bool" else None)
    require_float(state)
