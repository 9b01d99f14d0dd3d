"""Runs the wires of a grid. They turn only between rows, or straight into a card's side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nnspec.diagram.drawing import Mark, Point, disc
from nnspec.diagram.layout.piece import Direction, Piece, draw_wire
from nnspec.diagram.layout.tracks import Cell, Grid, Link
from nnspec.diagram.scene import Wire
from nnspec.diagram.theme import Theme
from nnspec.graph import Value

GAP = 12
_SLOT = 7
_CLEARANCE = 9


class Route(NamedTuple):
    link: Link
    start: float
    end: float
    side: float | None = None
    """How far along the card it enters, where it does so from the side."""

    @property
    def turns(self) -> bool:
        return self.side is None and abs(self.start - self.end) > 0.01


def route(grid: Grid, direction: Direction, theme: Theme) -> Piece:
    by_row: dict[int, list[Link]] = defaultdict(list)
    for link in grid.links:
        by_row[link.sink.row].append(link)
    wires: list[tuple[Wire, list[Mark]]] = []
    bodies: list[Mark] = []
    ends: dict[Cell, float] = dict.fromkeys(grid.rows[0], 0.0)
    along = 0.0
    for number, row in enumerate(grid.rows[1:], 1):
        routes = _routes(by_row[number], row)
        slots = _slots([each for each in routes if each.turns])
        arrives = bool(routes) and any(cell.piece for cell in row)
        top = along + (GAP if arrives else 4 * bool(routes)) + _SLOT * max(slots.values(), default=0)
        top += 3 * bool(slots)
        length = max((cell.piece.length for cell in row if cell.piece), default=0)
        starts = {cell: top + _slack(cell, length) for cell in row}
        straight = {
            each.link.value: each.link.wire for each in routes if each.side is None and not each.turns
        }
        for each in routes:
            turn = along + _SLOT * slots.get(each.link.value, 0)
            points = _points(each, ends[each.link.source], turn, starts[each.link.sink])
            sink, wire = each.link.sink.piece, each.link.wire
            line = draw_wire([direction.point(*p) for p in points], wire, theme, bool(sink and sink.head))
            if len(points) > 2 and each.link.value in straight:
                # It branches off a wire that goes straight on. Up to there, the plainer of the two shows.
                trunk = [direction.point(*p) for p in points[:2]]
                if wire < straight[each.link.value]:
                    wires.append((wire, [*draw_wire(trunk, wire, theme)]))
                line = draw_wire([direction.point(*p) for p in points[1:]], wire, theme, len(line) > 1)
                line.append(disc(direction.point(*points[1]), 1.8, line[0].stroke or theme.wire))
            wires.append((wire, list(line)))
        for cell in row:
            ends[cell] = starts[cell] + (cell.piece.length if cell.piece else 0)
            bodies += [cell.piece.at(direction, cell.across, starts[cell])] if cell.piece else []
        along = top + length
    edges = [cell.across + edge for row in grid.rows for cell in row for edge in cell.extent] or [0]
    coming, going = by_row[1], by_row[len(grid.rows) - 1]
    marks = [mark for _, line in sorted(wires, key=lambda pair: -pair[0]) for mark in line]
    entries = {link.value: link.source.across for link in coming}
    kinds = {link.value: link.wire for link in sorted(coming, key=lambda link: -link.wire)}
    exits = {link.value: link.sink.across for link in going}
    return Piece([*marks, *bodies], min(edges), max(edges), along, entries, exits, kinds)


def _slack(cell: Cell, length: float) -> float:
    """How far into its row a cell starts. A lane counts from the row's end, so one line draws it."""
    if cell.piece is None:
        return 0
    return (length - cell.piece.length) * (1 if not cell.piece.entries else 0.5 if cell.piece.exits else 0)


def _points(route: Route, start: float, turn: float, end: float) -> list[Point]:
    if route.side is not None:
        return [(route.start, start), (route.start, end + route.side), (route.end, end + route.side)]
    middle = [(route.start, turn), (route.end, turn)] if route.turns else []
    return [(route.start, start), *middle, (route.end, end)]


def _routes(links: Sequence[Link], row: Sequence[Cell]) -> list[Route]:
    arriving: dict[Cell, list[Route]] = defaultdict(list)
    for link in links:
        start, end = link.source.across + link.source.exit(link.value), link.sink.entry(link.value)
        arriving[link.sink].append(Route(link, start, link.sink.across + end))
    lanes = {link.sink: link.value for link in links if not link.sink.piece}
    routes: list[Route] = []
    for cell, group in arriving.items():
        head = cell.piece.head if cell.piece else None
        if head is None or len(group) == 1:
            routes += group
            continue
        group.sort(key=lambda each: abs(each.start - each.end))
        has_centre = not group[0].turns
        routes += group[:has_centre]
        for side in (-1, 1):
            mine = [each for each in group[has_centre:] if (each.start >= cell.across) == (side > 0)]
            free = [each for each in mine if _side_is_free(each, head.half_breadth, row, lanes, routes)]
            # Inputs that differ each need a place on the side, so either all enter there or none.
            room = max(1, int(head.length // _SLOT) - 1)
            if not head.joins and (free != mine or len(mine) > room):
                free = []
            edge = cell.across + side * head.half_breadth
            for index, each in enumerate(free, 1):
                share = 0.5 if head.joins else index / (len(free) + 1)
                routes.append(each._replace(end=edge, side=head.length * share))
            rest = [each for each in mine if each not in free]
            pitch = min(12, (head.half_breadth - 4) / max(1, len(rest))) * (head.half_breadth > 12)
            routes += [each._replace(end=cell.across + side * pitch * n) for n, each in enumerate(rest, 1)]
    return routes


def _side_is_free(
    route: Route, half: float, row: Sequence[Cell], lanes: dict[Cell, Value], taken: Sequence[Route]
) -> bool:
    low, high = sorted((route.start, route.end))
    if high - low < half + _CLEARANCE:
        return False
    for cell in row:
        if cell.piece and cell is not route.link.sink:
            if cell.across + cell.piece.low - 4 < high and low < cell.across + cell.piece.high + 4:
                return False
        elif abs(cell.across - route.start) < 4 and lanes.get(cell) is not route.link.value:
            return False
    others = (other for other in taken if other.side is not None and other.link.sink is not route.link.sink)
    return not any(min(o.start, o.end) < high and low < max(o.start, o.end) for o in others)


def _slots(routes: Sequence[Route]) -> dict[Value, int]:
    """The level, from 1, at which each value runs across between two rows."""
    nets: dict[Value, list[float]] = {}
    for each in routes:
        nets.setdefault(each.link.value, [each.start]).append(each.end)
    spans = {value: (min(places) - 3, max(places) + 3) for value, places in nets.items()}

    def clashes(upper: Value, lower: Value) -> int:
        """Crossings if `upper` runs above; lines on top of one another count for much more."""
        start, ends = nets[lower][0], nets[upper][1:]
        crossings = sum(spans[lower][0] < end < spans[lower][1] for end in ends)
        overlaps = sum(abs(end - start) < 3 for end in ends)
        return crossings + (spans[upper][0] < start < spans[upper][1]) + 10 * overlaps

    order: list[Value] = []
    for value in nets:
        costs = [0]
        for other in order:
            costs.append(costs[-1] + clashes(other, value) - clashes(value, other))
        order.insert(costs.index(min(costs)), value)
    slots: dict[Value, int] = {}
    for value in order:
        low, high = spans[value]
        above = (slot for other, slot in slots.items() if spans[other][0] < high and low < spans[other][1])
        slots[value] = 1 + max(above, default=0)
    return slots
