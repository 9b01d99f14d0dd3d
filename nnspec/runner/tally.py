"""Adds up losses and metrics by sample, with next to no work in each step."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nnspec.builder.objective import Batch, Objective, Weights
from nnspec.catalog.metrics import Metric, loss_names
from nnspec.data import Codec
from nnspec.graph.recipe import LossTerm, Target
from nnspec.runner.meters import Meter


class _Parcel(NamedTuple):
    """Rows on their way from the device."""

    rows: dict[str, Tensor]
    means: list[Tensor]
    weights: list[Tensor]
    """Like `means`, one tensor for each loss, with a number for each step."""
    arrival: torch.cuda.Event | None


class Tally:
    """`add` only keeps tensors, and `settle` reads them.

    Rows are added one after another, so no bit of a sum depends on when it was settled.
    """

    def __init__(
        self,
        objective: Objective,
        metrics: Sequence[Metric],
        codec: Codec,
        unnamed: Sequence[tuple[str, int]] = (),
    ) -> None:
        """`unnamed` holds measures, each with its term, whose sums are wanted though no result is."""
        self._objective = objective
        self._metrics = metrics
        wanted = [*((metric.measure, metric.term) for metric in metrics), *unnamed]
        self.meters = {
            index: Meter(
                objective.terms[index],
                [measure for measure, term in wanted if term == index],
                partial(objective.predictions, index),
                partial(codec.to_units, field_of(objective.terms[index])),
                codec.is_exclusive(field_of(objective.terms[index])),
            )
            for index in dict.fromkeys(term for _, term in wanted)
        }
        self._losses: list[tuple[Any, Any]] = []
        self._waiting: dict[int, list[Any]] = {index: [] for index in self.meters}
        self._rows: dict[str, list[Tensor]] = {}
        self._sums: dict[str, Tensor] = {}
        self._parcels: deque[_Parcel] = deque()

    def add(self, tensors: Sequence[Tensor], batch: Batch, means: Sequence[Tensor], weights: Weights) -> None:
        self._losses.append((means, weights))
        for index, meter in self.meters.items():
            pair: Any = self._objective.operands(index, tensors, batch)
            if pair[0].dim() <= 2 and pair[0].numel() <= meter.waits_up_to:
                self._waiting[index].append(pair)
            else:
                self._measure_waiting(index)
                for name, rows in meter.measure(*pair).items():
                    self._rows.setdefault(f"{index}.{name}", []).append(rows.sum(0, keepdim=True))

    def settle(self, waits: bool = True) -> bool:
        """Brings the sums up to date, and tells whether every loss has been finite.

        Without `waits`, what a GPU has yet to deliver is left for the next time.
        """
        if self._losses:
            self._parcels.append(self._send(waits))
        while self._parcels and (waits or not self._parcels[0].arrival or self._parcels[0].arrival.query()):
            self._receive(self._parcels.popleft())
        return "losses" not in self._sums or bool(self._sums["losses"].isfinite().all())

    def _send(self, waits: bool) -> _Parcel:
        for index in self.meters:
            self._measure_waiting(index)
        travels = not waits and self._losses[0][0][0].is_cuda
        fetch = partial(Tensor.to, device="cpu", non_blocking=travels)
        rows = {name: fetch(torch.cat(parts)) for name, parts in self._rows.items()}
        means, weights = ([*map(fetch, _columns(part))] for part in zip(*self._losses, strict=True))
        self._rows.clear()
        self._losses.clear()
        return _Parcel(rows, means, weights, torch.cuda.current_stream().record_event() if travels else None)

    def _receive(self, parcel: _Parcel) -> None:
        if parcel.arrival:
            parcel.arrival.synchronize()
        means, weights = (
            torch.stack([x.double() for x in part], 1) for part in (parcel.means, parcel.weights)
        )
        # A batch in which nothing counts may have no mean.
        losses = torch.stack([(means * weights).where(weights != 0, 0), weights], 1)
        for name, rows in (parcel.rows | {"losses": losses}).items():
            before = [self._sums[name][None]] if name in self._sums else []
            self._sums[name] = torch.cat([*before, rows.double()]).cumsum(0)[-1]

    def state(self) -> dict[str, Any]:
        """The sums, as JSON holds them."""
        self.settle()
        return {name: total.tolist() for name, total in self._sums.items()}

    def load_state(self, states: Iterable[Mapping[str, Any]]) -> None:
        """Starts over from the sum of these states."""
        self._sums = {}
        for state in states:
            for name, total in state.items():
                self._sums[name] = torch.tensor(total, dtype=torch.float64) + self._sums.get(name, 0)

    def sums(self, term: int) -> dict[str, Tensor]:
        parts = ((*name.partition("."), total) for name, total in self._sums.items())
        return {name: total for index, _, name, total in parts if index == str(term)}

    def results(self) -> dict[str, float]:
        """Of what has been settled. A metric that is not defined, as R2 of a constant, is NaN."""
        if "losses" not in self._sums:
            return {}
        totals, weights = self._sums["losses"]
        means = (totals / weights).where(weights != 0, 0).tolist()
        measured = {index: meter.results(self.sums(index)) for index, meter in self.meters.items()}
        return {
            "loss": self._objective.combine(means),
            **dict(zip(loss_names(self._objective.terms), means, strict=False)),
            **{metric.name: measured[metric.term][metric.measure] for metric in self._metrics},
        }

    def _measure_waiting(self, index: int) -> None:
        if waiting := self._waiting[index]:
            scores, targets = (torch.cat(part) for part in zip(*waiting, strict=True))
            for name, rows in self.meters[index].measure(scores, targets).items():
                self._rows.setdefault(f"{index}.{name}", []).append(rows)
            waiting.clear()


def field_of(term: LossTerm) -> str:
    """The name under which the data knows the term's target."""
    return term.target.field if isinstance(term.target, Target) else getattr(term.target, "name", "")


def _columns(steps: Sequence[Sequence[Any]]) -> list[Tensor]:
    return [
        torch.stack(column) if isinstance(column[0], Tensor) else torch.tensor(column, dtype=torch.float64)
        for column in zip(*steps, strict=True)
    ]
