"""The short texts on a diagram. Each says how the copies that a node stands for differ."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nnspec.graph import BATCH, Dim, Layer, Module, Sym, Value
from nnspec.graph.dims import evaluate, usual

TIMES = "\N{MULTIPLICATION SIGN}"

# Arguments whose value says enough, and shorter words for others.
_WORDS = {
    **dict.fromkeys(("kernel_size", "value", "equation", "shape"), ""),
    "out_channels": "out",
    "out_features": "out",
    "padding": "pad",
    "output_padding": "out pad",
    "scale_factor": "scale",
    "output_size": "to",
    "num_embeddings": "ids",
    "embedding_dim": "width",
    "hidden_size": "hidden",
    "dim_feedforward": "feedforward",
    "nhead": "heads",
}
_LONGEST_FORMULA = 9
_ROUND_SIZE, _MOST_SHRINKING = 2**20 * 3**4 * 5**2 * 7**2, 1024


def spread(texts: Iterable[str]) -> str:
    """One text where all agree; else both, or the first and the last."""
    distinct = list(dict.fromkeys(texts))
    return "/".join(distinct) if len(distinct) < 3 else f"{distinct[0]}…{distinct[-1]}"


def counted(text: str, times: int) -> str:
    return f"{text} {TIMES} {times}" if times > 1 else text


def amount(count: int) -> str:
    """A count to three digits: 156, 2.42k, 25.6M."""
    rounded = float(f"{count:.3g}")
    for unit, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= unit:
            return f"{rounded / unit:.3g}{letter}"
    return str(count)


def shapes(values: Sequence[Value]) -> str:
    """The shape of one sample, after the port's name where there is one."""
    axes = [value.shape[1:] if value.shape[:1] == (BATCH,) else value.shape for value in values]
    if len({len(shape) for shape in axes}) > 1:
        return spread(shapes([value]) for value in values)
    sizes = [spread(map(_size, column)) for column in zip(*axes, strict=True)]
    varies = any(len(set(column)) > 1 for column in zip(*axes, strict=True))
    text = (f" {TIMES} " if varies else TIMES).join(sizes) or "scalar"
    return f"{values[0].port}: {text}" if values[0].port else text


def _size(size: Dim) -> str:
    if not isinstance(size, Sym):
        return str(size)
    if "//" in size.text and len(size.axes) == 1:
        # Papers write H/2 for whatever halves an even H.
        (axis,) = size.axes
        shrunk = evaluate(size, {axis: _ROUND_SIZE})
        if shrunk > 0 and _ROUND_SIZE % shrunk == 0 and _ROUND_SIZE // shrunk <= _MOST_SHRINKING:
            return axis if shrunk == _ROUND_SIZE else f"{axis}/{_ROUND_SIZE // shrunk}"
    text = size.text.replace(" // ", "/").replace(" * ", "·").replace(" ", "")
    if len(text) > _LONGEST_FORMULA:
        return str(usual(size))
    return f"({text})" if "+" in text or "-" in text else text


def names(first: str, last: str) -> str:
    """A run of copies: `layer1.1` to `layer1.3` share what comes before their numbers."""
    if first == last:
        return first
    stem = first.rstrip("0123456789")
    return f"{first}\N{EN DASH}{last.removeprefix(stem)}"


def settings(module: Module) -> Mapping[str, Any]:
    """A layer's arguments or a block's params."""
    layer = module.layer
    return {name: getattr(layer, name) for name in layer.argument_names()} if layer else module.params


def follows_input(module: Module, value: Any) -> bool:
    """Whether an argument only repeats a size that the layer receives, which the wire already shows."""
    sizes = [size for given in module.inputs.values() for size in given.shape]
    parts = value if isinstance(value, list | tuple) else [value]
    return all(type(part) is int and part in sizes for part in parts)


def arguments(copies: Sequence[Module]) -> str:
    """The arguments that matter, and any other in which the copies differ."""
    first = copies[0]
    tables = [settings(copy) for copy in copies]
    shown = first.layer.shown if first.layer else tuple(first.params)
    phrases = []
    for name in dict.fromkeys((*shown, *tables[0])):
        values = [table.get(name) for table in tables]
        if any(value != values[0] for value in values):
            said = name in shown or not all(map(follows_input, copies, values))
        else:
            said = name in shown and _worth_saying(first.layer, name, values[0])
        if said:
            phrases.append(_phrase(name, spread(_argument(first, name, value) for value in values), first))
    return ", ".join(phrases)


def _worth_saying(layer: Layer | None, name: str, value: Any) -> bool:
    if value is None or layer is None:
        return value is not None and value is not False
    return value != getattr(type(layer), name, None) or (name == layer.shown[0] and value is not False)


def _argument(module: Module, name: str, value: Any) -> str:
    if name == "kernel_size" and isinstance(value, int) and module.inputs:
        spatial = next(iter(module.inputs.values())).tensor.rank - 2
        return TIMES.join([str(value)] * spatial) if spatial > 1 else f"kernel {value}"
    if isinstance(value, list | tuple):
        parts = [_argument(module, "", part) for part in value]
        is_size = name.endswith(("size", "shape", "stride"))
        return TIMES.join(parts) if is_size else f"[{', '.join(parts)}]"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:g}"
    if isinstance(value, Sym):
        return _size(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _phrase(name: str, value: str, module: Module) -> str:
    word = name
    if module.layer:
        leads = name in module.layer.shown[:1] or name == "kernel_size"
        word = _WORDS.get(name, name.removeprefix("num_").removeprefix("is_")) or ("" if leads else name)
    return word if value == "true" else f"{word}{'=' if word[-1:].isdigit() else ' '}{value}".lstrip()
