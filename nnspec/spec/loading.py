"""A path, a bundled name, a run folder or a dict to one merged Spec."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

from nnspec.diagnostics import Fault, Origin, Source, closest
from nnspec.spec import limits, writing
from nnspec.spec.overrides import assign, extend
from nnspec.spec.reading import SUFFIXES, parse, read_source
from nnspec.spec.stored import as_stored
from nnspec.spec.tree import Table, adopt, as_array, plain, refusal

_OF_A_RUN = "spec.toml"


class Spec:
    """A spec as one tree, with `extends`, `include` and `--set` worked in. It may still have faults."""

    def __init__(self, tree: Table, path: Path | None = None, files: tuple[Path, ...] = ()) -> None:
        self.tree = tree
        self.path = path
        self.files = files
        """Every file that was read for it, resolved: its own, and those that it extends or includes."""
        self.as_written = tree
        """The tree before any `--set`."""

    @property
    def name(self) -> str:
        name = self.tree.get("name")
        return name if isinstance(name, str) and name else self.path.stem if self.path else "model"

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    def with_values(self, values: Mapping[str, Any]) -> Spec:
        changed = copy(self)
        for key, value in values.items():
            changed.tree = assign(changed.tree, str(key), value)
        return changed

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, **plain(self.tree.without("$schema"))}

    def to_toml(self) -> str:
        return writing.to_toml(self.to_dict())

    def to_json(self) -> str:
        return writing.to_json(self.to_dict())

    def __repr__(self) -> str:
        return f"<Spec {self.name}>"

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(self.to_toml())}</pre>"


SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str]


@cache
def bundled() -> dict[str, Path]:
    """The specs that come with nnspec: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "specs" if (package / "specs").is_dir() else package.parent / "specs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def folder_of(origin: Origin) -> Path:
    """The folder that a path written at this place is relative to."""
    return Path(origin.source.name).parent if origin.source.text else Path()


def load(source: SpecLike, set: Mapping[str, Any] | None = None) -> Spec:
    """Reads a spec from a file, a bundled name, a run folder or a dict. `set` acts as `--set` does."""
    loader = _Loader()
    if isinstance(source, Spec):
        spec = source
    elif isinstance(source, Mapping):
        spec = Spec(loader.complete(adopt(source, Origin(Source("<dict>")))), None, tuple(loader.done))
    elif isinstance(source, str | os.PathLike):
        path = _find(str(source), Path(), Origin(Source(str(source))))
        spec = Spec(loader.file(path, Origin(Source(str(path)))), path, tuple(loader.done))
    else:
        message = f"a spec is a path, a bundled name or a dict, not {type(source).__name__}"
        raise refusal(Fault("unreadable", message), Origin(Source("<spec>")))
    return spec.with_values(set) if set else spec


def _find(name: str, folder: Path, origin: Origin) -> Path:
    path = folder / os.path.expanduser(name)  # noqa: PTH111 - Path's version raises for an unknown user
    # These two never raise, whatever the name holds.
    for candidate in (path, path / _OF_A_RUN):
        if os.path.isfile(candidate):  # noqa: PTH113
            return candidate
    if name in bundled():
        return bundled()[name]
    # The commands in the manual name specs/lenet.toml, and work outside a checkout too.
    if path.parent == Path("specs") and not path.parent.exists() and path.stem in bundled():
        twin = bundled()[path.stem].with_name(path.name)
        if twin.is_file():
            return twin
    if os.path.isdir(path):  # noqa: PTH112
        raise refusal(
            Fault("not-found", f"{path} is a folder without a spec.toml, so it is not a run"), origin
        )
    nearby = [f"{name}{suffix}" for suffix in SUFFIXES if os.path.isfile(f"{path}{suffix}")]  # noqa: PTH113
    matches = nearby or closest(path.stem, bundled())
    help = (
        f"did you mean {' or '.join(matches)}?" if matches else "`nnspec list specs` shows the bundled ones"
    )
    raise refusal(Fault("not-found", f"{name} is neither a file nor a bundled spec", help), origin)


class _Loader:
    def __init__(self) -> None:
        self._open: list[Path] = []
        self.done: dict[Path, Table] = {}

    def file(self, path: Path, named_at: Origin) -> Table:
        identity = path.resolve()
        if identity in self._open:
            chain = " -> ".join(path.name for path in [*self._open, identity])
            raise refusal(Fault("cycle", f"these files name each other in a circle: {chain}"), named_at)
        if len(self._open) > limits.NESTING:
            raise refusal(limits.too_deep().about("the spec"), named_at)
        if identity not in self.done:
            self._open.append(identity)
            tree = parse(read_source(path))
            if path.name == _OF_A_RUN:
                tree = as_stored(tree, path.parent)
            self.done[identity] = self.complete(tree)
            self._open.pop()
        return self.done[identity]

    def complete(self, tree: Table) -> Table:
        own = tree.without("extends", "include")
        blocks = Table({}, tree.origin_of("blocks"))
        includes = as_array(tree, "include")
        for index, name in enumerate(includes):
            included = self._named(name, includes.origin_of(index), "include").get("blocks")
            if not isinstance(included, Table):
                raise refusal(
                    Fault("bad-value", f"{name} has no blocks to include"), includes.origin_of(index)
                )
            blocks = blocks.updated(included)
        if blocks and isinstance(mine := own.get("blocks", blocks), Table):
            own["blocks"] = blocks.updated(mine)
        if "extends" in tree:
            return extend(self._named(tree["extends"], tree.origin_of("extends"), "extends"), own)
        return own

    def _named(self, name: Any, origin: Origin, key: str) -> Table:
        if not isinstance(name, str):
            raise refusal(Fault("bad-value", f"{key} takes the name of a file or of a bundled spec"), origin)
        return self.file(_find(name, folder_of(origin), origin), origin)
