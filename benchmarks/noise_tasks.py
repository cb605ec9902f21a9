"""How the time of the noise estimate grows with the number of tasks. Linear growth from 16 to 64 is 4x."""

import argparse
import time

import numpy as np

from benchmarks.timing import print_table
from drem_tf.data.simulator import simulate
from drem_tf.noise import NoiseStatistics, estimate

TASKS = 16, 64
PLANTED = 0.2


def measure(requests, tasks):
    """The estimate's seconds of CPU, and its root mean square error."""
    logs = simulate(requests, 16, tasks=tasks, variances=PLANTED, rates=0.2)
    statistics = NoiseStatistics.of(logs.requests)
    start = time.process_time()
    noise = estimate(statistics, logs.config)
    return time.process_time() - start, np.sqrt(np.mean((noise.variances - PLANTED) ** 2))


def row(requests):
    (few, few_error), (many, many_error) = (measure(requests, tasks) for tasks in TASKS)
    errors = f"{few_error:.3f} / {many_error:.3f}"
    return f"{requests:,}", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}x", errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, nargs="+", default=[2_000, 20_000], help="of 16 items each")
    header = ["Requests", "16 tasks, s of CPU", "64 tasks", "Growth", f"RMS error of {PLANTED}, 16 / 64"]
    print_table(header, map(row, parser.parse_args().requests))
