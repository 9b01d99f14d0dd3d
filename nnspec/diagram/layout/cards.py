"""Draws one node as a card, with the shapes of its results beside the wires that leave it."""

from __future__ import annotations

from typing import NamedTuple

from nnspec.diagram.drawing import Box, Mark, Part, Point, Shape, Text, disc
from nnspec.diagram.layout.piece import Direction, Head, Piece, draw_wire
from nnspec.diagram.scene import Node, Wire
from nnspec.diagram.theme import Theme, mix
from nnspec.diagram.typeface import text_width, wrap
from nnspec.diagram.wording import counted

LARGE, SMALL = 9.5, 8
TEXT_ROOM = 170
_USUAL_WIDTH = 118
_PAD, _SPACE, _RADIUS, _SIGN = 6, 8, 4, 8


class Line(NamedTuple):
    left: str
    right: str = ""
    size: float = SMALL
    bold: bool = False
    colour: str = ""

    @property
    def width(self) -> float:
        right = _SPACE + text_width(self.right, SMALL) if self.right else 0
        return text_width(self.left, self.size, self.bold) + right

    @property
    def height(self) -> float:
        return self.size + 2.5


def card(node: Node, direction: Direction, theme: Theme) -> Piece:
    is_sign = bool(node.sign) and node.role == "layer" and node.times == 1
    body, box, head = _sign(node, theme) if is_sign else _body(node, direction, theme)
    breadth, length = (box.width, box.height) if direction.upright else (box.height, box.width)
    place = direction.box(-breadth / 2, breadth / 2, 0, length)
    marks: list[Mark] = [Part(body, (place.left, place.top))]
    labels = list(node.outputs.values())
    if len(labels) == 1 and node.keeps_shape and not node.cost and node.role == "layer":
        labels = [node.name if is_sign else ""]
    widths = [text_width(label, SMALL) for label in labels]
    pitch = max(widths, default=0) + 12 if direction.upright else SMALL + 5
    stub = 0 if not any(labels) else 9 if direction.upright else max(widths) + 2
    exits = {value: (index - (len(labels) - 1) / 2) * pitch for index, value in enumerate(node.outputs)}
    low, high, fan = -breadth / 2, breadth / 2, 7 * (len(exits) > 1)
    for across, label, width in zip(exits.values(), labels, widths, strict=True):
        route = [(0, length), (0, length + fan), (across, length + fan)] if fan else [(across, length)]
        if stub or fan:
            points = [direction.point(*point) for point in (*route, (across, length + fan + stub))]
            marks += draw_wire(points, Wire.FLOW, theme)
        if label:
            marks.append(shape_label(label, direction, theme, across, length + fan))
        low, high = min(low, across - SMALL - 2), max(high, across + 5 + width * direction.upright)
    joins = is_sign or any(port.isdigit() for module in node.modules[:1] for port in module.inputs)
    entry = Head(breadth / 2, head if direction is Direction.DOWN else length, joins)
    entries = dict.fromkeys(node.inputs, 0.0)
    return Piece(marks, low, high, length + fan + stub, entries, exits, node.inputs, entry)


def shape_label(label: str, direction: Direction, theme: Theme, across: float, along: float) -> Text:
    place = direction.point(across + 5, along + 7) if direction.upright else (along + 4, across - 6)
    return Text(*place, label, SMALL, theme.faint)


def badge(letter: str, centre: Point, theme: Theme) -> list[Mark]:
    return [disc(centre, 5, theme.accent), Text(*centre, letter, 7, theme.paper, "middle", bold=True)]


def _sign(node: Node, theme: Theme) -> tuple[list[Mark], Box, float]:
    reach = 4.4 if node.sign == "+" else 3.2
    arms = ((reach, 0.0), (0.0, reach)) if node.sign == "+" else ((reach, reach), (reach, -reach))
    strokes = [Shape([(_SIGN - x, _SIGN - y), (_SIGN + x, _SIGN + y)], theme.ink, width=1.2) for x, y in arms]
    marks = [disc((_SIGN, _SIGN), _SIGN, theme.paper, theme.ink), *strokes]
    return [Part(marks, role="node", key=node.key, tooltip=node.heading)], Box(0, 0, 16, 16), 16


def _body(node: Node, direction: Direction, theme: Theme) -> tuple[list[Mark], Box, float]:
    """The node's section and one for each follower, in the order of the flow."""
    sections = [(node, _lines(node, theme)), *((each, _slim_lines(each, theme)) for each in node.followers)]
    is_end = node.role in ("input", "output")
    least = _USUAL_WIDTH if direction.upright and not is_end else 0
    width = max(least, *(line.width + 2 * (_PAD + 3 * is_end) for _, lines in sections for line in lines))
    heights = [sum(line.height for line in lines) + (5 if each is node else 1.5) for each, lines in sections]
    whole = Box(0, 0, width, sum(heights))
    marks: list[Mark] = []
    if node.times > 1:
        behind = Shape(whole.corners, colours(node, theme)[1], theme.paper, radius=_RADIUS)
        marks += [behind.moved(3, -3), behind.moved(1.5, -1.5)]
    top = 0.0
    order = list(zip(sections, heights, strict=True))[:: -1 if direction is Direction.UP else 1]
    for index, ((each, lines), height) in enumerate(order):
        round_ = 9 if is_end else _RADIUS
        upper, lower = round_ * (index == 0), round_ * (index == len(order) - 1)
        fill, edge = colours(each, theme)
        dashed = each.role in ("gap", "unknown")
        corners = Box(0, top, width, top + height).corners
        thickness = 1.8 if each.role == "fault" else 0.8
        drawn: list[Mark] = [Shape(corners, edge, fill, thickness, (upper, upper, lower, lower), dashed)]
        y = top + (height - sum(line.height for line in lines)) / 2
        for line in lines:
            drawn += _texts(line, y + line.height / 2, width, theme, centred=is_end or each.role == "gap")
            y += line.height
        marks.append(Part(drawn, role="node", key=each.key, tooltip=each.key if each.modules else ""))
        top += height
    return [*marks, *(badge(node.badge, (0, 0), theme) if node.badge else ())], whole, heights[0]


def _texts(line: Line, y: float, width: float, theme: Theme, centred: bool) -> list[Text]:
    colour = line.colour or theme.ink
    if centred and not line.right:
        return [Text(width / 2, y, line.left, line.size, colour, "middle", line.bold)]
    inset = _PAD + 3 * centred
    texts = [Text(inset, y, line.left, line.size, colour, bold=line.bold)]
    return [
        text for text in (*texts, Text(width - inset, y, line.right, SMALL, theme.ink, "end")) if text.text
    ]


def _pair(left: str, right: str, size: float = SMALL, bold: bool = False) -> list[Line]:
    """Two texts that share a line where they fit on one."""
    lines = [Line(text, "", size, bold) for text in wrap(left, TEXT_ROOM, size, bold)]
    rights = wrap(right, TEXT_ROOM, SMALL)
    if lines and len(rights) == 1 and lines[-1]._replace(right=rights[0]).width <= TEXT_ROOM + 15:
        return [*lines[:-1], lines[-1]._replace(right=rights[0])]
    return [*lines, *(Line("", text) for text in rights)]


def _lines(node: Node, theme: Theme) -> list[Line]:
    if node.role in ("input", "output"):
        return _pair(node.name, node.detail, LARGE, bold=True)
    title = counted(node.title, node.times)
    colour = theme.fault if node.role == "fault" else theme.ink
    notes = [Line(text, colour=colour) for note in node.notes for text in wrap(note, TEXT_ROOM, SMALL)]
    if not node.name and not (node.detail and node.cost) and node.role != "loss":
        return [*_pair(title, node.detail or node.cost, LARGE, bold=True), *notes]
    return [*_pair(title, node.name, LARGE, bold=True), *_pair(node.detail, node.cost), *notes]


def _slim_lines(node: Node, theme: Theme) -> list[Line]:
    return _pair(", ".join(filter(None, (node.title, node.detail, *node.notes))), node.cost)


def colours(node: Node, theme: Theme) -> tuple[str, str]:
    if node.role == "fault":
        return theme.paper, theme.fault
    if node.family:
        return theme.fill(node.family), theme.edge(node.family)
    return {
        "loss": (mix(theme.paper, theme.accent, 0.06), theme.accent),
        "block": (theme.tint(0.1), theme.tint(0.75)),
        "unknown": (theme.paper, theme.tint(0.55)),
    }.get(node.role, (theme.paper, theme.wire))
