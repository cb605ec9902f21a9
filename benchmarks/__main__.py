"""Every table of docs/speed.md. Each part also runs alone, as python -m benchmarks.NAME."""

import argparse
import os
import subprocess
import sys

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kuairand", metavar="FOLDER", help="from `drem data kuairand`")
parser.add_argument("--paradance", metavar="PYTHON", help="an interpreter that has it; needs --kuairand")
parser.add_argument("--earlier", metavar="CHECKOUT", help="of a release, to time `drem run` beside it")
args = parser.parse_args()

names = "kuairand_scored.parquet", "kuairand.toml"
real = (
    ["--kuairand", *(os.path.abspath(f"{args.kuairand}/{name}") for name in names)] if args.kuairand else []
)
parts = [
    ["latency"],
    ["latency", "--threads", "2", "--items", "10", "500", "--backbones"],
    ["score"],
    ["noise_tasks"],
    ["scaling"],
    ["growth", *real, *(["--earlier", args.earlier] if args.earlier else [])],
    ["loss"],
    ["training", *real],
    ["beam_jobs"],
    ["metrics"],
]
if args.paradance:
    parts.append(["kuairand", args.kuairand, "--rivals", "--paradance", args.paradance])

for part, *options in parts:
    print(f"## {part}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *options], check=True)
