"""`drem score` from file to file, beside pandas and LightGBM (300 trees of 63 leaves) on the same inputs.

Each call is a new process, so its imports count.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import drem_tf
from benchmarks.synthetic import write_logs
from benchmarks.timing import CONTEST, apart, contest, print_table, race
from drem_tf.data.simulator import simulate

CONFIG = simulate(10).config
PEER = f"""
import sys, lightgbm, pandas as pd

model, data, out = sys.argv[1:]
frame = pd.read_csv(data, engine="pyarrow") if data.endswith(".csv") else pd.read_parquet(data)
inputs = frame[{CONFIG.inputs}].astype(dict.fromkeys({CONFIG.features.categorical}, "category"))
frame["score"] = lightgbm.Booster(model_file=model).predict(inputs)
frame["rank"] = frame.groupby("{CONFIG.data.request}", sort=False).score.rank("first", ascending=False)
(frame.to_csv if out.endswith(".csv") else frame.to_parquet)(out, index=False)
"""
# Rows, items a request, and format.
TABLES = [
    (50_000, 20, "parquet"),
    (5_000_000, 20, "parquet"),
    (5_000_000, 400, "parquet"),
    (5_000_000, 20, "csv"),
]


def fit_model(out: str) -> None:
    """How long it trains does not change its speed."""
    drem_tf.fit(simulate(1000).table, CONFIG.replace(training={"epochs": 1}), out)


def fit_trees(path: str) -> None:
    import lightgbm

    frame = simulate(5000).table.to_pandas()
    inputs = frame[CONFIG.inputs].astype(dict.fromkeys(CONFIG.features.categorical, "category"))
    settings = {"objective": "regression", "num_leaves": 63, "verbose": -1, "seed": 0}
    lightgbm.train(settings, lightgbm.Dataset(inputs, frame.production_score), 300).save_model(path)


def python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def lines(folder: str, rounds: int) -> Iterator[list[object]]:
    apart(fit_model, model := f"{folder}/model")
    apart(fit_trees, trees := f"{folder}/trees.txt")
    for rows, items, format in TABLES:
        data, out = f"{folder}/logs.{format}", f"{folder}/out.{format}"
        apart(write_logs, data, rows, items)
        ours = "-m", "drem_tf", "score", "--model", model, "--data", data, "--out", out
        rivals = {words: partial(partial, python, *words) for words in (ours, ("-c", PEER, trees, data, out))}
        yield [f"{rows:,}", items, format, *contest(*race(rivals, rounds if rows < 1e6 else 0).values())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="for the small table; the others run once")
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Rows", "Items", "Format", *CONTEST], lines(scratch, parser.parse_args().rounds))
