"""What the layer families share: the catalog, the torch.nn base class and common checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nnspec.catalog.registry import Catalog
from nnspec.diagnostics import Fault
from nnspec.graph import Construct, Dim, Layer, Shape, Site, Sym, Tensor, Trait, Weight
from nnspec.graph.dims import product, same, show_shape, show_size, usual

LAYERS: Catalog[Layer] = Catalog(
    "layer",
    habits={
        "Dense": "Linear",
        "FullyConnected": "Linear",
        "Concatenate": "Concat",
        "Cat": "Concat",
        "Multiply": "Mul",
        "LayerNormalization": "LayerNorm",
        "GroupNormalization": "GroupNorm",
        "SimpleRNN": "RNN",
        **{f"UpSampling{n}D": "Upsample" for n in (1, 2, 3)},
        **{f"ZeroPadding{n}D": f"ZeroPad{n}d" for n in (1, 2, 3)},
        **{f"GlobalAveragePooling{n}D": f"AdaptiveAvgPool{n}d" for n in (1, 2, 3)},
        **{f"GlobalMaxPooling{n}D": f"AdaptiveMaxPool{n}d" for n in (1, 2, 3)},
        **{f"MaxPooling{n}D": f"MaxPool{n}d" for n in (1, 2, 3)},
        **{f"AveragePooling{n}D": f"AvgPool{n}d" for n in (1, 2, 3)},
        **{f"Conv{n}DTranspose": f"ConvTranspose{n}d" for n in (1, 2, 3)},
        **{f"SpatialDropout{n}D": f"Dropout{n}d" for n in (1, 2, 3)},
    },
)


LAYOUTS = ("N, C", "N, C, L", "N, C, H, W", "N, C, D, H, W")
"""Channels-first layouts, by their number of spatial axes."""


class TorchLayer(Layer):
    """A class of torch.nn under its own name. Only the arguments that were given are passed on."""

    fixed: ClassVar[dict[str, Any]] = {}
    """Arguments that nnspec always passes, such as `batch_first`."""
    withheld: ClassVar[tuple[str, ...]] = ("inplace",)
    """Arguments that the constructor never gets. Only the lowering knows where working in place is safe."""
    kept_as: ClassVar[dict[str, str]] = {}
    """The attribute that an argument is read back from, where the module does not keep it under its name."""

    @property
    def passed(self) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name not in self.withheld} | self.fixed

    def constructor(self) -> Construct | None:
        return Construct(f"nn.{self.type}", self.passed)


class FunctionalTwin(TorchLayer):
    """A layer that becomes a call of its function when one of its sizes is read at run time."""

    function: ClassVar[str]

    @property
    def varies(self) -> bool:
        values = (value if isinstance(value, list) else [value] for value in self.passed.values())
        return any(isinstance(item, Sym) for value in values for item in value)

    def constructor(self) -> Construct | None:
        return None if self.varies else super().constructor()

    def code(self, site: Site) -> str | list[str]:
        return self.function_call(site) if self.varies else super().code(site)

    def function_call(self, site: Site, **extra: Any) -> str:
        return call(site, self.function, *site.inputs.values(), **(self.passed | extra))


def call(site: Site, callee: str, /, *variables: str, **values: Any) -> str:
    """Source for a call with variables by position and values by keyword."""
    keywords = (f"{name}={site.literal(value)}" for name, value in values.items())
    return f"{callee}({', '.join((*variables, *keywords))})"


class _ConditionalTraits:
    def __init__(self, always: frozenset[Trait], tests: dict[Trait, Callable[[Any], bool]]) -> None:
        self.always, self.tests = always, tests

    def __get__(self, layer: Layer | None, _: type) -> frozenset[Trait]:
        return self.always | {trait for trait, test in self.tests.items() if layer and test(layer)}


def traits_with(always: frozenset[Trait], tests: dict[Trait, Callable[[Any], bool]]) -> Any:
    """For `traits`, where some hold only for some arguments. The class itself shows those in `always`."""
    return _ConditionalTraits(always, tests)


def require_float(tensor: Tensor) -> None:
    if not tensor.is_float:
        help = 'ids go through an Embedding first; numbers need dtype = "float32" on their input'
        raise Fault("dtype-mismatch", f"needs floating-point input, but receives {tensor.dtype}", help)


def require_rank(tensor: Tensor, *layouts: str, help: str | None = None) -> None:
    """Each layout names the axes of one accepted rank: "N, C, H, W"."""
    if all(tensor.rank != layout.count(",") + 1 for layout in layouts):
        expected = " or ".join(f"[{layout}]" for layout in layouts)
        raise Fault("rank-mismatch", f"expects {expected}, but receives {tensor}", help)


def require_least_rank(tensor: Tensor, layout: str, help: str | None = None) -> None:
    """Accepts the axes that the layout names, and any more."""
    if tensor.rank <= layout.count(","):
        raise Fault("rank-mismatch", f"expects at least [{layout}], but receives {tensor}", help)


def require_spatial(layer: Layer, tensor: Tensor, *counts: int) -> None:
    """Requires a batch, channels and so many spatial axes. PyTorch would take one axis less as unbatched."""
    if tensor.rank - 2 not in counts:
        require_rank(tensor, *(LAYOUTS[count] for count in counts), help=rank_help(layer, tensor, counts[-1]))


def rank_help(layer: Layer, tensor: Tensor, spatial: int) -> str:
    has = tensor.rank - 2
    sibling = LAYERS.get(layer.type.replace(f"{spatial}d", f"{max(has, 1)}d"))
    options = [f"use {sibling.__name__}"] if has > 0 and sibling and sibling is not type(layer) else []
    if has == spatial - 1:
        with_channel = show_shape((1, *map(usual, tensor.shape[1:])))
        options.append(f"add a channel axis, to make each sample {with_channel} (Unsqueeze with dim = 1)")
    elif has > spatial:
        options.append(f"merge axes with Flatten (start_dim = {spatial + 1})")
    else:
        options.append("move it before the Flatten, or restore the axes with Unflatten or Reshape")
    return ", or ".join(options)


def axis_index(tensor: Tensor, dim: int, key: str = "dim", extra: int = 0) -> int:
    """`dim` counted from the front. `extra` is the number of axes that the layer adds."""
    rank = tensor.rank + extra
    if not -rank <= dim < rank:
        help = f"{key} lies from {-rank} to {rank - 1} here, where axis 0 is the batch"
        raise Fault("bad-value", f"has {key} = {dim}, but receives {tensor}", help, key)
    return dim % rank


def per_axis(layer: Layer, key: str, count: int, default: Any = None) -> tuple[Any, ...]:
    """An argument that is one value for all axes or a list of one for each. `default` stands in for None."""
    value = getattr(layer, key)
    if value is None:
        return tuple(default)
    if not isinstance(value, list):
        return (value,) * count
    if len(value) != count:
        help = f"give one number, or a list of {count}"
        raise Fault("bad-value", f"has {len(value)} values in {key}, but needs {count}", help, key)
    return tuple(value)


def compact(values: Sequence[Any]) -> Any:
    """The inverse of `per_axis`: as a spec would write it."""
    return values[0] if len(set(values)) == 1 else list(values)


def require_divisible(size: Dim, divisor: int, key: str, what: str) -> None:
    """`what` tells of the size, with {} in its place: "receives {} channels"."""
    if not same(size % divisor, 0):
        options = ", ".join(map(str, near_divisors(usual(size), divisor)))
        message = f"{what.format(show_size(size))}, which {key} = {divisor} does not divide"
        raise Fault("not-divisible", message, f"{key} that divide {usual(size)}: {options}", key)


def near_divisors(number: int, near: int) -> list[int]:
    """Up to six divisors, in order. The search is bounded, since a spec may hold any number."""
    small = [k for k in range(1, min(number, 4096) + 1) if number % k == 0]
    divisors = {*small, *(number // k for k in small)}
    return sorted(sorted(divisors, key=lambda k: (abs(k - near), k))[:6])


def channels_first_help(tensor: Tensor) -> str:
    if tensor.rank == 3:
        return 'transpose first, with { type = "Transpose", dim0 = 1, dim1 = 2 }'
    order = [0, tensor.rank - 1, *range(1, tensor.rank - 1)]
    sample = show_shape([usual(tensor.shape[index]) for index in order[1:]])
    return (
        f'PyTorch puts channels first, as in {sample}; transpose with {{ type = "Permute", dims = {order} }}'
    )


def weight_and_bias(weight: Shape, bias: Shape | None) -> dict[str, Weight]:
    return {"weight": Weight(weight)} | ({} if bias is None else {"bias": Weight(bias)})


def channel_count(tensor: Tensor) -> Dim:
    """The number of feature maps in the batch."""
    return product(tensor.shape[:2])


def batch_axis_warnings(index: int, key: str = "dim") -> list[Fault]:
    if index:
        return []
    help = f"axis 0 is the batch; {key} = 1 is the first axis of a sample"
    return [Fault("mixes-samples", "works across the samples of a batch", help, key)]


def constant_warnings(count: Dim, help: str) -> list[Fault]:
    """For a layer that normalizes over `count` values."""
    message = "normalizes a single value, so its result never depends on its input"
    return [Fault("constant-result", message, help)] if count == 1 else []
