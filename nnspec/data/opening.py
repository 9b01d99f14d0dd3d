"""Opens a source for a model: reads it, splits it, learns from its training part, and checks the two."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nnspec.catalog.data import NEXT
from nnspec.catalog.datasets import SAMPLE, known_name
from nnspec.data.codec import Codec, encode_fields, explaining_files, restore
from nnspec.data.feeds import Feed
from nnspec.data.fields import Classes, Coder, Images, Job
from nnspec.data.frame import Frame, Part, Parts
from nnspec.data.log import Log, counted, listing
from nnspec.data.matching import match_fields, partner_column
from nnspec.data.partners import Partners
from nnspec.data.sources import Reader, name_of
from nnspec.data.split import Split
from nnspec.data.splitting import split_off
from nnspec.data.storage import Array, data_folder, expanded
from nnspec.diagnostics import DataError
from nnspec.graph import Graph
from nnspec.runfolder.folder import Manifest
from nnspec.runfolder.pretrained import inherited_split_seed
from nnspec.spec import Spec, folder_of
from nnspec.validator import resolve

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False)
class Data:
    spec: Spec
    graph: Graph
    """Both after the fields' `sets`."""
    train: Split
    val: Split | None
    test: Split | None
    learned: Mapping[str, Any]
    source: str | None
    """A known data set's name or an absolute path; None for data from Python."""
    notes: list[str]

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "val": self.val, "test": self.test}
        return {name: split for name, split in named.items() if split}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(self.splits.get(name, ())) for name in ("train", "val", "test")}

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.graph, self.learned)

    @cached_property
    def fingerprint(self) -> str:
        return _fingerprint(self.splits)


def _fingerprint(splits: Mapping[str, Split]) -> str:
    """Of what the model gets, so that moving or saving the files again does not change it."""
    digest, sums = hashlib.sha256(), dict[Feed, int]()
    for name, split in splits.items():
        for feed in split.feeds.values():
            if feed not in sums:
                sums[feed] = 0
                for piece in feed.contents():
                    sums[feed] = zlib.crc32(piece.data, sums[feed])
        digest.update(json.dumps([name, [sums[feed] for feed in split.feeds.values()]]).encode())
        digest.update(split.part.rows.astype("<i8").data)
    return digest.hexdigest()[:32]


def open_data(
    spec: Spec,
    source: Any = None,
    *,
    data_dir: Folder = None,
    seed: int = 0,
    learned: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Data:
    """With `learned`, the same source and seed give the same parts again, and nothing is learned anew."""
    job = Job(resolve(spec), Log(progress), spec)
    source = _own_source(job, spec) if source is None else source
    with explaining_files():
        available = _read(job, source, data_dir)
        if "train" not in available:
            raise DataError(f"{_title(source)} has no training part, only {listing(available)}")
        train = _require_samples(available["train"]())
        if learned:
            restore(job, learned)
        else:
            job.coders = match_fields(train.frame, job)
        seed = _split_seed(job, learned, seed)
        parts = _divide(job, train, available, seed)
        counts = learned["sets"] if learned else _learn(job, parts["train"])
        spec = _apply(counts, spec, job)
        for coder in job.coders.values():
            coder.check()
        _check_augmentation(job)
        splits = _encode(job, parts)
    fields = {name: coder.state for name, coder in job.coders.items()}
    learned = {"fields": fields, "sets": counts, "split_seed": seed}
    stored = name_of(source) if isinstance(source, str | os.PathLike) else None
    return Data(
        spec,
        job.graph,
        splits["train"],
        splits.get("val"),
        splits.get("test"),
        learned,
        stored,
        job.log.notes,
    )


def open_scored(
    graph: Graph,
    learned: Mapping[str, Any],
    source: Any,
    *,
    data_dir: Folder = None,
    progress: bool = False,
    trained_on: Manifest | None = None,
) -> Split:
    """The source's test part, else its validation part, else all of it but what that run trained on."""
    job = restore(Job(graph, Log(progress)), learned)
    with explaining_files():
        name, part = _scored_part(job, _read(job, source, data_dir))
        whole = _encode(job, {"test": _with_targets(job, part)})["test"]
        if trained_on is None or name != "train" or not isinstance(source, str | os.PathLike):
            return whole
        splits = _divided_again(job, whole, _split_seed(job, learned, graph.recipe.train.seed))
    title = _title(source)
    if _fingerprint(splits) != trained_on.fingerprint:
        if trained_on.source and Path(name_of(source)).resolve() == Path(trained_on.source).resolve():
            raise DataError(
                f"the run trained on {title}, which has changed since, so what it held out is not known; "
                "give the new samples on their own, or score all with --all"
            )
        return whole
    if held := splits.get("test") or splits.get("val"):
        job.log.note(
            f"the run trained on {title}, so this scores what it held out; --all scores every sample"
        )
        return held
    job.log.note(f"the run trained on all of {title}, so this does not show how it does on new samples")
    return whole


def _scored_part(job: Job, available: Parts) -> tuple[str, Part]:
    *preferred, last = (name for name in ("test", "val", "train") if name in available)
    for name in preferred:
        if part := _labelled_part(job, available, name):
            return name, part
    return last, _require_samples(available[last]())


def _divided_again(job: Job, whole: Split, seed: int) -> dict[str, Split]:
    """The parts that training would make of it. It may be other data, so they get no notes or errors."""
    notes = list(job.log.notes)
    try:
        return _encode(job, _divide(job, whole.part, {}, seed), {whole.part.frame: whole.feeds})
    except DataError:
        return {}
    finally:
        job.log.notes[:] = notes


def _split_seed(job: Job, learned: Mapping[str, Any] | None, otherwise: int) -> int:
    if job.settings.split_seed is not None:
        return job.settings.split_seed
    if learned:
        return int(learned.get("split_seed", otherwise))
    return inherited_split_seed(job.graph.recipe.train.weights_path, otherwise)


def _own_source(job: Job, spec: Spec) -> str | Path:
    if (written := job.settings.source) is None:
        advice = f"give --data with a folder, a file or a name such as {SAMPLE}, or set source in [data]"
        raise DataError(f"{spec.name} names no data; {advice}")
    return known_name(written) or folder_of(spec.tree["data"].origin_of("source")) / expanded(written)


def _title(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"


def _read(job: Job, source: Any, data_dir: Folder) -> Parts:
    own = [name for name in job.needs if not name.endswith(NEXT) and not job.field(name).partner_by]
    columns = [job.field(name).column for name in own]
    names = [column if isinstance(column, str) else name for name, column in zip(own, columns, strict=True)]
    return Reader(list(dict.fromkeys(names)), data_folder(data_dir), job.settings.decimal, job.log).read(
        source
    )


def _require_samples(part: Part) -> Part:
    if not len(part.rows):
        raise DataError(f"{part.frame.title} has no samples")
    return part


def _targets(job: Job) -> list[Coder]:
    return [coder for coder in job.coders.values() if not coder.need.is_input or isinstance(coder, Classes)]


def _with_targets(job: Job, part: Part) -> Part:
    for coder in _targets(job):
        missing = coder.missing(part.frame)
        if missing is not None and len(lost := part.rows[missing[part.rows]]):
            column = listing(coder.state["columns"])
            if len(lost) == len(part.rows):
                raise DataError(f"{part.frame.title} has no row with a value for {column}")
            places = "; ".join(part.frame.where(row) for row in lost[:3].tolist()) + "; ..." * (len(lost) > 3)
            job.log.note(f"left out {counted(len(lost), 'row')} without {column}: {places}")
            part = Part(part.frame, part.rows[~missing[part.rows]])
    return part


def _divide(job: Job, train: Part, available: Parts, seed: int) -> dict[str, Part]:
    parts = {"train": _with_targets(job, train)}
    for name in ("test", "val"):
        share = job.settings.test_split if name == "test" else job.settings.val_split
        if name in available and (own := _labelled_part(job, available, name)):
            parts[name] = _with_targets(job, own)
        elif share:
            parts["train"], held = split_off(parts["train"], share, _strata(job, train.frame), seed, name)
            if held:
                parts[name] = held
            else:
                job.log.note(f"{train.frame.title} has too few samples to spare any for {name}_split")
    return {name: parts[name] for name in ("train", "val", "test") if name in parts}


def _labelled_part(job: Job, available: Parts, name: str) -> Part | None:
    part = _require_samples(available[name]())

    def has_values(coder: Coder) -> bool:
        if not coder.has_columns(part.frame):
            return False
        gaps = coder.missing(part.frame)
        return gaps is None or not gaps[part.rows].all()

    if not _targets(job) or any(map(has_values, _targets(job))):
        return part
    job.log.note(f"{part.frame.title} has no labels, so it is not scored; `nnspec predict` takes it")
    return None


def _strata(job: Job, frame: Frame) -> Array | None:
    """The classes that each part should have in the same shares."""
    for coder in job.coders.values():
        if isinstance(coder, Classes):
            labels = coder.labels(frame)
            # Where most labels stand alone, as combinations of tags do, none could be spared.
            return labels.codes if coder.need.size == 1 or 4 * len(labels.names) <= len(frame) else None
        if by := coder.field.partner_by:
            return frame.labels(partner_column(frame, job, by)).codes
    return None


def _learn(job: Job, train: Part) -> dict[str, int]:
    """Returns the params that fields set. Fields that share one need the largest count."""
    counts: dict[str, int] = {}
    for coder in sorted(job.coders.values(), key=lambda coder: bool(coder.field.partner_by)):
        if like := _like(coder, job):
            job.coders[coder.name] = type(like)(coder.name, job, like.state | {"like": like.name})
            continue
        count = coder.learn(train)
        if param := coder.field.sets:
            counts[param] = max(count, counts.get(param, 0))
    return counts


def _apply(counts: Mapping[str, int], spec: Spec, job: Job) -> Spec:
    if counts:
        spec = spec.with_values(counts)
        job.adopt(resolve(spec), spec)
        job.log.note(f"the data sets {listing(f'{param} = {count}' for param, count in counts.items())}")
    return spec


def _like(coder: Coder, job: Job) -> Coder | None:
    """The field that a partner field repeats, and whose statistics and vocabulary it must share."""
    others = (other for other in job.coders.values() if coder.field.partner_by and not other.field.partner_by)
    wanted = coder.state["columns"], coder.need.shape, coder.need.dtype
    return next((o for o in others if (o.state["columns"], o.need.shape, o.need.dtype) == wanted), None)


def _check_augmentation(job: Job) -> None:
    images = [coder for coder in job.coders.values() if isinstance(coder, Images) and coder.need.is_input]
    for step in job.settings.augment:
        if step.needs_images and not images:
            raise DataError(f"data.augment has {step.type}, which needs images, but no input is one")
        for coder in images:
            low, high = coder.state["range"]
            if step.sees_colours and (low < 0 or high > 1 or coder.fitting.size[0] not in (1, 3)):
                found = f"{counted(coder.fitting.size[0], 'channel')} that span {low:.3g}..{high:.3g}"
                raise DataError(
                    f"{step.type} needs grey or RGB images within 0..1, but {coder.name} has {found}"
                )


def _encode(
    job: Job, parts: Mapping[str, Part], ready: Mapping[Frame, Mapping[str, Feed]] | None = None
) -> dict[str, Split]:
    encoded = dict(ready or {})
    encode = partial(encode_fields, list(job.coders.values()))
    splits = {}
    for name, part in parts.items():
        if part.frame not in encoded:
            encoded[part.frame] = encode(part.frame)
        splits[name] = Split(job, part, encode, encoded[part.frame], _partners(job, part))
    return splits


def _partners(job: Job, part: Part) -> dict[str, Partners]:
    found = {}
    for name, coder in job.coders.items():
        if by := coder.field.partner_by:
            codes = part.frame.labels(partner_column(part.frame, job, by)).codes[part.rows]
            if (codes < 0).any():
                raise DataError(f"{part.frame.where(int(part.rows[codes.argmin()]))}: {by} is empty")
            found[name] = Partners(codes, same=bool(coder.field.same))
            if coder.field.different and found[name].classes < 2:
                raise DataError(
                    f"{name} needs a different {by}, but a part of {part.frame.title} has only one"
                )
    return found
