"""Adam, AdamW and SGD as one call of PyTorch's fused kernel, with the bits that torch.optim gives.

torch.optim spends longer in Python on each step than these kernels take for a small model, and its
constructor imports torch._dynamo.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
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
        self._channels_last = {x for x in parameters if x.is_cpu and x.dim() == 4 and x.stride(1) == 1}

    def _as_stored(self, parameters: Sequence[Tensor], tensors: Sequence[Any]) -> list[Any]:
        """A tensor for each parameter. The CPU's kernels would copy a channels-last one there and back."""
        return [
            x.detach().permute(0, 2, 3, 1) if x is not None and parameter in self._channels_last else x
            for parameter, x in zip(parameters, tensors, strict=True)
        ]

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
            self._as_stored(parameters, [state[key] for state in self.state.values()]) if key in used else []
            for key in moments
        ]
        self._columns.append([state["step"] for state in self.state.values()])

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        parameters, columns = self._as_stored(group["params"], group["params"]), self._columns
        gradients = self._as_stored(group["params"], [parameter.grad for parameter in group["params"]])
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
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if not group["momentum"]:
            self._descend(parameters, [], is_first_step=False)
            return
        # torch.optim fails where some parameters get their first gradient later than others.
        first: tuple[list[Tensor], list[Tensor]] = ([], [])
        later: tuple[list[Tensor], list[Tensor]] = ([], [])
        for parameter in parameters:
            state = self.state[parameter]
            moved, buffers = later if state else first
            if not state:
                state["momentum_buffer"] = torch.empty_like(parameter)
            moved.append(parameter)
            buffers.append(state["momentum_buffer"])
        self._descend(*first, is_first_step=True)
        self._descend(*later, is_first_step=False)

    def _descend(self, parameters: list[Any], buffers: list[Tensor], is_first_step: bool) -> None:
        if not parameters:
            return
        group = self.param_groups[0]
        with torch.no_grad():
            torch._fused_sgd_(
                self._as_stored(parameters, parameters),
                self._as_stored(parameters, [parameter.grad for parameter in parameters]),
                self._as_stored(parameters, buffers) if buffers else [],
                weight_decay=group["weight_decay"],
                momentum=group["momentum"],
                lr=group["lr"],
                dampening=group["dampening"],
                nesterov=group["nesterov"],
                maximize=group["maximize"],
                is_first_step=is_first_step,
            )
