"""The rewrites of convolutions. `channels_last` makes each a kernel, and the others refine that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nnspec.catalog.layers.base import per_axis
from nnspec.graph import Call, Trait
from nnspec.graph.dims import product, usual
from nnspec.lowering.kernels.waves import Geometry
from nnspec.lowering.layers import as_kernel, function_of, refined, step, twin, with_traits
from nnspec.lowering.program import Changes, Program, first_input, halves, has

# Below these sizes for one batch, a kernel's extra calls cost more than it saves.
_LEAST_FLATTENED = 8192
_LEAST_BIASED = 200_000
_LEAST_NORMALIZED = 1_000_000
_LEAST_WORK = 2_000_000

_VECTOR = 16
_MOST_POSITIONS = 16
_WIDE = 128


def channels_last(program: Program) -> Changes:
    """convolutions on channels-last tensors"""
    for call in program.calls if any(has(call, Trait.CONVOLVES) for call in program.calls) else ():
        if has(call, Trait.CONVOLVES):
            yield call, [as_kernel(call, "convolve", takes_module=True)]
        elif program.training and program.device == "cpu" and _flattens_images(program, call):
            yield call, [as_kernel(call, "flatten")]


def _flattens_images(program: Program, call: Call) -> bool:
    if not has(call, Trait.VIEW, Trait.REARRANGES) or len(call.inputs) != 1 or list(call.outputs) != [""]:
        return False
    source = first_input(call)
    is_large = source.tensor.rank == 4 and program.elements(source) >= _LEAST_FLATTENED
    is_row = call.output.shape == (source.shape[0], product(source.shape[1:]))
    return is_large and is_row and source.tensor.is_float


def _convolutions(program: Program) -> list[Call]:
    return [call for call in program.calls if function_of(call) and has(call, Trait.CONVOLVES)]


def _plain_convolutions(program: Program) -> Iterator[tuple[Call, Any]]:
    """Those that are still computed directly, each with its arguments."""
    for call in _convolutions(program):
        layer = program.written(call)
        is_plain = (layer.groups, per_axis(layer, "dilation", 2), layer.padding_mode) == (1, (1, 1), "zeros")
        if is_plain and function_of(call) == "convolve":
            yield call, layer


def fourier(program: Program) -> Changes:
    """wide convolutions as products of waves, with fewer multiplications"""
    # A wave is a sum over a whole image, which fp16's range may not hold.
    for call, layer in (
        _plain_convolutions(program) if program.traffic and program.precision != "fp16" else ()
    ):
        source, result = first_input(call).shape[2:], call.output.shape[2:]
        if per_axis(layer, "stride", 2) == (1, 1) and all(isinstance(size, int) for size in source):
            sizes: Any = source, per_axis(layer, "kernel_size", 2), result
            geometry = Geometry(*sizes)
            least = geometry.least_batch(layer.in_channels, layer.out_channels, program.traffic)
            if least and least <= program.graph.recipe.train.batch_size:
                yield call, [refined(call, "convolve_waves", least_batch=least)]


def small_maps(program: Program) -> Changes:
    """wide convolutions of small maps as one matrix product"""
    for call, layer in _plain_convolutions(program):
        # A convolution kernel rearranges its weights at every call, which few positions do not repay.
        is_small = usual(product(call.output.shape[2:])) <= _MOST_POSITIONS and layer.in_channels >= _WIDE
        if is_small and not isinstance(layer.padding, str):
            # Its result is a view, which later rewrites must not change in place.
            yield call, [with_traits(refined(call, "convolve_as_product"), Trait.MATMUL)]


def _unstrided_convolutions(program: Program) -> Iterator[tuple[Call, Any]]:
    for call, layer in _plain_convolutions(program):
        if (
            per_axis(layer, "stride", 2) == (1, 1)
            and not isinstance(layer.padding, str)
            and program.work(call) >= _LEAST_WORK
        ):
            yield call, layer


def few_outputs(program: Program) -> Changes:
    """a first convolution with few filters and its max-pool as one, on four pixels at once"""
    for call, layer in _unstrided_convolutions(program):
        # The fused kernel is slow to find its input's gradient, which the first layer need not.
        pool, is_first = program.pool_after(call), first_input(call) in program.graph.inputs.values()
        if is_first and layer.out_channels < _VECTOR and pool and halves(pool):
            last = program.rectifier_after(pool) or pool
            fused = refined(call, "convolve_and_halve", rectified=last is not pool)
            yield from ((gone, []) for gone in (call, pool) if gone is not last)
            yield last, [with_traits(fused._replace(outputs={"": last.output}), Trait.VIEW)]


def few_inputs(program: Program) -> Changes:
    """the gradient of a convolution's few input channels, for all rows of the filter at once"""
    for call, layer in _unstrided_convolutions(program) if program.training else ():
        is_inner = first_input(call) not in program.graph.inputs.values()
        if is_inner and layer.in_channels <= _VECTOR // 2 and per_axis(layer, "kernel_size", 2)[0] > 1:
            yield call, [refined(call, few_inputs=True)]


def idle_bias(program: Program) -> Changes:
    """no gradient pass for a bias that BatchNorm cancels"""
    for call in _convolutions(program) if program.training else ():
        norm = program.only_reader(call)
        cancels = norm and has(norm, Trait.CENTRES) and not program.graph.modules[norm.owner].frozen
        if cancels and program.owns(call, "bias"):
            yield call, [refined(call, bias="idle")]


def late_bias(program: Program) -> Changes:
    """a convolution's bias added after its max-pool"""
    for call in _convolutions(program):
        pool, is_fp32 = program.pool_after(call), "dtype" not in getattr(call.layer, "options", {})
        if pool and is_fp32 and program.owns(call, "bias") and program.elements(call.output) >= _LEAST_BIASED:
            pooled = twin(pool.output)
            yield call, [refined(call, bias="later")]
            biased = with_traits(step("add_bias", pooled, pool.output, call.owner), Trait.SUM)
            yield pool, [pool._replace(outputs={**pool.outputs, "": pooled}), biased]


def narrow_norm(program: Program) -> Changes:
    """BatchNorm of few channels on several pixels at once"""
    convolved = {call.output for call in _convolutions(program)}
    for call in program.calls if program.training else ():
        follows = has(call, Trait.CENTRES) and first_input(call) in convolved
        is_narrow = (
            follows and usual(call.output.shape[1]) <= _VECTOR and program.owns(call, "weight", "bias")
        )
        if is_narrow and program.elements(call.output) >= _LEAST_NORMALIZED:
            yield call, [as_kernel(call, "normalize", takes_module=True)]
