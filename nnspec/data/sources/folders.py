"""Folders of files: one for each class, images beside their masks, or pictures without labels."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from nnspec.data.frame import PICTURE_SUFFIXES, Columns, Corpus, Frame, Labels, Pictures, part_name
from nnspec.data.log import Log, counted, listing
from nnspec.diagnostics import DataError

_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "icon\r"}
_LITTER |= {"system volume information", "lost+found", "__pycache__"}
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "annotations", "labels", "segmentationclass")
_MASK_ENDING = re.compile(r"[-_. ](mask|seg|segmentation|label|gt)$")


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def entries(folder: Path) -> list[Path]:
    """What the user put into a folder, in an order that is the same on every system."""
    return sorted(
        (path for path in folder.iterdir() if not _is_litter(path.name)), key=lambda path: path.name
    )


def files_within(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Plain strings, since making a Path of each would take longer than reading the folder."""
    real = os.path.realpath(folder)
    if real not in above:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not _is_litter(entry.name):
                yield from files_within(entry.path, (*above, real)) if entry.is_dir() else [entry.path]


def is_picture(path: str) -> bool:
    return path.lower().endswith(PICTURE_SUFFIXES)


def read_text(path: Path) -> Iterator[str]:
    """A text file in blocks of whole lines, each ending as on Unix."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            while lines := file.readlines(2**20):
                yield "".join(lines)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> DataError:
    return DataError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")')


def mask_folders(folder: Path) -> tuple[Path, Path] | None:
    """The folder of images and the folder of their masks, if these are what the folder holds."""
    by_name = {path.name.lower(): path for path in entries(folder) if path.is_dir()}
    images = next((by_name[name] for name in _IMAGE_FOLDERS if name in by_name), None)
    masks = next((by_name[name] for name in _MASK_FOLDERS if name in by_name), None)
    return (images, masks) if images and masks else None


def mask_parts(images: Path, masks: Path) -> dict[str, tuple[Path, Path]]:
    """For images/train beside masks/train."""
    inner = [path for path in entries(images) if path.is_dir() and (masks / path.name).is_dir()]
    return {part: (path, masks / path.name) for path in inner if (part := part_name(path.name))}


def read_masked(images: Path, masks: Path, log: Log) -> Frame:
    pictures, by_stem = _by_stem(images, log), _by_stem(masks, log)
    by_stem = {stem if stem in pictures else _MASK_ENDING.sub("", stem): by_stem[stem] for stem in by_stem}
    if alone := [path for stem, path in pictures.items() if stem not in by_stem]:
        raise DataError(f"{masks} has no mask for {counted(len(alone), 'image')}: {listing(alone, most=3)}")
    _note_left_out([path for stem, path in by_stem.items() if stem not in pictures], "without an image", log)
    paths = Pictures(pictures.values())
    return Columns(str(images), {"image": paths, "mask": Pictures(by_stem[stem] for stem in pictures)}, paths)


def _by_stem(folder: Path, log: Log) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in _only_pictures(list(files_within(str(folder))), log):
        stem = path[len(str(folder)) :].rpartition(".")[0].lower()
        if found.setdefault(stem, path) != path:
            raise DataError(f"{found[stem]} and {path} have the same name, so they cannot be paired")
    return found


def read_folder(folder: Path, log: Log) -> Frame:
    """Each folder within is a class. Without any, the files have no labels."""
    if pair := mask_folders(folder):
        return read_masked(*pair, log)
    within = entries(folder)
    loose = [str(path) for path in within if not path.is_dir()]
    classes = {path.name: list(files_within(str(path))) for path in within if path.is_dir()}
    every = [*loose, *(path for paths in classes.values() for path in paths)]
    has_pictures = any(map(is_picture, every))
    wanted = is_picture if has_pictures else lambda path: path.lower().endswith(".txt")
    if not any(map(wanted, every)):
        seen = f"; it holds {listing((Path(path).name for path in every), most=4)}" if every else ""
        raise DataError(f"{folder} holds no images, tables, text or IDX files{seen}")
    others = "of no known image type" if has_pictures else "of another type than .txt"
    _note_left_out([path for path in every if not wanted(path)], others, log)
    loose = list(filter(wanted, loose))
    classes = {name: list(filter(wanted, paths)) for name, paths in classes.items()}
    if empty := [str(folder / name) for name, paths in classes.items() if not paths]:
        log.note(f"left out {counted(len(empty), 'folder')} without samples: {listing(empty)}")
    paths = [path for paths in classes.values() for path in paths]
    if not paths:
        if has_pictures:
            return Columns(str(folder), {"image": Pictures(loose)}, loose)
        return Columns(str(folder), {"text": Corpus([Path(path) for path in loose])})
    _note_left_out(loose, "outside the class folders", log)
    labels = Labels.of([name for name, members in classes.items() for _ in members])
    if has_pictures:
        return Columns(str(folder), {"image": Pictures(paths), "label": labels}, paths)
    texts = Labels.of(["".join(read_text(Path(path))) for path in paths])
    return Columns(str(folder), {"text": texts, "label": labels}, paths)


def pictures_within(folder: Path, log: Log) -> list[str]:
    pair = mask_folders(folder)
    return _only_pictures(list(files_within(str(pair[0] if pair else folder))), log)


def _only_pictures(paths: Sequence[str], log: Log) -> list[str]:
    _note_left_out([path for path in paths if not is_picture(path)], "of no known image type", log)
    return list(filter(is_picture, paths))


def _note_left_out(paths: Sequence[str], reason: str, log: Log) -> None:
    if paths:
        log.note(f"left out {counted(len(paths), 'file')} {reason}: {listing(paths, most=3)}")


class Finder:
    """Finds the pictures that a table names: by their path from its folder, or by their name below it."""

    def __init__(self, table: Path) -> None:
        self._folder, self._part = table.parent, table.stem.lower()

    def find(self, written: str) -> list[str]:
        """Every file that it may mean."""
        relative = written.replace("\\", "/")
        # Cells come with their accents composed, and macOS names files with them apart.
        for form in (relative, unicodedata.normalize("NFD", relative)):
            if os.path.isfile(direct := os.path.join(self._folder, form)):  # noqa: PTH113, PTH118
                return [direct]
        within, _, name = _loose("/" + relative.removeprefix("./")).rpartition("/")
        # A written folder must match: cat/1.jpg is never dog/1.jpg.
        found = [(folder, path) for folder, path in self._by_name.get(name, ()) if folder.endswith(within)]
        beside = [path for folder, path in found if folder.rpartition("/")[2].startswith(self._part)]
        return beside or [path for _, path in found]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """Each picture's whole folder and its path, under its name with and without the ending."""
        by_name: dict[str, list[tuple[str, str]]] = {}
        for path in filter(is_picture, files_within(str(self._folder))):
            folder, _, name = _loose(os.path.abspath(path)).rpartition("/")  # noqa: PTH100
            for key in (name, name.rpartition(".")[0]):
                by_name.setdefault(key, []).append((folder, path))
        return by_name


def _loose(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace(os.sep, "/").lower())
