"""A call of a PyTorch function as steps: a catalog entry of its name where there is one, else a formula."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from nnspec.catalog.layers.einsum import Einsum
from nnspec.catalog.layers.expr.functions import FUNCTIONS
from nnspec.catalog.layers.expr.reductions import REDUCTIONS
from nnspec.catalog.layers.stochastic_depth import StochasticDepth
from nnspec.convert.importing import rearranging
from nnspec.convert.importing.arguments import by_name, module_arguments, twin_of
from nnspec.convert.importing.formulas import Formulas, operator_form
from nnspec.convert.importing.layers import apply_layer
from nnspec.convert.importing.program import Program, sizes_of
from nnspec.convert.importing.steps import Step, Unsupported, numbered, run_on_meta
from nnspec.graph import Family, Layer, Trait
from nnspec.validator.wiring import ports_of

_SYNONYMS = {"concat": "cat", "concatenate": "cat", "data": "detach", "bmm": "matmul", "mm": "matmul"}
_SYNONYMS |= {
    "linalg_vector_norm": "norm",
    "linalg_norm": "norm",
    "special_expit": "sigmoid",
    "absolute": "abs",
}
_CONVERSIONS = {"contiguous", "clone", "requires_grad", "to", "type", "type_as"}
_CONVERSIONS |= {"float", "long", "int", "bool"}
_COUNTER = "num_batches_tracked"
_NOISE = {"randn": "randn_like", "normal_": "randn_like", "rand": "rand_like", "uniform_": "rand_like"}
_NOISE |= {name: name for name in ("randn_like", "rand_like")}


class Functions:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._formulas = Formulas(program)
        self._survivals: dict[int, tuple[torch.Tensor, float, str]] = {}
        """Masks that keep each sample with some probability, as a module like DropPath draws them."""
        self._parts: dict[int, tuple[torch.Tensor, Any]] = {}
        """For the result of indexing, the whole tensor and the index."""

    def apply(
        self, func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[], Any]
    ) -> Any:
        program, first = self._program, args[0] if args else next(iter(kwargs.values()))
        in_place = bool(re.fullmatch(r"[a-z]\w*[a-z0-9]_|__i(add|sub|mul|truediv|div|pow|and|or)__", name))
        if name == "__setitem__":
            return self._assign(*args)
        if name in ("zero_", "fill_") and id(first) in self._parts:
            self._formulas.fill(*self._parts[id(first)], *(args[1:] or [0]))
            return first
        # A norm's layer counts its batches itself.
        if in_place and program.state.keys.get(id(first), ("",))[-1] == _COUNTER:
            return first
        if in_place and (not first.is_meta or id(first) in program.state.keys):
            raise Unsupported("changes a weight, a buffer or a constant in place")
        name = (name[3:-2] if name.startswith("__") else name[:-1]) if in_place else name.strip("_")
        name = _SYNONYMS.get(name, name)
        if any(id(each) in self._survivals for each in args):
            return self._drop_samples(name, args, run)
        if name in _CONVERSIONS:
            return self._formulas.convert(first, run)
        if translate := rearranging.translation(name):
            result = translate(program, func, args, kwargs, run)
            if name == "getitem":
                self._parts[id(result)] = (first, args[1])
            return result
        if form := operator_form(name, kwargs):
            operands = [*args, *(value for key, value in kwargs.items() if key in ("input", "other"))]
            return self._formulas.operator(form, operands, run)
        if name == "einsum":
            return self._einsum(args, run)
        entry = twin_of(name)
        if entry is None and name.endswith("_norm"):
            entry = twin_of(f"{name}{max(first.dim() - 2, 1)}d")
        if name in ("size", "shape") or (entry is None and name not in FUNCTIONS):
            return self._unknown(run)
        given = by_name(func, name, args, kwargs)
        if name == "cat":
            # Code that collects tensors, as a cache of keys does, may start from an empty one.
            given["tensors"] = [each for each in given["tensors"] if each.numel()]
            run = partial(run_on_meta, torch.cat, (), given)
        if entry and (name not in REDUCTIONS.keys() | {"max", "min"} or self._is_of_a_sample(given)):
            return self._twin(entry, name, given, run)
        return self._formulas.call(name, given, run)

    def draw(self, name: str, args: Sequence[Any], result: torch.Tensor) -> torch.Tensor:
        """Random numbers that were drawn without reading a traced tensor."""
        program = self._program
        if name == "bernoulli_" and isinstance(args[-1], float) and result.numel() in (1, program.batch):
            mask = result.to("meta")
            self._survivals[id(mask)] = (mask, args[-1], "row" if result.numel() > 1 else "batch")
            return mask
        has_options = name.endswith("_") and args[1:] not in ((), (0, 1))
        if name not in _NOISE or has_options or program.batch_axis(result.shape) is None:
            raise Unsupported("draws random numbers that no layer of a spec draws")
        sizes = program.sample(result.shape)
        known = (value for step in reversed(program.steps) for value in step.inputs.values())
        like = next((value for value in known if sizes_of(value) == sizes and value.tensor.is_float), None)
        noise: torch.Tensor = result.to("meta")
        like = like or program.read(torch.zeros_like(result))
        program.bind(noise, program.formula(f"{_NOISE[name]}({{0}})", [like]))
        return noise

    def _assign(self, whole: torch.Tensor, index: Any, value: Any) -> None:
        if id(whole) in self._program.state.keys:
            raise Unsupported("changes a weight or a buffer in place")
        if not isinstance(value, torch.Tensor):
            self._formulas.fill(whole, index, value)
            return
        # `x[:, 0] += 1` has changed x through a view, but only in the part that is now assigned.
        source, place = self._parts.get(id(value), (None, None))
        if source is whole and place is index:
            self._program.excuse_change(whole)
        rearranging.assign(self._program, whole, index, value)

    def _drop_samples(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        mask, *others = sorted(args, key=lambda each: id(each) not in self._survivals)
        _, survival, mode = self._survivals[id(mask)]
        if name == "mul" and isinstance(others[0], torch.Tensor):
            value, result = self._program.read(others[0]), run()
            arguments = {"p": round(1 - survival, 15), "mode": mode}
            self._program.bind(result, self._program.one(StochasticDepth, arguments, value))
            return result
        result = run()
        if isinstance(result, torch.Tensor):
            self._survivals[id(result)] = (result, survival, mode)
        return result

    def _unknown(self, run: Callable[[], Any]) -> Any:
        """Questions such as `x.size()` need no step."""
        try:
            result = run()
        except Exception:
            raise Unsupported("has no layer in a spec") from None
        parts = result if isinstance(result, list | tuple) else [result]
        if any(isinstance(part, torch.Tensor) for part in parts):
            raise Unsupported("has no layer in a spec")
        return result

    def _is_of_a_sample(self, given: Mapping[str, Any]) -> bool:
        """Whether a reduction names its axes, and leaves the batch alone."""
        dim = given.get("dim")
        axes = self._program.axis(dim if isinstance(dim, list | tuple) else [dim or 0], given["input"].shape)
        return dim is not None and 0 not in axes

    def _einsum(self, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        program, (equation, *tensors) = self._program, args
        tensors = list(tensors[0]) if isinstance(tensors[0], list | tuple) else tensors
        inputs, result = numbered(map(program.read, tensors)), run()
        left, arrow, right = equation.replace(" ", "").partition("->")
        terms = []
        for term, tensor in zip([*left.split(","), right], [*tensors, result], strict=True):
            axis = program.batch_axis(tensor.shape)
            terms.append(
                term[axis] + term[:axis] + term[axis + 1 :] if axis and term and "." not in term else term
            )
        equation = ",".join(terms[:-1]) + arrow + terms[-1]
        program.give([result], program.place(Step(Einsum, {"equation": equation}, inputs)))
        return result

    def _twin(self, entry: type[Layer], name: str, given: dict[str, Any], run: Callable[[], Any]) -> Any:
        program, first = self._program, next(iter(given.values()))
        training = given.pop("training", None)
        if entry.family == Family.DROPOUT and training is not None:
            if not training:
                return first
            if not program.state.model.training:
                raise Unsupported("drops values in evaluation too; pass it training=self.training")
        if "dim" in entry.argument_names() and not hasattr(entry, "dim"):
            given.setdefault("dim", 0)
        if given.get("dtype") == torch.float32:
            del given["dtype"]
        ports = ports_of(entry).names
        weights = {
            key: value
            for key, value in list(given.items())[1:]
            if isinstance(value, torch.Tensor) and value.is_meta and key not in ports
        }
        step = Step(entry, hint=name)
        if weights:
            keys = {key: program.state.keys.get(id(value), ()) for key, value in weights.items()}
            path = next(iter(keys.values()))[:-1]
            owned = {key[len(path) :] for key in program.state.real if key[: len(path)] == path}
            is_layer = all(key == (*path, own) for own, key in keys.items()) and bool(path)
            module = program.state.modules[path]
            step.path, step.arguments = path, module_arguments(entry, module)
            required = [key for key in entry.argument_names() if not hasattr(entry, key)]
            has_arguments = all(key in step.arguments or key in given for key in required)
            if not (is_layer and has_arguments and owned - {(_COUNTER,)} == {(k,) for k in keys}):
                return self._formulas.spelled_out(name, given, run)
            given = {key: value for key, value in given.items() if key not in weights}
        elif Trait.MATMUL in entry.traits and "weight" in given:
            return self._formulas.spelled_out(name, given, run)
        for flag, weight in (("bias", "bias"), ("affine", "weight"), ("elementwise_affine", "weight")):
            if flag in entry.argument_names() and (weights or flag != "bias"):
                step.arguments[flag] = weight in weights
        return apply_layer(program, step, given, run)
