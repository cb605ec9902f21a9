"""How time and memory grow with the table: reading, grouping and splitting it, and `drem score`.

Each figure is of a new process, imports included. python -m benchmarks.reading [--rows N ...]
"""

import argparse
import tempfile

from benchmarks.synthetic import apart, fit_small_model, score_file, write_logs
from benchmarks.timing import print_table
from drem_tf.data.logs import Logs
from drem_tf.data.simulator import simulate


def read_and_split(data: str) -> None:
    with Logs(data, simulate(10).config) as logs:
        for _ in logs.split("train"):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--format", choices=["parquet", "csv", "jsonl"], default="parquet")
    args = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        model, data, out = f"{folder}/model", f"{folder}/logs.{args.format}", f"{folder}/out.{args.format}"
        apart(fit_small_model, model)
        for rows in args.rows:
            apart(write_logs, data, rows)
            runs = apart(read_and_split, data), apart(score_file, model, data, out)
            lines.append([f"{rows:,}", *(f"{seconds:.1f} s, {peak:.1f} GB" for seconds, peak in runs)])
    print_table(["Rows", "Read, group and split", "`drem score`"], lines)


if __name__ == "__main__":
    main()
