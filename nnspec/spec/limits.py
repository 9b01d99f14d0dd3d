"""The stated limits of a spec. Past one, it is refused at once."""

from __future__ import annotations

from nnspec.diagnostics import Fault

FILE_BYTES = 16 * 2**20
NESTING = 64
TREE_DEPTH = 2 * NESTING + 8  # each container is a table and a list
REPEAT = 10_000
LAYERS = 200_000
EXPRESSION = 4096
ELEMENTS = 100_000
INTEGER_BITS = 63
LARGE_TEXT = 2**20  # past this, a refusal neither waits for the parser nor looks for its line
EFFORT = 50_000_000  # list elements and operations, in all of a spec's expressions


def too_deep() -> Fault:
    return Fault("limit", f"is nested more than {NESTING} levels deep")


def too_large() -> Fault:
    return Fault("limit", f"has an integer of 2^{INTEGER_BITS} or more")


def too_long() -> Fault:
    return Fault("limit", f"has a list or string of more than {ELEMENTS:,} elements")


def checked_integer(value: int) -> int:
    if value.bit_length() > INTEGER_BITS:
        raise too_large()
    return value


def check_length(length: int) -> None:
    if length > ELEMENTS:
        raise too_long()
