"""What is exported: a spec with its first weights, or a run with its trained ones."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnspec.catalog import plugins
from nnspec.graph import Graph
from nnspec.runfolder import folder
from nnspec.runfolder.pretrained import PREPROCESSING
from nnspec.spec import Spec

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Subject:
    spec: Spec
    graph: Graph
    make_model: Callable[[], nn.Module]
    destination: Path
    """The folder that the export goes to."""
    run: folder.RunFolder | None = None

    @cached_property
    def model(self) -> nn.Module:
        return self.make_model().eval()

    @cached_property
    def preprocessing(self) -> Mapping[str, Any]:
        """What a run learned of its inputs and targets; nothing for a spec."""
        if self.run is None:
            return {}
        from nnspec.convert.exporting.preprocessing import describe

        with self.run.reading(folder.LEARNED):
            return describe(self.graph, self.run.learned())

    @property
    def classes(self) -> list[str] | None:
        """Those of the first target that has any."""
        targets = self.preprocessing.get("targets", {}).values()
        return next((target["classes"] for target in targets if "classes" in target), None)

    def metadata(self) -> dict[str, str]:
        """For the formats that have a place for texts under names."""
        described = {PREPROCESSING: self.preprocessing, "classes": self.classes}
        return {key: json.dumps(value) for key, value in described.items() if value}

    @property
    def sources(self) -> list[Path]:
        named = [*self.spec.files, self.graph.recipe.train.weights_path, *plugins.FILES]
        return [Path(name) for name in named if name]
