"""Text as token ids: one text for each sample, or windows onto a long one."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from nnspec.catalog import data as catalog
from nnspec.catalog.data import NEXT
from nnspec.data.feeds import Feed, WindowFeed
from nnspec.data.fields.base import Coder, room
from nnspec.data.fields.ids import padding_of, require_ctc_fit, with_width
from nnspec.data.frame import PADDING, Columns, Corpus, Frame, Part
from nnspec.data.log import counted, listing, quoted
from nnspec.data.needs import Need
from nnspec.data.sources.folders import read_text
from nnspec.data.storage import Array, chunk_length, chunks, collect
from nnspec.diagnostics import DataError

START, END, UNKNOWN = "<start>", "<end>", "<unknown>"

# Python's \w leaves out combining marks, which would cut the words of many scripts apart.
_LETTER = r"[\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff]"
_WORD = re.compile(rf"[\u3040-\u30ff\u3400-\u9fff]|{_LETTER}+(?:['\u2019]{_LETTER}+)*|\S|\n")


def corpus_of(frame: Frame) -> Corpus | None:
    held = frame.held.values() if isinstance(frame, Columns) else ()
    return next((column for column in held if isinstance(column, Corpus)), None)


def corpus_blocks(corpus: Corpus) -> Iterator[str]:
    position = 0
    for path in corpus.paths:
        for block in read_text(path):
            stop = None if corpus.stop is None else max(0, corpus.stop - position)
            if piece := block[max(0, corpus.start - position) : stop]:
                yield piece
            position += len(block)


class Text(Coder):
    """Id 0 pads. The tokens follow, most frequent first; the id after them stands for any other token."""

    type = "text"

    @property
    def _settings(self) -> catalog.Text:
        return self.field if isinstance(self.field, catalog.Text) else catalog.Text()

    @property
    def following(self) -> Need | None:
        return self.job.needs.get(self.name + NEXT)

    @property
    def is_framed(self) -> bool:
        """Each text has a token for its start and one for its end."""
        return self.following is not None and not self.state["running"]

    @cached_property
    def _known(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.state["tokens"], 1)}

    @property
    def _needs(self) -> list[Need]:
        return [self.need, self.following] if self.following else [self.need]

    @cached_property
    def _unknown(self) -> int | None:
        """None where the model has no id to spare."""
        spare = len(self._known) + 1
        free = all(
            (need.limit is None or spare < need.limit) and spare != need.ignored for need in self._needs
        )
        return spare if free else None

    def _split(self, text: str) -> Sequence[str]:
        text = unicodedata.normalize("NFC", text.lower() if self.state["lowercase"] else text)
        if self.state["tokenizer"] == "char":
            return text.replace("\r\n", "\n")
        return _WORD.findall(text if self.state["running"] else text.replace("\n", " "))

    def learn(self, part: Part) -> int:
        corpus, settings = corpus_of(part.frame), self._settings
        usual = "char" if corpus or self.need.kind == "sequence" else "word"
        tokenizer = settings.tokenizer or self.inherited.get("tokenizer", usual)
        lowercase = settings.lowercase
        if lowercase is None:
            lowercase = self.inherited.get("lowercase", tokenizer == "word")
        self.state |= {"tokenizer": tokenizer, "lowercase": lowercase, "running": corpus is not None}
        texts = [] if corpus else part.frame.texts(self.columns(part.frame)[0])
        counts: Counter[str] = Counter()
        with self.job.log.step(f"counting the tokens of {part.frame.title}", None) as advance:
            for text in corpus_blocks(corpus) if corpus else (texts[row] for row in part.rows.tolist()):
                counts.update(self._split(text))
                advance(1)
        common = [token for token, count in counts.items() if count >= settings.min_count]
        common.sort(key=lambda token: (-counts[token], token))
        marks = [START, END] if self.is_framed else []
        most = max(0, settings.max_vocab - 2 - len(marks)) if settings.max_vocab else None
        self.state["tokens"] = marks + common[:most]
        if self.inherited:
            self._inherit_tokens(counts)
        return len(self.state["tokens"]) + 2

    def _inherit_tokens(self, counts: Counter[str]) -> None:
        tokens, tokenizer = self.inherited["tokens"], self.inherited["tokenizer"]
        advice = "or list the layers that read and write its ids in train.weights.skip"
        if tokenizer != self.state["tokenizer"]:
            problem = f'the starting weights read {self.name} with tokenizer = "{tokenizer}"'
            raise DataError(f"{problem}; use that one, {advice}")
        if self.is_framed and START not in tokens:
            problem = f"the starting weights have no ids for the start and the end of {self.name}"
            raise DataError(f"{problem}; give the data as running text, {advice}")
        self.state["tokens"] = tokens
        self.job.log.note(f"{self.name} keeps the vocabulary of the starting weights")
        if new := [quoted(token) for token, _ in counts.most_common() if token not in self._known]:
            self.job.log.note(f"{self.name} has {counted(len(new), 'token')} that it lacks: {listing(new)}")

    def check(self) -> None:
        size, length = len(self._known) + 2, self._settings.length
        for need in self._needs:
            if len(need.shape) != 1 or need.dtype.is_floating_point:
                kind = f"{list(need.shape)} of {str(need.dtype).removeprefix('torch.')}"
                advice = 'declare it as { shape = [LENGTH], dtype = "int64" }, and start with an Embedding'
                raise DataError(f"{need.name} is text, a row of ids, but the model takes {kind}; {advice}")
            if need.limit is not None and size - 1 > need.limit:
                tokens = counted(len(self._known), f"different {self.state['tokenizer']}")
                problem = f"{self.name} has {tokens} and needs {size} ids with padding and unknown"
                raise self.mismatch(f"{problem}, but {room(need)}", size, need)
            if need.ignored in range(1, size - 1):
                loss = f"the loss takes id {need.ignored} for blank or ignored"
                raise DataError(f"{loss}, but that is a token of {self.name}; a text field pads with id 0")
        if length and self.need.kind != "sequence":
            self.fitted_shape([length], "length")

    @property
    def length(self) -> int:
        return self.need.size if self.need.kind == "sequence" else self._settings.length or self.need.size

    def _ids(self, text: str) -> list[int]:
        known, unknown = self._known, self._unknown
        ids = [known.get(token, unknown) for token in self._split(text)]
        if None in ids:
            self.job.log.note(
                f"left out tokens of {self.name} that training lacks: the model has no id for them"
            )
        return [number for number in ids if number is not None]

    def _elsewhere(self, frame: Frame) -> list[str]:
        texts = [name for name in frame.columns if frame.kind(name) == "text"]
        return super()._elsewhere(frame) or (texts if len(texts) == 1 and self.is_only_input else [])

    def missing(self, frame: Frame) -> Array:
        return frame.labels(self.columns(frame)[0]).codes < 0

    def encode(self, frame: Frame) -> Mapping[str, Feed]:
        if corpus := corpus_of(frame):
            return self._windows(corpus, frame.title)
        begins_alone = self.job.predicting and self.is_framed and not self.has_columns(frame)
        if not begins_alone and frame.kind(column := self.columns(frame)[0]) == "array":
            raise DataError(f"{frame.title}: {column} holds arrays, but the field {self.name} is text")
        texts = [""] * len(frame) if begins_alone else frame.texts(self.columns(frame)[0])
        ids = collect(self._rows(texts, frame), len(frame))
        feeds = {}
        for ahead, need in enumerate(self._needs[: 1 if self.job.predicting else 2]):
            pieces = (self._view(piece, need, ahead) for piece in chunks(ids))
            feeds[need.name] = Feed(collect(pieces, len(frame)), need.dtype)
        return feeds

    def _view(self, ids: Array, need: Need, ahead: int) -> Array:
        own = ids[:, ahead : ahead + self.length]
        pads = (own == 0) | (own == self._known[END] if self.is_framed and not ahead else False)
        return np.where(pads, padding_of(need), own).astype(np.int32)

    def _rows(self, texts: Sequence[str], frame: Frame) -> Iterator[Array]:
        width, remaining, start, cut = self.length + self.is_framed, iter(texts), 0, 0
        with self.job.log.step(f"encoding {counted(len(texts), 'text')}", len(texts)) as advance:
            while group := [self._sequence(text) for text in islice(remaining, chunk_length(32 * width))]:
                # For CTC, one more than fits is enough to be refused.
                piece = np.full((len(group), width + 1), PADDING)
                for row, ids in zip(piece, group, strict=True):
                    row[: len(ids)] = ids[: width + 1]
                if self.need.kind == "sequence":
                    require_ctc_fit(piece, self.need, frame, start, [len(ids) for ids in group])
                cut += sum(len(ids) > width for ids in group)
                yield np.maximum(with_width(piece, width), 0).astype(np.int32)
                start += len(group)
                advance(len(group))
        if cut:
            self.job.log.note(
                f"{frame.title}: cut {counted(cut, 'text')} of {self.name} to {self.length} tokens"
            )

    def _sequence(self, text: str) -> list[int]:
        ids = self._ids(text)
        if self.is_framed:
            return [self._known[START], *ids, self._known[END]]
        # Attention and pooling over nothing but padding give NaN.
        ids = ids or ([self._unknown or 1] if self.need.is_input else [])
        return ids[-self.length :] if self.state["running"] else ids

    def _windows(self, corpus: Corpus, title: str) -> Mapping[str, Feed]:
        def pieces() -> Iterator[Array]:
            with self.job.log.step(f"encoding {title}", None) as advance:
                for block in corpus_blocks(corpus):
                    yield np.array(self._ids(block), np.int32)
                    advance(1)

        tokens = collect(pieces())
        if len(tokens) < 2:
            raise DataError(f"{title} is too short: a part of it has {counted(len(tokens), 'token')}")
        return {
            need.name: WindowFeed(tokens, need.dtype, self.length, ahead, padding_of(need))
            for ahead, need in enumerate(self._needs)
        }

    def spell(self, ids: Sequence[int]) -> str:
        tokens = self.state["tokens"]
        words = [tokens[number - 1] if number <= len(tokens) else UNKNOWN for number in ids if number > 0]
        shown = [word for word in words if word not in (START, END)]
        return ("" if self.state["tokenizer"] == "char" else " ").join(shown)

    def show(self, value: Tensor) -> Any:
        return self.spell([number for number in value.tolist() if number != self.need.ignored])
