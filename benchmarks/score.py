"""`drem score` from file to file, beside pandas and LightGBM (300 trees of 63 leaves) on the same inputs.

Each side runs in a new process, so its imports count. python -m benchmarks.score [--rows N] [--formats csv]
"""

import argparse
import statistics
import tempfile

from benchmarks.synthetic import apart, fit_small_model, score_file, write_logs
from benchmarks.timing import print_table
from drem_tf.data.simulator import simulate

CONFIG = simulate(10).config


def fit_trees(path: str) -> None:
    import lightgbm

    frame = simulate(5000).table.to_pandas()
    inputs = frame[CONFIG.inputs].astype(dict.fromkeys(CONFIG.features.categorical, "category"))
    settings = {"objective": "regression", "num_leaves": 63, "verbose": -1, "seed": 0}
    lightgbm.train(settings, lightgbm.Dataset(inputs, frame.production_score), 300).save_model(path)


def score_with_trees(model: str, data: str, out: str) -> None:
    import lightgbm
    import pandas as pd

    frame = pd.read_csv(data, engine="pyarrow") if data.endswith(".csv") else pd.read_parquet(data)
    inputs = frame[CONFIG.inputs].astype(dict.fromkeys(CONFIG.features.categorical, "category"))
    frame["score"] = lightgbm.Booster(model_file=model).predict(inputs)
    frame["rank"] = frame.groupby(CONFIG.data.request, sort=False).score.rank("first", ascending=False)
    (frame.to_csv if out.endswith(".csv") else frame.to_parquet)(out, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--items", type=int, default=20, help="mean items per request")
    parser.add_argument("--formats", nargs="+", choices=["parquet", "csv"], default=["parquet"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        rivals = {score_file: f"{folder}/model", score_with_trees: f"{folder}/trees.txt"}
        apart(fit_small_model, rivals[score_file])
        apart(fit_trees, rivals[score_with_trees])
        for rows, format in ((rows, format) for rows in args.rows for format in args.formats):
            data, out = f"{folder}/logs.{format}", f"{folder}/out.{format}"
            apart(write_logs, data, rows, args.items)
            runs = [
                [apart(call, model, data, out) for call, model in rivals.items()] for _ in range(args.rounds)
            ]
            ours, theirs = (
                [statistics.median(values) for values in zip(*side, strict=True)]
                for side in zip(*runs, strict=True)
            )
            figures = (f"{seconds:.1f} s, {peak:.1f} GB" for seconds, peak in (ours, theirs))
            lines.append([f"{rows:,}", format, *figures, f"{theirs[0] / ours[0]:.1f}x"])
    print_table(["Rows", "Format", "`drem score`", "pandas and LightGBM", "Speed-up"], lines)


if __name__ == "__main__":
    main()
