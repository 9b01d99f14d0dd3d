"""The lowered model: rewritten calls, bound to the plain model's own modules."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nnspec.builder import bind
from nnspec.graph import Call, Family, Graph, Trait, Value
from nnspec.graph.dims import axes_of
from nnspec.lowering.kernels import KERNELS
from nnspec.lowering.layers import step, twin
from nnspec.lowering.planning import REWRITES, Plan, program_for, rewritten
from nnspec.lowering.program import Program


class Lowered(nn.Module):
    """Takes the inputs of `input_names`, and gives a tuple of results. The plain model owns every weight."""

    def __init__(self, program: Program, model: nn.Module, plan: Plan) -> None:
        super().__init__()
        self.model, self._plan = model, plan
        self.input_names = _inputs_needed(program)
        inputs = [program.graph.inputs[name] for name in self.input_names]
        self._run = bind(program.graph, model, program.calls, inputs, program.outputs, KERNELS)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with self._plan.products():
            return self._run(*inputs)


def lower(graph: Graph, model: nn.Module, plan: Plan, outputs: Sequence[Value], training: bool) -> Lowered:
    """For training it changes the layout of convolutions' weights, so it comes before the optimizer."""
    program = program_for(graph, outputs, training, plan)
    for name in filter(plan.rewrites.__contains__, REWRITES):
        program, _ = rewritten(program, name)
    plugins = [call for call in program.calls if call.layer.family == Family.CUSTOM]
    program = program.replacing({id(call): _on_contiguous_inputs(call) for call in plugins})
    if training and "channels_last" in plan.rewrites:
        for call in graph.calls:
            parameter = graph.parameters.get(f"{call.owner}.weight")
            if Trait.CONVOLVES in call.layer.traits and parameter and not parameter.parametrize:
                weight = model.get_parameter(parameter.path)
                weight.data = weight.data.to(memory_format=torch.channels_last)
    return Lowered(program, model, plan)


def _on_contiguous_inputs(call: Call) -> list[Call]:
    """A user's layer may call .view, which fails on the channels-last pictures of feeds and rewrites."""
    inputs = {port: twin(value) for port, value in call.inputs.items()}
    copies = [step("torch.Tensor.contiguous", call.inputs[port], new) for port, new in inputs.items()]
    return [*copies, call._replace(inputs=inputs)]


def _inputs_needed(program: Program) -> list[str]:
    """Those that are read, and those that alone tell the size of a named axis or of the batch."""
    read = {*program.outputs, *(value for call in program.calls for value in call.inputs.values())}
    inputs = program.graph.inputs
    made = [value for call in program.calls for value in call.outputs.values()]
    lacking = {name for value in made for size in value.shape for name in axes_of(size)}
    lacking -= {str(size) for value in inputs.values() if value in read for size in value.shape}
    names = []
    for name, value in inputs.items():
        tells = lacking.intersection(map(str, value.shape))
        lacking -= tells
        names += [name] if value in read or tells else []
    return names
