"""What the user is told while data is opened: notes on what was done to it, and progress."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from nnspec.diagnostics import printable

_PATIENCE = 1.0


class Log:
    def __init__(self, progress: bool = False) -> None:
        self.notes: list[str] = []
        self._progress = progress

    def note(self, text: str) -> None:
        if (line := printable(text)) not in self.notes:
            self.notes.append(line)

    @contextmanager
    def step(self, title: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Gives the function that counts finished work. Only a step that takes a while shows itself."""
        started, done = time.monotonic(), 0
        show: Callable[[int], None] | None = None

        def advance(amount: int) -> None:
            nonlocal done, show
            done += amount
            if show is None and self._progress and time.monotonic() - started > _PATIENCE:
                show = _start_bar(printable(title), total, stack)
            if show:
                show(done)

        with ExitStack() as stack:
            yield advance


def _start_bar(title: str, total: int | None, stack: ExitStack) -> Callable[[int], None]:
    if not sys.stderr.isatty():
        print(f"{title} ...", file=sys.stderr, flush=True)
        return lambda done: None
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
    update = partial(bar.update, bar.add_task(escape(title), total=total))
    return lambda done: update(completed=done)


def listing(items: Iterable[object], total: int | None = None, most: int = 8) -> str:
    """The first few, for a message. `total` counts them where `items` holds only the first."""
    texts = [str(item) for item in items]
    rest = (len(texts) if total is None else total) - min(most, len(texts))
    return ", ".join(texts[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def quoted(text: str, longest: int = 40) -> str:
    return repr(text if len(text) <= longest else f"{text[: longest - 3]}...")
