"""Where `train.weights` leads, and what those weights expect of the data."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnspec.diagnostics import NnspecError
from nnspec.graph.recipe import HUB
from nnspec.runfolder.folder import BEST, LAST, START, RunFolder

PREPROCESSING = "preprocessing"
"""The key under which an exported run's metadata describes its inputs and targets."""

_PUBLISHED = ("model.safetensors", "pytorch_model.bin")
_ON_HUB = re.compile(r"(?P<repository>[\w.-]+/[\w.-]+)(?:/(?P<file>[^@]+))?(?:@(?P<revision>.+))?")


def weights_file(source: str) -> Path:
    """The file itself, a run's best weights, or those of a published model."""
    if source.startswith(HUB):
        names = [named] if (named := _hub_address(source)["file"]) else _PUBLISHED
        if found := next(filter(None, (_download(source, name) for name in names)), None):
            return found
        raise NnspecError(f"{source} has no {' or '.join(names)}; name its file as hf:owner/name/file")
    path = Path(source)
    candidates = (path, *(path / name for name in (BEST, LAST, *_PUBLISHED)))
    if found := next((candidate for candidate in candidates if candidate.is_file()), None):
        return found
    if path.is_dir():
        raise NnspecError(f"the folder {path} holds no weights: it has no {BEST} or {_PUBLISHED[0]}")
    raise NnspecError(f"the weights {path} do not exist; name a file, a run folder or hf:owner/name")


def learned_with(source: str) -> dict[str, Any]:
    """What was learned from the data, where the weights are a run's or were exported from one."""
    file = weights_file(source)
    run = RunFolder(file.parent)
    # A file that was merely put into a run's folder need not be that run's.
    is_own = run.exists and file.name in (BEST, LAST, START)
    return run.learned() if is_own else _exported(file)


def inherited_split_seed(source: str | None, otherwise: int) -> int:
    """Split in another way, the same data would be scored on samples that the weights have trained on."""
    return int(learned_with(source).get("split_seed", otherwise)) if source else otherwise


def expected_normalization(source: str | None, channels: int) -> tuple[list[float], list[float]] | None:
    """The mean and the deviation of each channel, where the weights come with them."""
    if source is None:
        return None
    file = weights_file(source)
    try:
        for mean, std in _stated_normalizations(source, file):
            if isinstance(mean, list) and isinstance(std, list) and {len(mean), len(std)} <= {1, channels}:
                mean, std = _for_each_channel(mean, channels), _for_each_channel(std, channels)
                if not all(map(math.isfinite, mean + std)) or min(std) <= 0:
                    raise ValueError(f"its mean is {mean} and its deviation {std}")
                return mean, std
    except (ValueError, TypeError, KeyError, AttributeError, NnspecError) as error:
        raise NnspecError(
            f"cannot read the normalization that comes with {source} ({error}); set data.normalize"
        ) from error
    return None


def _for_each_channel(values: list[Any], channels: int) -> list[float]:
    return [float(value) for value in values] * (channels // len(values))


def _stated_normalizations(source: str, file: Path) -> Iterator[tuple[Any, Any]]:
    for state in learned_with(source)["fields"].values():
        if state["type"] == "image":
            yield _flat(state["mean"]), _flat(state["std"])
    # A configuration that merely lies beside some other file says nothing about it.
    if source.startswith(HUB) or file.name in _PUBLISHED:
        timm = _configuration(source, file, "config.json").get("pretrained_cfg", {})
        yield timm.get("mean"), timm.get("std")
        processor = _configuration(source, file, "preprocessor_config.json")
        yield processor.get("image_mean"), processor.get("image_std")


def _flat(values: Any) -> list[Any]:
    return [each for item in values for each in _flat(item)] if isinstance(values, list) else [values]


def _exported(file: Path) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "numpy") as opened:
            described = json.loads((opened.metadata() or {}).get(PREPROCESSING, "{}"))
        fields = {**described.get("inputs", {}), **described.get("targets", {})}
        seed = {"split_seed": int(described["split_seed"])} if "split_seed" in described else {}
        return {"fields": fields} | seed
    except SafetensorError:
        return {"fields": {}}
    except (ValueError, TypeError, AttributeError) as error:
        raise NnspecError(f"cannot read the {PREPROCESSING} that comes with {file} ({error})") from error


def _configuration(source: str, file: Path, name: str) -> Any:
    path = _download(source, name) if source.startswith(HUB) else file.with_name(name)
    return json.loads(path.read_bytes()) if path and path.is_file() else {}


def _hub_address(source: str) -> re.Match[str]:
    if address := _ON_HUB.fullmatch(source.removeprefix(HUB)):
        return address
    raise NnspecError(f"{source} is not of the form hf:owner/name, with an optional /file and @revision")


def _download(source: str, name: str) -> Path | None:
    """None where the repository has no such file."""
    import huggingface_hub
    from huggingface_hub import errors

    repository, revision = _hub_address(source).group("repository", "revision")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The client passes on those of its transport, which share no base.
        # Offline, the cache may remember that there is none; it then gives a marker and no path.
        if isinstance(error, errors.LocalEntryNotFoundError):
            cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
            if cached is not None and not isinstance(cached, str):
                return None
        raise NnspecError(f"cannot fetch {name} of {source}: {str(error).strip()}") from error
