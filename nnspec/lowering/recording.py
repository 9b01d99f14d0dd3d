"""Notes down every operator that PyTorch runs, and where its operands came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nnspec.lowering.kernels.products import quickest

_READS_VALUES = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
_MOST_OPERATIONS = 20_000


class Variable(NamedTuple):
    """A tensor of the step, known by its memory, since autograd hands on copies of the objects."""

    storage: int
    offset: int
    layout: tuple[torch.Size, tuple[int, ...], torch.dtype]


class Operation(NamedTuple):
    """Its operands and results hold Variables; any other tensor in them outlives the step."""

    operator: Any
    call: Callable[..., Any]
    arguments: Sequence[Any]
    named: Mapping[str, Any]
    result: Any


class Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[Operation] = []
        self.is_faithful = True
        """Whether the operations would also be right for other values."""
        self._made: set[Variable] = set()
        self._storages: set[int] = set()
        # Addresses are used again, and holding on to a storage would raise the step's memory.
        self._numbers: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()
        self._next_number = count()
        self.inputs = self._note_made(inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes a second."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        self.is_faithful &= _READS_VALUES.isdisjoint(func.tags) and len(self.operations) < _MOST_OPERATIONS
        if not self.is_faithful or func is torch.ops.aten.detach.default:
            return func(*args, **kwargs)
        arguments, named = self.operands(args), {key: self.operands(value) for key, value in kwargs.items()}
        call = quickest(func, args)
        result = call(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            # A literal, which the step may go on to change.
            func = call = torch.ops.aten.clone.default
            arguments = [result.clone()]
        elif func.is_view and (
            not isinstance(arguments[0], Variable) or self._variable(result) in self._made
        ):
            return result
        self.operations.append(Operation(func, call, arguments, named, self._note_made(result)))
        return result

    def operands(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.operands(part) for part in value]
        if (variable := self._variable(value)) in self._made:
            return variable
        # It might be part of a result, taken in some way that no operator showed.
        self.is_faithful &= variable is None or variable.storage not in self._storages
        return value

    def _note_made(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [self._note_made(part) for part in result]
        if variable := self._variable(result):
            self._made.add(variable)
            self._storages.add(variable.storage)
        return variable

    def _variable(self, x: Any) -> Variable | None:
        if not isinstance(x, Tensor):
            return None
        if x.layout != torch.strided or x.is_conj() or x.is_neg():
            self.is_faithful = False
            return None
        storage = self._numbers.setdefault(x.untyped_storage(), next(self._next_number))
        return Variable(storage, int(x.storage_offset()), (x.shape, x.stride(), x.dtype))
