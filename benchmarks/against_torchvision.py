"""A built module's forward pass against torchvision's, and training's peak memory against the tutorial's.

python benchmarks/against_torchvision.py
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import nnspec


def forward_ratio(name: str, batch: int, size: int) -> float:
    """The built module's time over torchvision's. They take turns in a random order, so drift hits both."""
    import torch
    import torchvision

    models = [nnspec.build(name).eval(), getattr(torchvision.models, name)().eval()]
    models[0].load_state_dict(models[1].state_dict())
    x, ratios = torch.randn(batch, 3, size, size), []
    with torch.no_grad():
        for _ in range(31):
            seconds = [0.0, 0.0]
            for index in torch.randperm(2).tolist():
                start = time.perf_counter()
                models[index](x)
                seconds[index] = time.perf_counter() - start
            ratios.append(seconds[0] / seconds[1])
    return median(ratios)


def peak_mebibytes(code: str, model: str) -> float:
    """Each process imports only what its way of training needs."""
    program = f"from workloads import WORKLOADS; workload = WORKLOADS[{model!r}]; {code}"
    process = subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parent)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    # A child's peak starts at its parent's size, so these come while this process is still small.
    for model in ("lenet", "mnist_bn_cnn", "cifar_cnn", "transformer", "resnet18", "alexnet"):
        ours = peak_mebibytes("workload.train(2, lambda _: None)", model)
        theirs = peak_mebibytes("import peers; peers.tutorial(workload, 2, lambda: None)", model)
        print(f"peak memory, {model}: {ours:,.0f} MiB; tutorial {theirs:,.0f} MiB")
    for name, batch, size in (("resnet18", 1, 32), ("resnet50", 2, 224), ("efficientnet_b0", 2, 224)):
        ratio = forward_ratio(name, batch, size)
        print(f"forward, {name} on {batch}x3x{size}x{size}: {ratio:.2f} of torchvision's time")
