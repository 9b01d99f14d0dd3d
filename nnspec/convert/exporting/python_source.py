"""Source that needs only PyTorch. A run's also has its preprocessing, its classes and a loader."""

from __future__ import annotations

import warnings
from pathlib import Path

from nnspec.convert.exporting.plugin_source import Copied, copy_plugins, name_clash
from nnspec.convert.exporting.replacing import signed
from nnspec.convert.exporting.subject import Subject
from nnspec.emitter.imports import Import
from nnspec.emitter.source import model_classes, plugins_of, summary_of
from nnspec.emitter.support import complete, names_used, support_names
from nnspec.emitter.text import indented, literal
from nnspec.emitter.wrapping import WIDTH, wrapped

_RUN_IMPORTS = (Import("pathlib", "Path"),)
_RUN_NAMES = ("Path", "CLASSES", "PREPROCESSING", "WEIGHTS", "load", "preprocess", "to_units")
_RUN_FUNCTIONS = '''\
def load(weights=WEIGHTS):
    """The trained model, in eval mode."""
    from safetensors.torch import load_model

    model = {class_name}()
    load_model(model, weights)
    return model.eval()


def preprocess(x, name={first_input}):
    """Scales a batch as training did. Images come as they were stored or in 0..1, at the model's size."""
    field = PREPROCESSING["inputs"][name]
    if "mean" not in field:
        return x
    # Resizing may take floats in 0..1 a little past 1.
    if field["type"] == "image" and (not x.is_floating_point() or (x > 2).any()):
        x = x / (255 if x.dtype == torch.uint8 else field.get("white", 255))
    x = x.float()
    return (x - x.new_tensor(field["mean"])) / x.new_tensor(field["std"])'''
_TO_UNITS = '''\
def to_units(output, name={target}):
    """A prediction in the units of the training data."""
    field = PREPROCESSING["targets"][name]
    return output * output.new_tensor(field["std"]) + output.new_tensor(field["mean"])'''


def write(subject: Subject, file: Path) -> None:
    graph = subject.graph
    plugins, reserved = plugins_of(graph), _RUN_NAMES if subject.run else ()
    copied = copy_plugins(plugins, reserved)
    classes, class_name = model_classes(graph, [*copied.names, *reserved])
    if clashes := names_used(classes, plugins) & support_names() & copied.names:
        raise name_clash(min(clashes))
    around = _for_run(subject, file, class_name) if subject.run else Copied([], [], set())
    definitions = [*copied.definitions, *classes, *around.definitions]
    source = complete(definitions, summary_of(graph), [*copied.imports, *around.imports], copied.names)
    file.write_text(signed(source), encoding="utf-8")
    if not subject.run and (weights := graph.recipe.train.weights_path):
        message = f"the source holds no weights; export to .safetensors for those that {weights} gives"
        warnings.warn(message, stacklevel=1)


def _for_run(subject: Subject, file: Path, class_name: str) -> Copied:
    from nnspec.convert.exporting import weights

    weights_file = file.with_suffix(".weights.safetensors")
    weights.write(subject, weights_file)
    constants = [f"WEIGHTS = Path(__file__).with_name({literal(weights_file.name)})"]
    constants += [_data("CLASSES = ", subject.classes)] if subject.classes else []
    constants.append(_data("PREPROCESSING = ", subject.preprocessing))
    first_input = literal(next(iter(subject.graph.forward_inputs), None))
    definitions = [
        "\n".join(constants),
        _RUN_FUNCTIONS.format(class_name=class_name, first_input=first_input),
    ]
    scaled = [name for name, field in subject.preprocessing["targets"].items() if "mean" in field]
    definitions += [_TO_UNITS.format(target=literal(name)) for name in scaled[:1]]
    return Copied([wrapped(text) for text in definitions], list(_RUN_IMPORTS), set(_RUN_NAMES))


def _data(head: str, value: object, depth: int = 0) -> str:
    """JSON's values as Python: a table has a line for each key, and a long list fills its lines."""
    room = WIDTH - 4 * (depth + 1)
    if isinstance(value, dict) and value:
        rows = [_data(f"{literal(key)}: ", item, depth + 1) + "," for key, item in value.items()]
        return "\n".join([head + "{", *indented(rows), "}"])
    if not isinstance(value, list):
        return head + literal(value)
    items = [_data("", item, depth + 1) for item in value]
    if len(line := f"{head}[{', '.join(items)}]") <= room and "\n" not in line:
        return line
    rows = [""]
    for item in items:
        if rows[-1] and (len(rows[-1]) + len(item) + 2 > room or "\n" in item + rows[-1]):
            rows.append("")
        rows[-1] += f"{' ' * bool(rows[-1])}{item},"
    return "\n".join([head + "[", *indented(rows), "]"])
