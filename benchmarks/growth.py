"""Whole commands on simulated logs of growing size: seconds, peak memory, and seconds by stage.

With --earlier, `run` is also timed in another checkout of this project, such as a release's. If that one
trains a network, it gets two epochs.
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

from benchmarks.synthetic import write_logs
from benchmarks.timing import apart, print_table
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


def timed(*words: str, status: int = 0, checkout: str = ".") -> tuple[float, float, collections.Counter[str]]:
    """Seconds, peak gigabytes, and seconds by stage, which lasts from its progress line to the next."""
    start = time.perf_counter()
    command = subprocess.Popen(
        [sys.executable, "-m", "drem_tf", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": os.path.abspath(checkout)},
    )
    progress = command.stderr.read()
    _, ending, usage = os.wait4(command.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        raise RuntimeError(progress)
    total = time.perf_counter() - start
    lines = re.findall(r"(\d+) s +(?!Epoch|Read )(\w+)", progress.replace("Trainer", "Training"))
    stages: collections.Counter[str] = collections.Counter()
    for (began, name), (ended, _) in itertools.pairwise([("0", "Start"), *lines, (total, "")]):
        stages[name] += float(ended) - float(began)
    return total, usage.ru_maxrss / 1e6, stages


def growth(folder: str, sizes: list[int], commands: list[str], earlier: str | None) -> Iterator[list[str]]:
    Path(config := f"{folder}/config.toml").write_text(CONFIG)
    for rows in sizes:
        apart(write_logs, f"{folder}/{rows}.parquet", rows)
    jobs = [(name, name, ".") for name in commands] + ([("earlier", "run", earlier)] if earlier else [])
    for title, name, checkout in jobs:
        runs = []
        for rows in sizes:
            given = ["--model", f"{folder}/{rows}-fit"] if name == "score" else ["--config", config]
            out = f"{folder}/{rows}-{title}" + {"noise": ".json", "score": ".parquet"}.get(name, "")
            words = name, "--data", f"{folder}/{rows}.parquet", *given, "--out", out
            runs.append(timed(*words, checkout=checkout))
        stages = ", ".join(f"{stage} {s:.0f}" for stage, s in runs[-1][2].most_common(6) if s >= 2)
        figures = [f"{seconds:.0f} s, {peak:.1f} GB" for seconds, peak, _ in runs]
        yield [title, *figures, f"{runs[-1][0] / runs[0][0]:.1f}x", stages]


def small(folder: str, kuairand: list[str] | None) -> Iterator[list[str]]:
    Path(wrong := f"{folder}/wrong.toml").write_text(CONFIG.replace("epochs", "epoch"))
    runs = [
        ("`drem --help`", timed("--help")),
        ("A config error", timed("fit", "--config", wrong, "--out", folder, status=2)),
    ]
    for title, name in [("", "fit"), ("", "run"), (" again, unchanged", "run")] if kuairand else []:
        words = name, "--data", kuairand[0], "--config", kuairand[1], "--out", f"{folder}/{name}"
        runs.append((f"`drem {name}`{title or ' on KuaiRand'}", timed(*words)))
    return ([title, f"{seconds:.2g}", f"{peak:.1f}"] for title, (seconds, peak, _) in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kuairand", nargs=2, metavar=("TABLE", "CONFIG"))
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument(
        "--commands", nargs="+", default=["noise", "fit", "score", "run"], help="score needs fit"
    )
    parser.add_argument("--earlier", metavar="CHECKOUT")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Command", "Seconds", "Peak GB"], small(folder, args.kuairand))
        header = ["Command", *(f"{rows:,} rows" for rows in args.rows), "Growth", "Its longest stages, s"]
        print_table(header, growth(folder, args.rows, args.commands, args.earlier))


if __name__ == "__main__":
    main()
