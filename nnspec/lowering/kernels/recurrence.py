"""GRU and Elman layers with a backward pass by hand.

PyTorch's CPU versions take some fifty operations for each step. Here the loop holds only what depends on
the step before, and everything else is done for all steps at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional as F

from nnspec.lowering.kernels.dropout import drop

_WORTH_HALVING = 8_000_000
"""Multiply-accumulates in a step's product that repay casting the state there and back."""


def _layers(
    unroll: Callable[..., Tensor],
    x: Tensor,
    initial: Tensor,
    weights: Sequence[Tensor],
    has_bias: bool,
    count: int,
    p: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor]:
    """Past `unroll`, the arguments and results are those of torch.gru."""
    x, each = x.transpose(0, 1) if batch_first else x, 4 if has_bias else 2
    finals: list[Tensor] = []
    is_halved = torch.is_autocast_enabled("cpu") and x.shape[1] * weights[1].numel() >= _WORTH_HALVING
    dtype = torch.get_autocast_dtype("cpu") if is_halved else weights[1].dtype
    for layer in range(count):
        x, outputs = drop(x, p, training) if layer else x, []
        for is_reversed in range(1 + bidirectional):
            of_input, of_state, *biases = weights[len(finals) * each :][:each]
            input_bias, state_bias = biases or (None, of_state.new_zeros(len(of_state)))
            gates = F.linear(x.flip(0) if is_reversed else x, of_input, input_bias).to(of_state.dtype)
            with torch.autocast("cpu", enabled=False):
                states = unroll(gates, initial[len(finals)].to(gates.dtype), of_state.to(dtype), state_bias)
            finals.append(states[-1])
            outputs.append(states.flip(0) if is_reversed else states)
        x = torch.cat(outputs, 2) if bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, torch.stack(finals)


def _add_product(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return total.addmm_(x, weight) if x.dtype == weight.dtype else total.add_(x.to(weight.dtype) @ weight)


def _all_states(gates: Tensor, initial: Tensor) -> Tensor:
    states = gates.new_empty(len(gates) + 1, *initial.shape)
    states[0] = initial
    return states


def _of_weights(of_gates: Tensor, states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    rows = of_gates.flatten(0, 1)
    return rows.to(weight.dtype).T @ states[:-1].flatten(0, 1).to(weight.dtype), rows.sum(0)


class _Gated(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, initial: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        size, states, transposed = initial.shape[1], _all_states(inputs, initial), weight.T.contiguous()
        # The reset gate, the update gate and the state's share of the candidate.
        gates = bias.expand_as(inputs).clone()
        gates[..., : 2 * size] += inputs[..., : 2 * size]
        candidates = inputs[..., 2 * size :].clone()
        steps = zip(
            states, states[1:], gates, gates[..., : 2 * size], *gates.chunk(3, 2), candidates, strict=False
        )
        for before, after, all_three, both, reset, update, share, candidate in steps:
            _add_product(all_three, before, transposed)
            both.sigmoid_()
            torch.lerp(candidate.addcmul_(reset, share).tanh_(), before, update, out=after)
        ctx.save_for_backward(states, gates, candidates, weight)
        return states[1:].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        states, gates, candidates, weight = ctx.saved_tensors
        reset, update, share = gates.chunk(3, 2)
        # How much the new state moves with each gate's sum.
        with_candidate = torch.ops.aten.tanh_backward(1 - update, candidates)
        with_reset = torch.ops.aten.sigmoid_backward(with_candidate * share, reset)
        with_update = torch.ops.aten.sigmoid_backward(states[:-1] - candidates, update)
        of_gates = torch.stack([with_reset, with_update, with_candidate * reset], 2)
        of_states = torch.cat([torch.zeros_like(states[:1]), gradient])
        steps = zip(
            of_states,
            of_states[1:],
            of_states[1:, :, None],
            of_gates,
            of_gates.flatten(2),
            update,
            strict=False,
        )
        for before, after, after_for_each, by_gate, joined, kept in reversed(list(steps)):
            by_gate.mul_(after_for_each)
            _add_product(before.addcmul_(after, kept), joined, weight)
        of_weights = _of_weights(of_gates.flatten(2), states, weight)
        torch.mul(with_candidate, of_states[1:], out=of_gates[:, :, 2])
        return of_gates.flatten(2), of_states[0], *of_weights


class _Elman(Function):
    @staticmethod
    def forward(
        ctx: Any, is_tanh: bool, inputs: Tensor, initial: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        states, transposed = _all_states(inputs, initial), weight.T.contiguous()
        torch.add(inputs, bias, out=states[1:])
        for before, after in pairwise(states):
            (torch.tanh_ if is_tanh else torch.relu_)(_add_product(after, before, transposed))
        ctx.save_for_backward(states, weight)
        ctx.is_tanh = is_tanh
        return states[1:].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight = ctx.saved_tensors
        slopes = 1 - states[1:].square() if ctx.is_tanh else states[1:].sign()
        of_states = torch.cat([torch.zeros_like(states[:1]), gradient])
        for (before, after), slope in reversed(list(zip(pairwise(of_states), slopes, strict=True))):
            _add_product(before, after.mul_(slope), weight)
        return None, of_states[1:], of_states[0], *_of_weights(of_states[1:], states, weight)


UNROLLED: dict[Any, Callable[..., Any]] = {
    torch.gru: partial(_layers, _Gated.apply),
    torch.rnn_tanh: partial(_layers, partial(_Elman.apply, True)),
    torch.rnn_relu: partial(_layers, partial(_Elman.apply, False)),
}
