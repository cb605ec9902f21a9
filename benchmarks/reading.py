"""Reading, checking and grouping a table, beside another checkout of this project, such as a release's.

    git worktree add /tmp/earlier COMMIT && python -m benchmarks.reading /tmp/earlier

Each reading is a new process. Imports are not timed, and do count towards the peak memory.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.synthetic import write_logs
from benchmarks.timing import apart, print_table
from drem_tf.data.simulator import simulate

HERE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
READ = """
import json, sys, time, duckdb, pandas, pyarrow.dataset
from drem_tf.config import Config
from drem_tf.data.logs import Logs

config = Config.from_json(sys.argv[2])
start = time.perf_counter(), time.process_time()
with Logs(sys.argv[1], config) as logs:
    seconds = time.perf_counter() - start[0], time.process_time() - start[1]
    rows = sum(requests.table.num_rows for requests in logs.all())
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e6
print(json.dumps([*seconds, peak, rows]))
"""


def read(checkout: str, path: str) -> list[float]:
    """The seconds, the CPU seconds, the peak gigabytes and the rows."""
    config = simulate(10).config.model_dump_json(exclude_defaults=True)
    words, environment = [sys.executable, "-c", READ, path, config], os.environ | {"PYTHONPATH": checkout}
    return json.loads(subprocess.check_output(words, cwd=checkout, env=environment))


def lines(other: str, sizes: list[int], formats: list[str], rounds: int) -> Iterator[list[object]]:
    for rows in sizes:
        for format in formats:
            with tempfile.TemporaryDirectory() as folder:
                apart(write_logs, path := f"{folder}/logs.{format}", rows)
                turns = [read(HERE, path) + read(other, path) for _ in range(rounds if rows < 1e6 else 1)]
            medians = [statistics.median(figures) for figures in zip(*turns, strict=True)]
            *pairs, (ours, theirs) = zip(medians[:4], medians[4:], strict=True)
            if ours != theirs:
                raise SystemExit(f"The two read {ours:,} and {theirs:,} rows from the same {format} file.")
            yield [f"{rows:,}", format, *(f"{here:.2f} / {there:.2f}" for here, there in pairs)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the folder of the other checkout")
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 20_000_000])
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv", "csv.gz", "jsonl"])
    parser.add_argument("--rounds", type=int, default=3, help="for tables of under a million rows")
    args = parser.parse_args()
    header = ["Rows", "Format", *(f"{name}, here / other" for name in ("Seconds", "CPU seconds", "Peak GB"))]
    print_table(header, lines(os.path.abspath(args.other), args.rows, args.formats, args.rounds))
