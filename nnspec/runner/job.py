"""What a run is asked to do, and whether a stored run may take it up."""

from __future__ import annotations

import hashlib
import json
import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from nnspec.catalog.datasets import known_name
from nnspec.data import Data, open_data
from nnspec.data.sources.known import lies_in
from nnspec.diagnostics import RunError
from nnspec.runfolder.folder import RunFolder
from nnspec.spec import Spec
from nnspec.spec.stored import STORED_BY, as_stored
from nnspec.validator import resolve

# None of these changes what a step computes from the weights that it is given.
_FREE_ON_RESUME = {
    "train": (
        "epochs",
        "steps",
        "device",
        "fsdp",
        "tensorboard",
        "checkpoint_every",
        "early_stopping",
        "weights",
    ),
    "data": ("source",),
}


class Job(NamedTuple):
    spec: Spec
    source: Any = None
    data_dir: str | None = None
    out: Path | None = None
    resumes: bool = False
    """Whether `out` holds the run already."""
    scores_test: bool = True
    explains: bool = False


def open_job_data(job: Job, progress: bool) -> Data:
    """For a stored run, with what that run learned, and only if the data is what it was."""
    if not job.resumes:
        return open_data(job.spec, job.source, data_dir=job.data_dir, seed=_seed(job.spec), progress=progress)
    assert job.out
    folder = RunFolder(job.out)
    manifest = folder.manifest()
    spec = Spec(as_stored(job.spec.tree, folder.path), job.spec.path)
    data = open_stored_data(folder, spec, job.source, job.data_dir, progress)
    digests = spec_digests(data.spec)
    if changed := [
        key for key in digests | manifest.spec_digests if digests.get(key) != manifest.spec_digests.get(key)
    ]:
        raise RunError(
            f"cannot resume {folder.path}: the spec differs from the run's in {', '.join(changed)}\n"
            f"help: start a new run; `--weights {folder.path / 'last.safetensors'}` starts it from this one's"
        )
    if data.fingerprint != manifest.fingerprint:
        raise RunError(
            f"cannot resume {folder.path}: the data has changed since the run began\n"
            "help: name the original data with --data, or start a new run"
        )
    return data


def open_stored_data(
    folder: RunFolder, spec: Spec, source: Any, data_dir: str | None, progress: bool
) -> Data:
    manifest = folder.manifest()
    if source is None and manifest.source is None:
        raise RunError(f"{folder.path} was trained on data from Python, so that has to be passed again")
    source = manifest.source if source is None else source
    return open_data(
        spec,
        source,
        data_dir=data_dir or stored_data_dir(source, manifest.data_dir),
        seed=_seed(spec),
        learned=folder.learned(),
        progress=progress,
    )


def stored_data_dir(source: Any, stored: str | None) -> str | None:
    """A folder's own record may say where a data set lies, but never where one is downloaded to."""
    if os.environ.get("NNSPEC_DATA") or not (stored and isinstance(source, str)):
        return None
    return stored if lies_in(known_name(source) or source, Path(stored)) else None


def spec_digests(spec: Spec) -> dict[str, str]:
    """One for each top-level key that shapes the training, so that a refusal can name it."""
    tree = tomllib.loads(spec.to_toml())
    for table, keys in _FREE_ON_RESUME.items():
        tree[table] = {key: value for key, value in tree.get(table, {}).items() if key not in keys}
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
        for key, value in tree.items()
        if key not in ("name", "description", "$schema", "sweep", STORED_BY)
    }


def _seed(spec: Spec) -> int:
    return resolve(spec).recipe.train.seed
