"""Time and weigh whole processes, and put the figures into words."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).parent
OURS = (sys.executable, "-m", "kubeflow_adapter")
STOCK = (sys.executable, HERE / "stock.py")
IDLE = f"{HERE}/idle.py:create"


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float  # The peak of all processes together, with shared pages counted once (PSS).
    printed: Sequence[str]


def cost_of(commands: Iterable[Sequence[Any]], folder: Path, parallel: int = 1, **variables: str) -> Cost:
    def run(command: Sequence[Any]) -> str:
        words, environment = list(map(str, command)), os.environ | variables
        ended = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(f"{' '.join(words)[:200]} failed:\n{ended.stderr[-3000:]}")
        return ended.stdout

    folder.mkdir(parents=True, exist_ok=True)
    started, cpu, peak = time.perf_counter(), _cpu(), 0.0
    with futures.ThreadPoolExecutor(parallel) as pool:
        running = [pool.submit(run, command) for command in commands]
        while futures.wait(running, timeout=1).not_done:
            peak = max(peak, _megabytes())
    return Cost(time.perf_counter() - started, _cpu() - cpu, peak, [future.result() for future in running])


def spread(values: Iterable[float], unit: str = "") -> str:
    ordered = sorted(values)
    middle, low, high = (f"{float(f'{v:.3g}'):,g}" for v in (statistics.median(ordered), ordered[0], ordered[-1]))
    return f"{middle}{unit} [{low}-{high}]" if len(ordered) > 1 else middle + unit


def ratios(above: Sequence[float], below: Sequence[float]) -> str:
    return spread((a / b for a, b in zip(above, below, strict=True)), "x")


def versus(what: str, ours: Sequence[float], stock: Sequence[float], unit: str) -> str:
    return f"{what}: ours {spread(ours, unit)}, stock {spread(stock, unit)}; stock/ours {ratios(stock, ours)}"


def require_same(ours: Any, stock: Any) -> None:
    if ours != stock:
        raise RuntimeError(f"The two sides gave different results.\nOurs:  {ours}\nStock: {stock}")


def _cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _megabytes() -> float:
    total = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total / 1e6
