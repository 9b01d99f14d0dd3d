"""The layers that rewrites put into a Graph. No spec can name them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnspec.emitter.text import indented
from nnspec.graph import Call, Family, Layer, Site, Trait, Value


class Kernel(Layer):
    """A call of a function in `kernels`."""

    family = Family.MATH

    function: str
    takes_module: bool
    options: Mapping[str, Any]

    def code(self, site: Site) -> str:
        options = [f"{name}={site.literal(value)}" for name, value in self.options.items()]
        module = [site.module] if self.takes_module else []
        return f"{self.function}({', '.join([*module, *site.inputs.values(), *options])})"


class Within(Layer):
    """A layer that runs inside a context manager."""

    family = Family.MATH

    inner: Layer
    manager: str

    def code(self, site: Site) -> list[str]:
        code = self.inner.code(site)
        return [
            f"with {self.manager}:",
            *indented([f"{site.result()} = {code}"] if isinstance(code, str) else code),
        ]


def _like(layer: Layer, original: Layer) -> Layer:
    """Later rewrites read the traits of what a layer stands for."""
    return layer.replace(family=original.family, traits=original.traits)


def with_traits(call: Call, *traits: Trait) -> Call:
    return call._replace(layer=call.layer.replace(traits=frozenset(traits)))


def as_kernel(call: Call, function: str, takes_module: bool = False, **options: Any) -> Call:
    kernel = Kernel(function=function, takes_module=takes_module, options=options)
    return call._replace(layer=_like(kernel, call.layer))


def refined(call: Call, function: str = "", **options: Any) -> Call:
    """A kernel's call with more options, and perhaps with another function that takes them."""
    kernel = call.layer
    assert isinstance(kernel, Kernel)
    return as_kernel(call, function or kernel.function, kernel.takes_module, **{**kernel.options, **options})


def function_of(call: Call) -> str:
    """Empty where the call is not a kernel's."""
    return call.layer.function if isinstance(call.layer, Kernel) else ""


def within(call: Call, manager: str) -> Call:
    return call._replace(layer=_like(Within(inner=call.layer, manager=manager), call.layer))


def step(function: str, source: Value, result: Value, owner: str = "") -> Call:
    """A new call between two values. With an owner, the kernel gets that module."""
    kernel = Kernel(function=function, takes_module=bool(owner), options={})
    return Call(result.path, owner, kernel, {"input": source}, {"": result})


def twin(value: Value) -> Value:
    return Value(value.tensor, value.path, value.port)
