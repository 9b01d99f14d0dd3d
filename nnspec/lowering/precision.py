"""Mixed precision: which calls run in 16 bits, and where their results return to fp32."""

from __future__ import annotations

from collections import Counter

import torch

from nnspec.catalog.layers.base import per_axis
from nnspec.graph import Call, Family, Trait, Value
from nnspec.lowering.hardware import has_native_bf16
from nnspec.lowering.layers import as_kernel, function_of, refined, step, twin, within
from nnspec.lowering.program import Changes, Program

_DTYPES = {"bf16": "bfloat16", "fp16": "float16"}
_LEAST_WORK = 4_000_000
_LEAST_USES = 16
"""How often a batch must use each weight for the product to repay casting it."""
_CARRIERS = frozenset(
    {Trait.MAX_POOL, Trait.DROPOUT, Trait.CENTRES, Trait.SUM, Trait.PRODUCT, Trait.REARRANGES}
)
_SATURATING = frozenset({Trait.UNIT_RANGE, Trait.SIGNED_UNIT_RANGE})


def halved_calls(program: Program) -> list[Call]:
    """The large products, but for the output layers and those that read raw numeric features."""
    products = {
        id(c) for c in program.calls if Trait.MATMUL in c.layer.traits and c.layer.family != Family.CUSTOM
    }
    raw = {
        value for value in program.graph.inputs.values() if value.tensor.is_float and value.tensor.rank < 4
    }
    final = set(program.outputs)
    for call in program.calls:
        if id(call) not in products and not raw.isdisjoint(call.inputs.values()):
            raw.update(call.outputs.values())
    for call in reversed(program.calls):
        if id(call) not in products and not final.isdisjoint(call.outputs.values()):
            final.update(call.inputs.values())
    weights: Counter[str] = Counter()
    for parameter in program.graph.parameters.values():
        weights[parameter.module] += parameter.weight.elements
    return [
        call
        for call in program.calls
        if id(call) in products
        and raw.isdisjoint(call.inputs.values())
        and final.isdisjoint(call.outputs.values())
        and not (program.device == "cpu" and _needs_fp32_on_cpu(program, call))
        and program.work(call) >= max(_LEAST_WORK, _LEAST_USES * weights[call.owner])
    ]


def _needs_fp32_on_cpu(program: Program, call: Call) -> bool:
    """Of the depthwise convolutions, oneDNN finds only the plainest one's gradients quickly.

    Its recurrent kernel fails in any 16-bit type that the processor lacks.
    """
    if call.layer.family == Family.RECURRENT:
        return program.precision == "fp16" or not has_native_bf16(torch.device("cpu"))
    layer = program.written(call) if call.layer.family == Family.CONVOLUTION else None
    if layer is None or not 1 < layer.groups == layer.in_channels:
        return False
    if Trait.CONVOLVES not in call.layer.traits or layer.out_channels != layer.groups:
        return True
    window = [per_axis(layer, key, 2) for key in ("kernel_size", "stride", "dilation")]
    return window != [(3, 3), (1, 1), (1, 1)]


def mixed_precision(program: Program) -> Changes:
    """large products in 16 bits; weights, the output layer, raw features and the loss stay in fp32"""
    if not program.training or program.precision not in _DTYPES:
        return
    dtype, halved = _DTYPES[program.precision], {id(call) for call in halved_calls(program)}
    weighted = {parameter.module for parameter in program.graph.parameters.values()}
    narrow: set[Value] = set()
    widened: dict[Value, Value] = {}
    for call in program.calls:
        reads_narrow = [value for value in call.inputs.values() if value in narrow]
        if id(call) in halved:
            narrow.update(call.outputs.values())
            yield call, [_halved(call, dtype, program.device)]
        elif (
            reads_narrow
            and _carries(call)
            and (call.owner not in weighted or Trait.CENTRES in call.layer.traits)
        ):
            narrow.update(value for value in call.outputs.values() if value.tensor.is_float)
        elif reads_narrow:
            new = {value: twin(value) for value in reads_narrow if value not in widened}
            widened |= new
            inputs = {port: widened.get(value, value) for port, value in call.inputs.items()}
            yield (
                call,
                [*(step("torch.Tensor.float", *pair) for pair in new.items()), call._replace(inputs=inputs)],
            )


def _halved(call: Call, dtype: str, device: str) -> Call:
    if function_of(call):
        return refined(call, dtype=dtype)
    if Trait.AFFINE in call.layer.traits:
        return as_kernel(call, "affine", takes_module=True, dtype=dtype)
    # A cached copy of a weight would go stale at the optimizer's next step.
    return within(call, f"torch.autocast({device!r}, torch.{dtype}, cache_enabled=False)")


def _carries(call: Call) -> bool:
    """Whether the layer is accurate in 16 bits, so that a value may stay narrow through it."""
    traits = call.layer.traits
    if call.layer.family == Family.ACTIVATION:
        # The CPU has no random activation in fp16.
        return Trait.ELEMENTWISE in traits and traits.isdisjoint({*_SATURATING, Trait.RANDOM})
    return not traits.isdisjoint(_CARRIERS) and call.layer.family != Family.CUSTOM
