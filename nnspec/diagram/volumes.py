"""The second style: each tensor as a box to scale, from left to right."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nnspec.diagram.detail import ANY_DEPTH, View, choose, close
from nnspec.diagram.drawing import Box, Mark, Part, Point, Shape, Text
from nnspec.diagram.layout.cards import SMALL, badge
from nnspec.diagram.layout.piece import draw_wire
from nnspec.diagram.scene import Node, Wire, leaves, reads, rewire, walk
from nnspec.diagram.theme import Theme, mix
from nnspec.diagram.typeface import wrap
from nnspec.diagram.wording import counted
from nnspec.graph import Trait, Value
from nnspec.graph.dims import usual

_BOXES_AT_EASE, _BOXES_ON_A_PAGE, _MOST_BOXES = 16, 32, 80
_TALLEST, _THICKEST, _THINNEST = 160, 46, 2.5
_SLANT = (0.36, -0.3)
_ROW_WIDTH = 900
_CAPTION_ROOM = 120


class Volume(NamedTuple):
    node: Node
    thickness: float
    height: float
    depth: float
    value: Value | None

    @property
    def width(self) -> float:
        return self.thickness + self.depth * _SLANT[0]

    @property
    def half_height(self) -> float:
        return (self.height - self.depth * _SLANT[1]) / 2

    def at(self, x: float, through: float, down: float, back: float) -> Point:
        """A point within a box whose middle is at `x`, by its share of each edge."""
        return (
            x + (through - 0.5) * self.thickness + (back - 0.5) * self.depth * _SLANT[0],
            (down - 0.5) * self.height + (back - 0.5) * self.depth * _SLANT[1],
        )


def view(nodes: Sequence[Node], depth: int | None) -> View:
    """Unless a depth is given, blocks close from the inside out, which keeps every size in sight."""
    chosen = choose(nodes, ANY_DEPTH) if depth is None else choose(nodes, depth, _MOST_BOXES)
    shown = chosen.nodes
    for limit in (_BOXES_AT_EASE, *[_BOXES_ON_A_PAGE] * 3) if depth is None else ():
        if sum(1 for _ in leaves(shown)) > limit:
            shown = close(shown, lambda block, _: _is_innermost(block))
    if depth is None:
        shown, remark = choose(shown, ANY_DEPTH, most=_MOST_BOXES)
        chosen = View(shown, remark or chosen.remark)
    remark = "To scale: height and width share one scale; channels and vectors have one each."
    return View(rewire(chosen.nodes, _coloured), f"{remark} {chosen.remark}")


def _is_innermost(block: Node) -> bool:
    typed = [node for node in walk([block]) if node.children and node.modules[0].kind == "block"]
    return [node.key for node in typed] == [block.key]


def _coloured(node: Node) -> Node:
    """A closed block takes the colour of the layers that do its work. Followers and counts are not drawn."""
    layers = [module.layer for copy in node.modules[:1] for module in copy.walk() if module.layer]
    working = Counter(layer.family for layer in layers if Trait.MATMUL in layer.traits)
    family = node.family or next((family for family, _ in working.most_common(1)), None)
    followers = tuple(follower._replace(family=None, cost="") for follower in node.followers)
    return node._replace(family=family, cost="", sign="", followers=followers)


def draw(nodes: Sequence[Node], theme: Theme) -> Part:
    repeats = {leaf.key: block for block in walk(nodes) if block.times > 1 for leaf in leaves(block.children)}
    volumes = _measure([node for node in leaves(nodes) if node.role not in ("output", "loss")])
    rows: list[list[Volume]] = [[]]
    room = sum(map(_pitch, volumes)) / math.ceil(sum(map(_pitch, volumes)) / _ROW_WIDTH) if volumes else 0
    for index, volume in enumerate(volumes):
        passing = reads(each.node for each in volumes[index:])
        if (
            len(passing) == 1
            and sum(map(_pitch, rows[-1])) >= room
            and sum(map(_pitch, volumes[index:])) > room / 2
        ):
            rows.append([])
        rows[-1].append(volume)
    marks: list[Mark] = []
    y = 0.0
    for index, row in enumerate(filter(None, rows)):
        drawn = _row(row, theme, repeats, continues=(index > 0, index < len(rows) - 1))
        marks.append(drawn._replace(offset=(0, y - drawn.box.top)))
        y += drawn.box.height + 20
    return Part(marks)


def _measure(nodes: Sequence[Node]) -> list[Volume]:
    values = [next(iter(node.outputs), None) for node in nodes]
    sizes = [[usual(size) for size in value.shape[1:]] if value else [] for value in values]
    for value, size in zip(values, sizes, strict=True):
        if value and value.tensor.features:
            size.insert(0, size.pop(value.tensor.features - 1))
    maps = [size for size in sizes if len(size) > 1]
    side = _TALLEST / max([1, *(each for size in maps for each in size[1:])])
    channel = _THICKEST / max([_THICKEST / _THINNEST, *(size[0] for size in maps)])
    unit = _TALLEST / max([1, *(size[0] for size in sizes if len(size) == 1)])

    def edges(size: list[int]) -> tuple[float, float, float]:
        if len(size) < 2:
            return 7, max(_THINNEST, size[0] * unit) if size else 20, 7
        height, depth = (size[1] * side, 7) if len(size) == 2 else (size[-2] * side, size[-1] * side)
        return max(_THINNEST, size[0] * channel), max(_THINNEST, height), max(_THINNEST, depth)

    return [Volume(node, *edges(size), value) for node, size, value in zip(nodes, sizes, values, strict=True)]


def _captions(node: Node) -> list[tuple[str, bool]]:
    title = counted(node.title, node.times)
    detail = "" if node.role in ("input", "block") else node.detail
    texts = [
        title,
        node.name,
        *detail.split(", "),
        *(follower.title for follower in node.followers),
        *node.notes,
    ]
    texts = [text for text in texts if text]
    return [
        (line, index == 0)
        for index, text in enumerate(texts)
        for line in wrap(text, _CAPTION_ROOM, SMALL, index == 0)
    ]


def _shape_text(node: Node) -> str:
    return node.detail if node.role == "input" else next(iter(node.outputs.values()), "")


def _pitch(volume: Volume) -> float:
    texts = [*_captions(volume.node), (_shape_text(volume.node), False)]
    return max(
        volume.width + 18, *(Text(0, 0, text, SMALL, "", bold=bold).box.width + 9 for text, bold in texts)
    )


def _row(row: Sequence[Volume], theme: Theme, repeats: dict[str, Node], continues: tuple[bool, bool]) -> Part:
    places = [sum(map(_pitch, row[:index])) + _pitch(volume) / 2 for index, volume in enumerate(row)]
    reach = max(volume.half_height for volume in row)
    made = {value: index for index, volume in enumerate(row) for value in volume.node.outputs}
    marks: list[Mark] = []
    arcs: list[tuple[int, int, Wire]] = []
    for index, (volume, x) in enumerate(zip(row, places, strict=True)):
        node = volume.node
        for value, wire in node.inputs.items():
            if made.get(value) == index - 1:
                marks += _connection(row[index - 1], places[index - 1], volume, x, theme)
            elif value in made:
                arcs.append((made[value], index, wire))
        marks.append(Part(_cuboid(volume, x, theme), role="node", key=node.key, tooltip=node.key))
        marks.append(Text(x, -volume.half_height - 7, _shape_text(node), SMALL, theme.ink, "middle"))
        colour = theme.fault if node.role == "fault" else theme.ink
        for line, (text, bold) in enumerate(_captions(node)):
            y = reach + 12 + 10 * line
            marks.append(Text(x, y, text, SMALL, colour if bold else theme.faint, "middle", bold))
        marks += badge(node.badge, (x, volume.half_height), theme) if node.badge else []
    marks += _arcs(arcs, row, places, theme)
    floor = reach + 14 + 10 * max(len(_captions(volume.node)) for volume in row)
    for block in {block.key: block for block in repeats.values()}.values():
        under = [i for i, volume in enumerate(row) if repeats.get(volume.node.key) is block]
        if under:
            left, right = places[under[0]] - 20, places[under[-1]] + 20
            bracket = [(left, floor - 4), (left, floor), (right, floor), (right, floor - 4)]
            text = counted(block.name or block.title, block.times)
            marks += [
                Shape(bracket, theme.wire),
                Text((left + right) / 2, floor + 8, text, 9, theme.ink, "middle"),
            ]
    ends = (places[0] - row[0].width / 2 - 20, places[-1] + row[-1].width / 2 + 4)
    for x in (x for x, goes_on in zip(ends, continues, strict=True) if goes_on):
        marks += draw_wire([(x, 0), (x + 16, 0)], Wire.UNKNOWN, theme, arrow=True)
    return Part(marks)


def _arcs(
    arcs: Sequence[tuple[int, int, Wire]], row: Sequence[Volume], places: Sequence[float], theme: Theme
) -> list[Shape]:
    """Wires over the boxes that they pass, the short ones lowest."""
    levels = [volume.half_height + 14 for volume in row]
    shapes = []
    for start, end, wire in sorted(arcs, key=lambda arc: arc[1] - arc[0]):
        level = max(levels[start : end + 1]) + 8
        levels[start + 1 : end] = [level] * (end - start - 1)
        way = [(-row[start].half_height - 14, start, 4), (-level, start, 4), (-level, end, -4)]
        points = [(places[i] + dx, y) for y, i, dx in (*way, (-row[end].half_height - 14, end, -4))]
        shapes += draw_wire(points, wire, theme, arrow=True)
    return shapes


def _cuboid(volume: Volume, x: float, theme: Theme) -> list[Shape]:
    family, is_fault = volume.node.family, volume.node.role == "fault"
    fill, edge = (theme.fill(family), theme.edge(family)) if family else (theme.tint(0.16), theme.wire)
    faces = (
        ([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], mix(fill, "#000000", 0.1)),
        ([(0, 0, 0), (0, 0, 1), (1, 0, 1), (1, 0, 0)], mix(fill, "#ffffff", 0.3)),
        ([(1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0)], fill),
    )
    edge, dashed = theme.fault if is_fault else edge, volume.node.role in ("unknown", "gap", "fault")
    return [Shape([volume.at(x, *c) for c in corners], edge, tone, 0.6, 0, dashed) for corners, tone in faces]


def _connection(before: Volume, start: float, volume: Volume, end: float, theme: Theme) -> list[Shape]:
    """A window on the map before and the cone to the point that it gives; else a plain arrow."""
    layer = volume.node.modules[0].layer if volume.node.modules else None
    kernel = getattr(layer, "kernel_size", None)
    if (
        kernel is None
        or before.value is None
        or before.value.tensor.rank != 4
        or volume.height > before.height
    ):
        gap = Box(start + before.width / 2 + 3, 0, end - volume.width / 2 - 3, 0)
        return draw_wire(gap.corners[:2], Wire.FLOW, theme, arrow=True)
    sides = zip(
        [kernel] * 2 if isinstance(kernel, int) else [*kernel] * 2, before.value.shape[2:], strict=False
    )
    down, back = (min(1, size / usual(whole)) for size, whole in sides)
    window = [
        before.at(start, 1, (1 - down) * 0.65 + down * a, (1 - back) * 0.5 + back * b)
        for a, b in ((0, 0), (0, 1), (1, 1), (1, 0))
    ]
    tip = volume.at(end, 0, 0.65, 0.25)
    rays = [Shape([corner, tip], theme.wire, width=0.4) for corner in window]
    return [Shape(window, theme.ink, theme.paper, 0.6), *rays]
