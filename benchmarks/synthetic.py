"""Big simulated tables for the benchmarks of files, and calls measured in a process of their own."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from drem_tf.data import writer
from drem_tf.data.simulator import simulate

_BLOCK_ROWS = 500_000


def write_logs(path: str, rows: int, items: int = 20) -> None:
    """About `rows` rows, shuffled in blocks, with predictions rounded to three digits so that some tie."""
    config = simulate(10).config
    requests = min(rows, _BLOCK_ROWS) // items

    def block(index: int) -> pa.Table:
        table = simulate(requests, (items // 2, items * 3 // 2), first_request=index * requests).table
        for name in config.tasks:
            rounded = pa.array(table[name].to_numpy().round(3))
            table = table.set_column(table.column_names.index(name), name, rounded)
        return table.take(np.random.default_rng(index).permutation(len(table)))

    with writer.replacing(path) as file:
        writer.write(map(block, range(max(1, round(rows / _BLOCK_ROWS)))), file, path)


def apart(function: Callable[..., object], *args: object) -> tuple[float, float]:
    """The seconds and peak gigabytes of a call in a new process, imports included."""
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        peak = pool.submit(_peak_of, function, *args).result()
    return time.perf_counter() - start, peak


def fit_small_model(out: str) -> None:
    """The default model for the simulated tables. How long it trains does not change its speed."""
    from drem_tf.jobs.fit import fit

    simulation = simulate(1000)
    fit(simulation.table, simulation.config.replace(training={"epochs": 1}), out)


def score_file(model: str, data: str, out: str) -> None:
    from drem_tf.jobs.score import score

    score(model, data, out)


def _peak_of(function: Callable[..., object], *args: object) -> float:
    function(*args)
    # Not getrusage, whose peak is inherited from the parent process.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
