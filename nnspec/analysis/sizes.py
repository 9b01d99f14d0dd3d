"""Which sizes of each named axis meet all the model's constraints, found by trying them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

from nnspec.graph import Graph

_LEAST_RANGE = 1024
_EVALUATIONS = 200_000
_LARGEST = 2**31


def valid_sizes(graph: Graph) -> dict[str, str]:
    """A description for each axis, with the others at their usual size or, where tied to it, moving along."""
    return {name: _describe_axis(graph, name) for name in graph.axes}


def _describe_axis(graph: Graph, name: str) -> str:
    usual = graph.axes[name]
    constraints = [constraint for constraint in graph.constraints if name in constraint.axes]
    if not constraints:
        return "any size"
    partners = sorted(
        {other for c in constraints if c.relation == "==" for other in c.axes if graph.axes[other] == usual}
        - {name}
    )
    constraints += [c for c in graph.constraints if name not in c.axes and c.axes.intersection(partners)]
    reach = min(max(_LEAST_RANGE, 4 * usual), max(64, _EVALUATIONS // len(constraints)), 8192)
    tried = range(max(1, usual - reach), usual + reach)

    def works(size: int, moved: list[str]) -> bool:
        return all(constraint.holds(dict.fromkeys(moved, size)) for constraint in constraints)

    moved = [name]
    sizes, suffix = [size for size in tried if works(size, moved)], ""
    if len(sizes) == 1 and partners:
        moved = [name, *partners]
        sizes, suffix = (
            [size for size in tried if works(size, moved)],
            f", and equal to {' and '.join(partners)}",
        )
    return _describe(sizes, usual, lambda size: works(size, moved)) + suffix


def _describe(sizes: list[int], usual: int, works: Callable[[int], bool]) -> str:
    steps = {after - before for before, after in pairwise(sizes)}
    if not steps:
        return f"only {usual}"
    # The very smallest sizes often break a pattern that holds from there on.
    if len(steps) > 1 and len({b - a for a, b in pairwise(sizes[1:])}) == 1 and sizes[0] != usual:
        return _describe(sizes[1:], usual, works)
    if len(steps) > 1:
        middle = sizes.index(usual)
        return f"only some sizes, such as {', '.join(map(str, sizes[max(0, middle - 3) : middle + 5]))}"
    step = steps.pop()
    low, high = _last_working(sizes[0], -step, works), _last_working(sizes[-1], step, works)
    has_low, has_high = low > step, high + step <= _LARGEST
    if has_low and has_high:
        bounds = f"from {low} to {high}"
    else:
        bounds = f"at least {low}" if has_low else f"at most {high}" if has_high else ""
    if step == 1:
        return bounds or "any size"
    pattern = f"a multiple of {step}" + (f" plus {low % step}" if low % step else "")
    return f"{pattern}, {bounds}" if bounds else pattern


def _last_working(start: int, step: int, works: Callable[[int], bool]) -> int:
    """Where a run of sizes ends. That may be far past those that were tried, as with a `max_len`."""
    beyond = range(start + step, _LARGEST + 1 if step > 0 else 0, step)
    if not beyond or not works(beyond[0]):
        return start
    return beyond[bisect_left(beyond, True, lo=1, key=lambda size: not works(size)) - 1]
