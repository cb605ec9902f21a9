"""Whole commands on simulated logs of growing size: seconds, peak memory, and seconds by stage.

Training is held to a fixed number of epochs, as early stopping would hide the growth.
python -m benchmarks.growth [--rows 2000000 20000000] [--commands noise fit score run]
"""

import argparse
import collections
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.synthetic import apart, write_logs
from benchmarks.timing import print_table
from drem_tf.data.simulator import TASKS

CONFIG = """
[data]
request = "request_id"
user = "user_id"
shown = "shown"
position = "position"
[features]
categorical = ["item_id", "category", "age", "activity"]
numeric = ["duration"]
[training]
epochs = 2
[tasks]
""" + "\n".join(f'{name} = {{ label = "{label}" }}' for name, label, *_ in TASKS)


def timed(*words: str) -> list[str]:
    """A stage lasts from its progress line to the next."""
    start = time.perf_counter()
    command = subprocess.Popen(
        [sys.executable, "-m", "drem_tf", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    progress = command.stderr.read()
    _, status, usage = os.wait4(command.pid, 0)
    if status:
        raise RuntimeError(progress)
    total = time.perf_counter() - start
    marks = [("0", "Start"), *re.findall(r"(\d+) s +(?!Epoch|Read )(\w+)", progress), (total, "")]
    stages: collections.Counter[str] = collections.Counter()
    for (began, name), (ended, _) in itertools.pairwise(marks):
        stages[name] += float(ended) - float(began)
    longest = ", ".join(f"{name} {seconds:.0f}" for name, seconds in stages.most_common(4))
    return [f"{total:.0f}", f"{usage.ru_maxrss / 1e6:.1f}", longest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument(
        "--commands", nargs="+", default=["noise", "fit", "score", "run"], help="score needs fit"
    )
    args = parser.parse_args()

    def lines(rows: int) -> Iterator[list[str]]:
        with tempfile.TemporaryDirectory() as folder:
            apart(write_logs, data := f"{folder}/logs.parquet", rows)
            Path(config := f"{folder}/config.toml").write_text(CONFIG)
            for name in args.commands:
                given = ["--model", f"{folder}/fit"] if name == "score" else ["--config", config]
                out = {"noise": "noise.json", "score": "scores.parquet"}.get(name, name)
                yield [
                    f"`{name}`",
                    f"{rows:,}",
                    *timed(name, "--data", data, *given, "--out", f"{folder}/{out}"),
                ]

    header = ["Command", "Rows", "Seconds", "Peak GB", "Longest stages, seconds"]
    print_table(header, (line for rows in args.rows for line in lines(rows)))


if __name__ == "__main__":
    main()
