"""Places pieces in rows, on straight tracks. The heaviest path is the spine, and the rest lie beside it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnspec.diagram.layout.piece import Piece
from nnspec.diagram.scene import Wire
from nnspec.graph import Value

# Between two lanes, between a lane and a piece, and between two pieces.
_GAPS = (7, 10, 14)
# With more neighbours than this, a track is only tried on the two outsides.
_MOST_NEIGHBOURS = 10
# With more than this, it takes them in turn.
_CROWD = 30


class Cell:
    """A piece, or a lane: one value on its way past a row."""

    __slots__ = ("across", "piece", "row", "shift", "track")

    def __init__(self, row: int, piece: Piece | None = None) -> None:
        self.row, self.piece = row, piece
        self.track = -1
        self.shift = self.across = 0.0

    def entry(self, value: Value) -> float:
        return self.piece.entries[value] if self.piece else 0

    def exit(self, value: Value) -> float:
        return self.piece.exits[value] if self.piece else 0

    @property
    def extent(self) -> tuple[float, float]:
        return (self.piece.low, self.piece.high) if self.piece else (0, 0)


class Link(NamedTuple):
    """A value's step from one row to the next."""

    value: Value
    source: Cell
    sink: Cell
    wire: Wire


class Grid(NamedTuple):
    rows: list[list[Cell]]
    """The first row holds the lanes that come in, and the last those that go out."""
    links: list[Link]


def arrange(pieces: Sequence[Piece], leaving: Mapping[Value, Wire]) -> Grid:
    grid = _grid(pieces, leaving)
    tracks = _tracks(grid)
    if tracks:
        _pack(_order(grid, tracks), tracks)
    return grid


def _rows(pieces: Sequence[Piece]) -> list[int]:
    made: dict[Value, int] = {}
    rows = []
    for piece in pieces:
        rows.append(1 + max((made.get(value, 0) for value in piece.entries), default=0))
        made |= dict.fromkeys(piece.exits, rows[-1])
    # What needs no input waits until just before it is read.
    for index, piece in enumerate(pieces):
        if not piece.entries:
            readers = (
                row for row, other in zip(rows, pieces, strict=True) if other.entries.keys() & piece.exits
            )
            rows[index] = min(readers, default=2) - 1
    return rows


def _grid(pieces: Sequence[Piece], leaving: Mapping[Value, Wire]) -> Grid:
    cells = [Cell(row, piece) for row, piece in zip(_rows(pieces), pieces, strict=True)]
    last = 1 + max((cell.row for cell in cells), default=0)
    sources: dict[Value, Cell] = {}
    sinks: dict[Value, list[tuple[Cell, Wire]]] = defaultdict(list)
    for cell, piece in zip(list(cells), pieces, strict=True):
        sources |= dict.fromkeys(piece.exits, cell)
        for value, wire in piece.wires.items():
            sinks[value].append((cell, wire))
    for value, wire in leaving.items():
        cells.append(Cell(last))
        sinks[value].append((cells[-1], wire))
    links = []
    for value, readers in sinks.items():
        if (source := sources.get(value)) is None:
            cells.append(source := Cell(0))
        for row in range(source.row + 1, last + 1):
            links += [Link(value, source, cell, wire) for cell, wire in readers if cell.row == row]
            if not (readers := [(cell, wire) for cell, wire in readers if cell.row > row]):
                break
            cells.append(Cell(row))
            links.append(Link(value, source, cells[-1], min(wire for _, wire in readers)))
            source = cells[-1]
    rows: list[list[Cell]] = [[] for _ in range(last + 1)]
    for cell in cells:
        rows[cell.row].append(cell)
    return Grid(rows, sorted(links, key=lambda link: link.source.row))


def _tracks(grid: Grid) -> list[list[Cell]]:
    """Chains of cells that line up, the one on the heaviest path first."""

    def weight(cell: Cell) -> float:
        # A value that comes in outweighs a parameter that joins it.
        return cell.piece.length + 10 if cell.piece else 60 * (cell.row == 0)

    before: dict[Cell, float] = defaultdict(float)
    after: dict[Cell, float] = defaultdict(float)
    for link in grid.links:
        before[link.sink] = max(before[link.sink], before[link.source] + weight(link.source))
    for link in reversed(grid.links):
        after[link.source] = max(after[link.source], after[link.sink] + weight(link.sink))

    def through(link: Link) -> float:
        return before[link.source] + weight(link.source) + weight(link.sink) + after[link.sink]

    def urgency(link: Link) -> tuple[bool, bool, float]:
        is_lane = link.source.row > 0 and not (link.source.piece or link.sink.piece)
        return not is_lane, link.wire is Wire.SKIP, -round(through(link))

    onward: dict[Cell, Link] = {}
    joined: set[Cell] = set()
    for link in sorted(grid.links, key=urgency):
        if link.source not in onward and link.sink not in joined:
            onward[link.source] = link
            joined.add(link.sink)
    tracks = [[cell] for row in grid.rows for cell in row if cell not in joined]
    for track in tracks:
        while step := onward.get(track[-1]):
            step.sink.shift = step.source.shift + step.source.exit(step.value) - step.sink.entry(step.value)
            track.append(step.sink)
    spine = max(tracks, key=lambda track: sum(map(weight, track)), default=None)
    tracks.sort(key=lambda track: (track is not spine, len(track), -sum(map(weight, track))))
    for index, track in enumerate(tracks):
        for cell in track:
            cell.track = index
    return tracks


def _order(grid: Grid, tracks: Sequence[Sequence[Cell]]) -> list[int]:
    """Adds the tracks one at a time, short ones first, each where it crosses least."""
    spans = [(track[0].row, track[-1].row) for track in tracks]
    turns = [link for link in grid.links if link.source.track != link.sink.track]
    order: list[int] = []

    def cost(trial: list[int], nearby: list[Link]) -> float:
        place = {track: index for index, track in enumerate(trial)}
        total = 0.0
        for link in nearby:
            start, end = place[link.source.track], place[link.sink.track]
            for track in trial[min(start, end) + 1 : max(start, end)]:
                total += (0, 1, 10)[sum(spans[track][0] <= row <= spans[track][1] for row in _ends(link))]
            # A wire from a port on one side should leave to that side.
            lean = link.source.exit(link.value) - link.sink.entry(link.value)
            total += 5 * (lean * (end - start) < 0)
        return total

    for track, (first, last) in enumerate(spans):
        near = [other for other in order if spans[other][0] <= last + 1 and spans[other][1] >= first - 1]
        placed = {*near, track}
        nearby = [
            link
            for link in turns
            if first - 1 <= link.source.row <= last and {link.source.track, link.sink.track} <= placed
        ]
        if len(near) > _CROWD:
            spot = track % 2 * len(near)
        else:
            spots = range(len(near), -1, -1) if len(near) <= _MOST_NEIGHBOURS else [len(near), 0]
            spot = min(spots, key=lambda at: cost([*near[:at], track, *near[at:]], nearby))
        if spot:
            order.insert(order.index(near[spot - 1]) + 1, track)
        else:
            order.insert(order.index(near[0]) if near else len(order), track)
    return order


def _ends(link: Link) -> tuple[int, int]:
    return link.source.row, link.sink.row


def _pack(order: Sequence[int], tracks: Sequence[Sequence[Cell]]) -> None:
    """Moves each track as near to the spine as those between them allow."""
    spine = order.index(0)
    placed: dict[int, list[Cell]] = defaultdict(list)
    for side, run in ((1, order[spine:]), (-1, order[:spine][::-1])):
        for track in run:
            reach = 0.0
            for cell in tracks[track]:
                if placed[cell.row]:
                    other = placed[cell.row][-1 if side > 0 else 0]
                    gap = _GAPS[bool(cell.piece) + bool(other.piece)]
                    edge = other.across + other.extent[side > 0] + side * gap
                    reach = max(reach, side * (edge - cell.extent[side < 0] - cell.shift))
            for cell in tracks[track]:
                cell.across = side * reach + cell.shift
                placed[cell.row].insert(len(placed[cell.row]) if side > 0 else 0, cell)
