"""Side-by-side timing with peak memory (on Linux), and the Markdown tables that the docs quote."""

import contextlib
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

# Prepares its inputs, which is not timed, and returns the call to time. It must be picklable.
Rival = Callable[[], Callable[[], object]]

_LEAST_TURN = 0.05  # seconds; a shorter call is repeated

_call: Callable[[], object]


class Figures(NamedTuple):
    first: float  # seconds of the first call, which compiles
    seconds: float  # the median of the later ones
    peak: float  # gigabytes, imports included


def race(rivals: Mapping[Any, Rival], rounds: int) -> dict[Hashable, Figures]:
    """Each rival has a process of its own. They take turns, so a busy machine slows all alike."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(_process()) for _ in rivals]
        for prepared in [p.submit(_prepare, r) for p, r in zip(processes, rivals.values(), strict=True)]:
            prepared.result()
        turns = [[p.submit(_turn).result() for p in processes] for _ in range(rounds + 1)]
        return {
            name: Figures(first, statistics.median(later or [first]), process.submit(_peak).result())
            for name, process, first, *later in zip(rivals, processes, *turns, strict=True)
        }


def apart(function: Callable[..., Any], *args: object) -> Any:
    """Calls `function` in a new process, so that this one stays small and idle."""
    with _process() as process:
        return process.submit(function, *args).result()


def quickest(figures: Iterable[Figures]) -> Figures:
    return min(figures, key=lambda each: each.seconds)


CONTEST = ["Ours", "Peer", "Speed-up", "Peak GB, ours / peer"]


def contest(ours: Figures, peer: Figures) -> list[str]:
    """The cells under `CONTEST`."""
    scale, unit = (1, "s") if peer.seconds >= 1 else (1000, "ms")
    times = [f"{float(f'{side.seconds * scale:.3g}'):g} {unit}" for side in (ours, peer)]
    return [*times, speed_up(ours, peer), f"{ours.peak:.1f} / {peer.peak:.1f}"]


def speed_up(ours: Figures, peer: Figures) -> str:
    ratio = peer.seconds / ours.seconds
    return f"{ratio:,.{0 if ratio > 30 else 1}f}x"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def _process() -> ProcessPoolExecutor:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _prepare(rival: Rival) -> None:
    global _call
    _call = rival()


def _turn() -> float:
    start, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < _LEAST_TURN:
        _call()
        calls += 1
    return spent / calls


def _peak() -> float:
    # The process's own figure from getrusage would be at least its parent's.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1e6
