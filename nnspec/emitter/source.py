"""A Graph as the source of a module, and a list of calls as the source of one flat function."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nnspec.emitter.classes import Classes
from nnspec.emitter.finishing import finishing_lines, train_method
from nnspec.emitter.forwards import Forwards
from nnspec.emitter.function import Function
from nnspec.emitter.support import complete, plugin_name
from nnspec.emitter.text import docstring, indented, literal, member
from nnspec.emitter.wrapping import wrapped
from nnspec.graph import Call, Graph, Layer, Value


class Emitted(NamedTuple):
    source: str
    class_name: str
    plugins: dict[str, Any]
    """The users' own classes and functions that the source names but does not define."""


def emit(graph: Graph) -> Emitted:
    """Plain PyTorch: a class for the model, and one for each distinct block."""
    definitions, class_name = model_classes(graph)
    return Emitted(complete(definitions, summary_of(graph)), class_name, plugins_of(graph))


def model_classes(graph: Graph, taken: Iterable[str] = ()) -> tuple[list[str], str]:
    """The source of each class, and the name of the model's own. None hides a name that is `taken`."""
    plugins = plugins_of(graph)
    classes = Classes(graph.root, Forwards(graph, plugins).methods, {*plugins, *taken})
    definitions = classes.definitions(finishing_lines(graph), train_method(graph))
    return [wrapped(text) for text in definitions], classes.root_name


def summary_of(graph: Graph) -> str:
    return docstring(graph.description.strip() or f"The model {graph.name}.")


def plugins_of(graph: Graph) -> dict[str, Any]:
    return _plugins(module.layer for module in graph.modules.values())


def emit_flat(
    graph: Graph,
    calls: Sequence[Call],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    taken: Iterable[str] = (),
) -> Emitted:
    """`bind(model)`, which gives a function that runs these calls on the built model's own modules."""
    plugins = _plugins(call.layer for call in calls)
    function = Function([call.inputs.values() for call in calls], outputs, {"model", *plugins, *taken})
    parameters = [
        function.fresh("unused") if v in function.names else function.receive(v, "x") for v in inputs
    ]
    bound: dict[str, str] = {}

    def access(path: str) -> str:
        # Sharding and moving replace a parameter or a buffer, so a bare one is looked up at each call.
        if path in graph.parameters or (path in graph.modules and "" in graph.modules[path].buffers):
            holder, _, name = path.rpartition(".")
            return member(access(holder) if holder else "model", name)
        if path not in bound:
            bound[path] = function.fresh(f"{path}_layer")
        return bound[path]

    for call in calls:
        function.call(call, access)
    lines = [f"{name} = model.get_submodule({literal(path)})" for path, name in bound.items()]
    lines += [
        f"def forward({', '.join(parameters)}):",
        *indented(function.lines(as_tuple=True)),
        "return forward",
    ]
    definition = "\n".join(["def bind(model):", *indented(lines)])
    return Emitted(complete([definition]), "bind", plugins)


def _plugins(layers: Iterable[Layer | None]) -> dict[str, Any]:
    return plugins_behind({type(layer) for layer in layers})


def plugins_behind(entries: Iterable[type]) -> dict[str, Any]:
    """The user's own class or function behind each entry that has one, by the name that source calls it."""
    return {plugin_name(each.__name__): vars(each)["plugin"] for each in entries if "plugin" in vars(each)}
