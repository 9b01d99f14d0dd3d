"""What was learned from the training data, put to use on new inputs and on the model's answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from nnspec.catalog.data import NEXT
from nnspec.data.answers import Answer, Writing, answer, continue_text, plain, probabilities
from nnspec.data.feeds import Feed
from nnspec.data.fields import CODERS, Classes, Coder, Job, Text
from nnspec.data.frame import Frame
from nnspec.data.inputs import Inputs
from nnspec.data.log import Log, listing
from nnspec.data.needs import Need
from nnspec.data.sources import Reader
from nnspec.data.split import Split
from nnspec.data.storage import data_folder
from nnspec.diagnostics import DataError
from nnspec.graph import Graph, Value
from nnspec.graph.recipe import LossTerm

Forward = Callable[[Mapping[str, Tensor]], Sequence[Tensor]]
"""Gives the codec's `values` for a batch."""


def restore(job: Job, learned: Mapping[str, Any]) -> Job:
    if lost := learned["fields"].keys() - job.needs.keys():
        raise DataError(f"the run was trained with {listing(sorted(lost))}, which its spec no longer has")
    job.coders = {name: CODERS[state["type"]](name, job, state) for name, state in learned["fields"].items()}
    return job


def encode_fields(coders: Sequence[Coder], frame: Frame) -> dict[str, Feed]:
    """A field that is read from a partner shares the encoding of the field that it is like."""
    feeds: dict[str, Feed] = {}
    by_name = {coder.name: coder for coder in coders}
    for coder in sorted(coders, key=lambda coder: "like" in coder.state):
        like = by_name.get(coder.state.get("like", ""))
        shares = like is not None and like.columns(frame) == coder.columns(frame)
        feeds |= {coder.name: feeds[coder.state["like"]]} if shares else coder.encode(frame)
    return feeds


@contextmanager
def explaining_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {error.filename or 'the data'}: {error.strerror or error}") from error


class Codec:
    def __init__(self, graph: Graph, learned: Mapping[str, Any]) -> None:
        self._graph, self._learned = graph, learned
        self._job = restore(Job(graph, Log()), learned)

    def classes(self, field: str) -> list[str] | None:
        """The name of each class id. A model may have more outputs than these."""
        coder = self._job.coders.get(field)
        return coder.classes if coder else None

    def is_exclusive(self, field: str) -> bool:
        """Whether each sample has just one class, also where the loss gets it as a one-hot row."""
        coder = self._job.coders.get(field)
        return isinstance(coder, Classes) and coder.is_exclusive

    def to_units(self, field: str, values: Tensor) -> Tensor:
        """A batch of a field, or of predictions for it, as it was before it was standardized."""
        coder = self._job.coders.get(field)
        return coder.to_units(values) if coder else values

    def encode(self, inputs: Any) -> Iterator[Split]:
        """One Split for each table, array or run of files."""
        job = restore(Job(self._graph, Log()), self._learned)
        job.predicting = True
        coders = [job.coders[name] for name in self._graph.forward_inputs]
        job.coders = {
            coder.name: coder for coder in coders if not (isinstance(coder, Text) and coder.is_framed)
        }
        given = list(job.coders.values()) or coders
        reader = Reader([coder.name for coder in given], data_folder(None), job.settings.decimal, job.log)
        with explaining_files():
            for part in Inputs(given, reader).parts(inputs):
                if len(part.rows):
                    yield Split(job, part, partial(encode_fields, coders))
                    job.log.notes = []

    @cached_property
    def _answered(self) -> dict[str, tuple[Need, Value]]:
        """The targets that the model can predict from its inputs alone, each with the value that does."""
        graph, found = self._graph, {}
        training_only = set(graph.inputs.values()) - set(graph.forward_inputs.values())
        for name, need in self._job.needs.items():
            term = need.term
            if term and (len(term.inputs) == 1 or need.kind == "number"):
                read = {value for call in graph.calls_for(term.inputs[:1]) for value in call.inputs.values()}
                if read.isdisjoint(training_only):
                    found[name] = need, term.inputs[0]
        # A classifier that also reconstructs its input answers with the class.
        return dict(sorted(found.items(), key=lambda item: item[1][0].is_input))

    @property
    def values(self) -> list[Value]:
        """What `predict` needs the model to compute."""
        return [value for _, value in self._answered.values()] or list(self._graph.outputs.values())

    @property
    def terms(self) -> list[LossTerm]:
        """The loss that reads each of `values`. For one with weights, `forward` gives its class scores."""
        return [need.term for need, _ in self._answered.values() if need.term]

    def predict(
        self, forward: Forward, batch: Mapping[str, Tensor], writing: Writing | None = None
    ) -> list[Answer]:
        """For each sample its "prediction", and where there are several, all of them under "outputs"."""
        if not self._answered:
            outputs = zip(self._graph.outputs, forward(batch), strict=True)
            answers = {name: [{"prediction": row} for row in plain(output)] for name, output in outputs}
        else:
            computed = forward(batch)
            answers = {
                name: self._answer(need, position, computed[position], forward, batch, writing or Writing())
                for position, (name, (need, _)) in enumerate(self._answered.items())
            }
        first, *others = answers.values()
        if not others:
            return first
        return [
            row | {"outputs": {name: own[i] for name, own in answers.items()}} for i, row in enumerate(first)
        ]

    def _answer(
        self,
        need: Need,
        position: int,
        output: Tensor,
        forward: Forward,
        batch: Mapping[str, Tensor],
        writing: Writing,
    ) -> list[Answer]:
        coder = self._job.coders.get(need.name) or self._job.coders[need.name.removesuffix(NEXT)]
        if not (isinstance(coder, Text) and coder.name != need.name and coder.name in batch):
            return answer(self._graph, coder, need, output, batch)

        def next_chances(ids: Tensor) -> Tensor:
            return probabilities(self._graph, need, forward({**batch, coder.name: ids})[position])

        return continue_text(coder, batch[coder.name], next_chances, writing)
