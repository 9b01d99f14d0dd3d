"""Adam, AdamW and SGD as one call of PyTorch's fused kernel, with the bits that torch.optim gives.

torch.optim spends longer in Python on each step than these kernels take for a small model, and its
constructor imports torch._dynamo.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn


class BareOptimizer(torch.optim.Optimizer):
    """One parameter group, which torch's schedulers and GradScaler take for an optimizer."""

    def __init__(self, parameters: Sequence[nn.Parameter], arguments: dict[str, Any]) -> None:
        # Optimizer.__init__ is what imports torch._dynamo.
        self.defaults = arguments
        self.param_groups = [{"params": list(parameters), **arguments}]
        self.state = defaultdict(dict)
        self._channels_last = [
            index for index, x in enumerate(parameters) if x.is_cpu and x.dim() == 4 and x.stride(1) == 1
        ]

    def _as_stored(self, tensors: Sequence[Any]) -> list[Any]:
        """One for each parameter. The CPU's kernels would copy a channels-last tensor there and back."""
        stored = list(tensors)
        for index in self._channels_last:
            if stored[index] is not None:
                stored[index] = stored[index].detach().permute(0, 2, 3, 1)
        return stored

    def step(self, closure: Any = None) -> Any:
        """Changes nothing."""


class FusedAdam(BareOptimizer):
    def __init__(self, parameters: Sequence[nn.Parameter], arguments: dict[str, Any], adamw: bool) -> None:
        super().__init__(parameters, arguments)
        decoupled = adamw or arguments["decoupled_weight_decay"]
        self._kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_
        # The step counts are views of one tensor, so that one addition advances them all.
        self._counts = torch.zeros(len(parameters), dtype=torch.float32, device=parameters[0].device)
        self._one = self._counts.new_ones(())
        moments = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
        used = moments if arguments["amsgrad"] else moments[:2]
        for parameter, count in zip(parameters, self._counts, strict=True):
            self.state[parameter] = {"step": count} | {key: torch.zeros_like(parameter) for key in used}
        self._columns: list[list[Tensor]] = [
            self._as_stored([state[key] for state in self.state.values()]) if key in used else []
            for key in moments
        ]
        self._columns.append([state["step"] for state in self.state.values()])

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        parameters, columns = self._as_stored(group["params"]), self._columns
        gradients = self._as_stored([parameter.grad for parameter in group["params"]])
        if all(gradient is not None for gradient in gradients):
            self._counts.add_(self._one)
        else:
            kept = [index for index, gradient in enumerate(gradients) if gradient is not None]
            if not kept:
                return
            parameters, gradients, *columns = (
                [column[index] for index in kept] if column else []
                for column in (parameters, gradients, *columns)
            )
            torch._foreach_add_(columns[-1], 1)
        with torch.no_grad():
            self._kernel(
                parameters,
                gradients,
                *columns,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=group["amsgrad"],
                maximize=group["maximize"],
            )


class FusedSGD(BareOptimizer):
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        parameters = group["params"]
        # torch.optim fails where some parameters get their first gradient later than others.
        is_new = [bool(group["momentum"]) and not self.state[parameter] for parameter in parameters]
        for parameter in compress(parameters, is_new):
            if parameter.grad is not None:
                self.state[parameter]["momentum_buffer"] = torch.empty_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        buffers = [self.state[parameter].get("momentum_buffer") for parameter in parameters]
        columns = [self._as_stored(column) for column in (parameters, gradients, buffers)]
        for is_first_step in set(is_new):
            chosen = [
                new == is_first_step and x is not None for new, x in zip(is_new, gradients, strict=True)
            ]
            if any(chosen):
                self._descend(
                    *(list(compress(column, chosen)) for column in columns), is_first_step=is_first_step
                )

    def _descend(self, parameters: Any, gradients: Any, buffers: Any, *, is_first_step: bool) -> None:
        group = self.param_groups[0]
        with torch.no_grad():
            torch._fused_sgd_(
                parameters,
                gradients,
                buffers if group["momentum"] else [],
                weight_decay=group["weight_decay"],
                momentum=group["momentum"],
                lr=group["lr"],
                dampening=group["dampening"],
                nesterov=group["nesterov"],
                maximize=group["maximize"],
                is_first_step=is_first_step,
            )
