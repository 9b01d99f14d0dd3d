"""Rewrites that keep a model's results and gradients, up to rounding. Each reads traits, never type names."""

from __future__ import annotations

from nnspec.graph import Call, Family, Trait, Value
from nnspec.graph.dims import usual
from nnspec.lowering.layers import as_kernel, function_of, twin, with_traits, within
from nnspec.lowering.program import Changes, Program, first_input, halves, has

# Below these sizes for one batch, a kernel's extra calls cost more than it saves.
_LEAST_POOLED = 64_000
_LEAST_RECTIFIED = 200_000
_LEAST_DROPPED = 8192
_LEAST_ATTENDED = 6_000_000


def pool_first(program: Program) -> Changes:
    """max-pool before the activation, which then has fewer values to work on"""
    for call in program.calls:
        if has(call, Trait.MONOTONE) and len(call.inputs) == 1 and (pool := program.pool_after(call)):
            pooled = twin(pool.output)
            yield call, []
            activation = call._replace(inputs=dict.fromkeys(call.inputs, pooled), outputs={"": pool.output})
            early = dict.fromkeys(pool.inputs, first_input(call))
            yield pool, [pool._replace(inputs=early, outputs={**pool.outputs, "": pooled}), activation]


def halving(program: Program) -> Changes:
    """2 x 2 max-pools as elementwise maxima"""
    for call in program.calls:
        if not (has(call, Trait.MAX_POOL) and program.uses_plain_result_only(call) and halves(call)):
            continue
        source = first_input(call)
        # With few channels, the innermost loop is too short for a vector.
        if (
            source.tensor.is_float
            and usual(source.shape[1]) > 4
            and program.elements(source) >= _LEAST_POOLED
        ):
            if rectifier := program.rectifier_after(call):
                both = as_kernel(call, "halve", rectified=True)._replace(outputs={"": rectifier.output})
                yield call, []
                yield rectifier, [with_traits(both, Trait.KEEPS_OUTPUT)]
            else:
                yield call, [as_kernel(call, "halve")._replace(outputs={"": call.output})]


def word_dropout(program: Program) -> Changes:
    """dropout masks cut from 64-bit random words"""
    for call in program.calls:
        if program.training and has(call, Trait.DROPOUT) and program.elements(call.output) >= _LEAST_DROPPED:
            yield call, [as_kernel(call, "drop_out", takes_module=True)]


def attention(program: Program) -> Changes:
    """attention without copies between layouts, and with the faster dropout"""
    # In evaluation PyTorch has a fused path of its own, which a mode would turn off.
    for call in program.calls if program.training else ():
        if call.layer.family == Family.ATTENTION and program.work(call) >= _LEAST_ATTENDED:
            yield call, [within(call, "Inside()")]


def recurrence(program: Program) -> Changes:
    """recurrent layers with only the state's own arithmetic in their loop"""
    for call in program.calls if program.training else ():
        is_sequence = call.layer.family == Family.RECURRENT and first_input(call).tensor.rank == 3
        # oneDNN has a kernel for the layer with four gates.
        if is_sequence and program.written(call).gates < 4:
            yield call, [within(call, "Inside()")]


def in_place(program: Program) -> Changes:
    """ReLU in place, where nothing else needs its input"""
    for call in program.calls:
        if (rectifier := program.rectifier_after(call)) and _is_disposable(call, call.output):
            is_large = program.device == "cpu" and program.elements(call.output) >= _LEAST_RECTIFIED
            yield rectifier, [as_kernel(rectifier, "rectify" if is_large else "torch.relu_")]


def _is_disposable(call: Call, result: Value) -> bool:
    traits = call.layer.traits
    # Past two axes a Linear gives a view, and autograd would copy all of it to undo a change in place.
    is_fresh = Trait.AFFINE in traits and result.tensor.rank == 2
    is_fresh = is_fresh or not traits.isdisjoint({Trait.CONVOLVES, Trait.CENTRES, Trait.MAX_POOL})
    is_fresh = is_fresh or (Trait.SUM in traits and bool(len(call.inputs) > 1 or function_of(call)))
    return is_fresh and traits.isdisjoint({Trait.KEEPS_OUTPUT, Trait.VIEW})
