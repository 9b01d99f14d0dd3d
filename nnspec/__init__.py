"""A compiler for declarative PyTorch model specs. Importing it does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# The package of this name is imported first, so that the function can then take its place for good.
import nnspec.graph
from nnspec.version import __version__ as __version__

_EXPORTS = {
    "diagnostics": ("DataError", "Diagnostic", "NnspecError", "RunError", "SpecError"),
    "spec": ("Spec", "load"),
    "api.specs": ("check", "fix", "summary"),
    "api.schema": ("schema",),
    "api.diagrams": ("graph",),
    "diagram": ("Diagram", "DiagramError"),
    "api.diffs": ("diff",),
    "api.models": ("build",),
    "api.importing": ("from_module",),
    "api.data": ("inspect_data",),
    "api.runs": ("Run", "load_run", "train"),
    "api.exporting": ("export",),
    "search.api": ("sweep",),
    "search.results": ("Sweep",),
    "builder.plugins": ("register",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from nnspec.api.data import inspect_data as inspect_data
    from nnspec.api.diagrams import graph as graph
    from nnspec.api.diffs import diff as diff
    from nnspec.api.exporting import export as export
    from nnspec.api.importing import from_module as from_module
    from nnspec.api.models import build as build
    from nnspec.api.runs import Run as Run
    from nnspec.api.runs import load_run as load_run
    from nnspec.api.runs import train as train
    from nnspec.api.schema import schema as schema
    from nnspec.api.specs import check as check
    from nnspec.api.specs import fix as fix
    from nnspec.api.specs import summary as summary
    from nnspec.builder.plugins import register as register
    from nnspec.diagnostics import DataError as DataError
    from nnspec.diagnostics import Diagnostic as Diagnostic
    from nnspec.diagnostics import NnspecError as NnspecError
    from nnspec.diagnostics import RunError as RunError
    from nnspec.diagnostics import SpecError as SpecError
    from nnspec.diagram import Diagram as Diagram
    from nnspec.diagram import DiagramError as DiagramError
    from nnspec.search.api import sweep as sweep
    from nnspec.search.results import Sweep as Sweep
    from nnspec.spec import Spec as Spec
    from nnspec.spec import load as load
else:
    del globals()["graph"], nnspec

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'nnspec' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"nnspec.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
