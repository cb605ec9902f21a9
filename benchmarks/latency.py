"""Latency of one request to the export, in a graph session with no XLA, beside a LightGBM ranker.

LightGBM (300 trees of 63 leaves) gets the same rows as a ready matrix; the export looks up its own strings.
python -m benchmarks.latency [--threads N]
"""

import argparse
import functools
import tempfile
import time

import lightgbm
import numpy as np
import tensorflow as tf

from benchmarks.timing import print_table
from drem_tf import serving
from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import Requests
from drem_tf.data.simulator import simulate
from drem_tf.models import FeatureStatistics, Ranker
from drem_tf.noise import NoiseModel


def matrix(ranker: Ranker, requests: Requests) -> np.ndarray:
    items = ranker.encoder(raw_columns(requests, requests.config), tf.ones(requests.table.num_rows, tf.bool))
    return np.hstack([items.logits, items.categories, items.numeric]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--items", type=int, nargs="+", default=[10, 100, 500, 2000])
    parser.add_argument("--backbones", nargs="+", default=["mlp", "emer", "easq"])
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    tf.config.threading.set_inter_op_parallelism_threads(args.threads)

    logs = simulate(3000, shown=None).requests
    config, served = logs.config, {}
    statistics, noise = FeatureStatistics.of([logs], config), NoiseModel.given(dict.fromkeys(config.tasks, 0))
    for backbone in args.backbones:
        ranker = Ranker(config.choosing(backbone), statistics)  # Its weights do not change its speed.
        with tempfile.TemporaryDirectory() as folder:
            serving.export(ranker, folder, noise)
            served[backbone] = serving.ServedModel(folder)
    data = lightgbm.Dataset(matrix(ranker, logs), logs.labels.sum(1), group=logs.sizes)
    trees = lightgbm.train({"objective": "lambdarank", "num_leaves": 63, "verbose": -1}, data, 300)

    rows = []
    for items in args.items:
        # Fresh requests, as one that repeats would teach the processor the trees' branches.
        requests = simulate(20, items, first_request=10_000).requests
        calls: dict[str, list] = {name: [] for name in [*served, "LightGBM"]}
        for index in range(len(requests)):
            one = requests.take(np.array([index]))
            inputs = {name: values[None] for name, values in raw_columns(one, config).items()}
            inputs["num_items"] = np.array([items], np.int32)
            for name, model in served.items():
                calls[name].append(functools.partial(model.run, "serving_default", inputs))
            calls["LightGBM"].append(
                functools.partial(trees.predict, matrix(ranker, one), num_threads=args.threads)
            )
        times: dict[str, list[float]] = {name: [] for name in calls}
        for turn in range(21):
            for name, each in calls.items():
                if (
                    turn > 1 and sum(times[name]) > 4
                ):  # Seconds. The Transformers get fewer turns on long lists.
                    continue
                for call in each:
                    start = time.perf_counter()
                    call()
                    times[name] += [time.perf_counter() - start] * bool(turn)
        quantiles = {name: 1000 * np.quantile(seconds, [0.5, 0.99]) for name, seconds in times.items()}
        ratio = quantiles["LightGBM"][0] / quantiles[args.backbones[0]][0]
        rows.append([items, *(f"{p50:.2f} / {p99:.2f}" for p50, p99 in quantiles.values()), f"{ratio:.1f}x"])
    print(f"p50 / p99 in milliseconds; threads: {args.threads}\n")
    print_table(["Candidates", *times, f"{args.backbones[0]} over LightGBM"], rows)


if __name__ == "__main__":
    main()
