"""Training throughput, side by side. Each contender has a process of its own, and they take turns by epoch.

python benchmarks/training.py                              # needs the `bench` extra
python benchmarks/training.py --models lenet --only tutorial nnspec
python benchmarks/training.py --tuned                      # adds the peers' own bf16 and compilation
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean, median

import peers
import torch
from workloads import WORKLOADS, Workload

from nnspec.lowering.hardware import has_native_bf16

MARK = "seconds:"
PEERS = {
    "tutorial": peers.tutorial,
    "lightning": peers.lightning,
    "keras-torch": partial(peers.keras, backend="torch"),
    "keras-jax": partial(peers.keras, backend="jax"),
}
USUAL = PEERS | {
    "careful": peers.careful,
    "nnspec-fp32": partial(Workload.train, precision="fp32"),
    "nnspec": partial(Workload.train, precision="auto"),
}
TUNED = {
    "lightning-bf16": partial(peers.lightning, precision="bf16-mixed"),
    "keras-jax-bf16": partial(peers.keras, backend="jax", policy="mixed_bfloat16"),
    "careful-bf16": partial(peers.careful, bf16=True),
    "careful-bf16-compiled": partial(peers.careful, bf16=True, compiled=True),
}


def ceiling() -> float:
    """Operations a second in a large matrix product, in bf16 where the device has it."""
    side = 8192 if peers.DEVICE == "cuda" else 2048
    dtype = torch.bfloat16 if has_native_bf16(torch.device(peers.DEVICE)) else torch.float32
    matrix = torch.randn(side, side, device=peers.DEVICE, dtype=dtype)
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)


def work(contender: Callable[..., None], models: list[str], rounds: int) -> None:
    """Prints the seconds of each epoch, and then waits for its next turn."""

    def ended(seconds: float | None = None) -> None:
        nonlocal start
        print(MARK, seconds or time.perf_counter() - start, flush=True)
        input()
        start = time.perf_counter()

    for model in models:
        start = time.perf_counter()
        contender(WORKLOADS[model], rounds + 1, ended)


def measure(contenders: list[str], models: list[str], rounds: int) -> dict[str, dict[str, float]]:
    """Samples a second in the median epoch. Taking turns, all meet the same moods of a shared machine."""
    command = [sys.executable, __file__, "--rounds", str(rounds), "--models", *models, "--worker"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    rates: dict[str, dict[str, float]] = {name: {} for name in contenders}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(subprocess.Popen([*command, name], **pipes)) for name in contenders
        }
        for model in models:
            samples = len(WORKLOADS[model].data()[1])
            for worker in workers.values():
                seconds_of(worker)  # The first epoch warms up.
            turns = [{name: take_turn(worker) for name, worker in workers.items()} for _ in range(rounds)]
            for name, worker in workers.items():
                rates[name][model] = samples / median(turn[name] for turn in turns)
                worker.stdin.write("\n")
            print(model, {name: round(rate[model]) for name, rate in rates.items()}, file=sys.stderr)
    return rates


def take_turn(worker: subprocess.Popen) -> float:
    time.sleep(0.03)  # The last one's threads spin for a while.
    worker.stdin.write("\n")
    return seconds_of(worker)


def seconds_of(worker: subprocess.Popen) -> float:
    return next(float(line.removeprefix(MARK)) for line in worker.stdout if line.startswith(MARK))


def print_table(rates: dict[str, dict[str, float]], models: list[str]) -> None:
    def against(ours: str, others: list[str]) -> dict[str, float] | None:
        present = [rates[name] for name in others if name in rates]
        if present and ours in rates:
            return {model: rates[ours][model] / max(other[model] for other in present) for model in models}
        return None

    ratios = {
        "nnspec / fastest peer": against("nnspec", list(PEERS)),
        "nnspec / careful": against("nnspec", ["careful"]),
        "nnspec-fp32 / fastest peer": against("nnspec-fp32", list(PEERS)),
        "nnspec / fastest tuned peer": against("nnspec", list(TUNED)),
    }
    rows = [[name, *(f"{column[model]:,.0f}" for model in models), ""] for name, column in rates.items()]
    for name, column in ratios.items():
        if column:
            rows.append(
                [name, *(f"{x:.1f}x" for x in column.values()), f"{geometric_mean(column.values()):.2f}x"]
            )
    if "nnspec" in rates:
        peak = ceiling()
        # A multiply-accumulate is two operations, and the backward pass is two more passes.
        shares = [6 * WORKLOADS[model].graph().macs * rates["nnspec"][model] / peak for model in models]
        rows.append([f"share of {peak / 1e9:,.0f} GFLOP/s", *(f"{share:.0%}" for share in shares), ""])
    for row in [["samples a second", *models, "geometric mean"], ["---"] * (len(models) + 2), *rows]:
        print(f"| {' | '.join(row)} |")


def main() -> None:
    contenders = USUAL | TUNED | {"nnspec-graph": partial(Workload.train, precision="bf16", cuda_graph=True)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", choices=contenders)
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--rounds", type=int, default=5, help="timed epochs for each model")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(contenders[options.worker], options.models, options.rounds)
        return
    chosen = options.only or (USUAL | TUNED if options.tuned else USUAL)
    print_table(measure(list(chosen), options.models, options.rounds), options.models)


if __name__ == "__main__":
    main()
