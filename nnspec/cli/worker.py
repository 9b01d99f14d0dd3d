"""A further process of `nnspec train --devices N`. Its orders come on standard input."""

from __future__ import annotations

import json
import os
import sys
import threading
import tomllib
from contextlib import suppress
from pathlib import Path

from nnspec.builder.plugins import load_plugin
from nnspec.cli.memory import keep_freed_memory
from nnspec.diagnostics import NnspecError
from nnspec.runner.console import Console
from nnspec.runner.job import Job, open_job_data
from nnspec.runner.launch import LostContact, Orders, join_locally
from nnspec.runner.session import take_part
from nnspec.spec import load


def main() -> None:
    orders = Orders(*json.loads(sys.stdin.buffer.readline()))
    threading.Thread(target=_end_with_chief, daemon=True).start()
    keep_freed_memory()
    try:
        for file in orders.plugins:
            load_plugin(Path(file))
        spec, out = load(tomllib.loads(orders.spec)), Path(orders.out) if orders.out else None
        job = Job(spec, orders.source, orders.data_dir, out, orders.resumes, orders.scores_test)
        data = open_job_data(job, progress=False)
    except NnspecError as error:
        orders.report(error)
        sys.exit(1)
    orders.reply.touch()
    # The chief tells the user why a run ended.
    with suppress(LostContact, KeyboardInterrupt), join_locally(orders) as world:
        try:
            take_part(job, data, world, Console(shown=False))
        except NnspecError as error:
            orders.report(error)


def _end_with_chief() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
