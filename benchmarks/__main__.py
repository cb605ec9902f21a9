"""Every table of docs/speed.md: python -m benchmarks [--kuairand TABLE CONFIG]

Each part also runs alone, as python -m benchmarks.NAME.
"""

import argparse
import subprocess
import sys

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kuairand", nargs=2, metavar=("TABLE", "CONFIG"), help="from `drem data kuairand`")
table = parser.parse_args().kuairand
real = ["--kuairand", *table] if table else []

for part, *options in (
    ["loss"],
    ["training", *real],
    ["beam_jobs"],
    ["noise_tasks"],
    ["metrics"],
    ["score"],
    ["latency"],
    ["growth", *real],
):
    print(f"## {part}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *options], check=True)
