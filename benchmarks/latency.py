"""Latency of one request to each form of a model, beside a LightGBM ranker, and the throughput of NumPy.

ONNX runs in onnxruntime. A SavedModel runs with no XLA, through the prepared call that TF Serving makes, and
also through `Session.run`, which checks each input in Python. LightGBM (300 trees of 63 leaves) gets the same
rows as a ready matrix, while the others look up their own strings.
python -m benchmarks.latency [--threads N]
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence

import lightgbm
import numpy as np
import onnxruntime
import tensorflow as tf

from benchmarks.timing import print_table
from drem_tf import catalog, serving
from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import Requests
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import fit_heads
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.serving.portable import onnx_model

PEER, THROUGH_PYTHON = "LightGBM", "SavedModel by Session.run"


def matrix(statistics: FeatureStatistics, requests: Requests) -> np.ndarray:
    categories = statistics.codes(requests)[:, : len(statistics.vocabularies)]
    numbers = [requests.numbers(name)[:, None] for name in statistics.edges]
    return np.hstack([requests.logits, categories, *numbers]).astype(np.float32)


def timed(calls: Mapping[str, Sequence[Callable[[], object]]], turns: int = 20) -> dict[str, list[float]]:
    """The seconds of each call. The rivals take turns, and the first turn only warms up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(turns + 1):
        for name, each in calls.items():
            # The Transformers get fewer turns on long lists.
            for call in each if sum(times[name]) < 4 else ():
                start = time.perf_counter()
                call()
                times[name] += [time.perf_counter() - start] * bool(turn)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--items", type=int, nargs="+", default=[10, 37, 100, 500, 1300, 2000])
    parser.add_argument("--backbones", nargs="*", default=["mlp", "emer"], help="besides the default model")
    parser.add_argument("--method", default=catalog.FEEDBACK, choices=catalog.FEEDBACK_METHODS)
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    tf.config.threading.set_inter_op_parallelism_threads(args.threads)

    logs = simulate(3000, shown=None).requests
    config, served = logs.config.choosing(method=args.method), {}
    statistics, noise = (
        FeatureStatistics.of([logs], config),
        NoiseModel.given(dict.fromkeys(config.tasks, 0.1)),
    )
    heads = fit_heads([logs], config, noise)
    rankers = {"SavedModel": Ranker(config, statistics, heads)}
    # A network's weights do not change its speed.
    rankers |= {name: Ranker(config.choosing(name), statistics) for name in args.backbones}
    for name, ranker in rankers.items():
        with tempfile.TemporaryDirectory() as folder:
            serving.export(ranker, folder, noise)
            served[name] = serving.ServedModel(folder).graph
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(onnx_model.serialize(config, heads), options)
    data = lightgbm.Dataset(matrix(statistics, logs), logs.labels.sum(1), group=logs.sizes)
    trees = lightgbm.train({"objective": "lambdarank", "num_leaves": 63, "verbose": -1}, data, 300)
    predict = functools.partial(trees.predict, num_threads=args.threads)

    signature = served["SavedModel"].signatures["serving_default"]
    fetches = [tensor.name for tensor in signature.outputs.values()]

    rows, ours = [], ["ONNX", "SavedModel", THROUGH_PYTHON]
    for items in args.items:
        # Fresh requests, as one that repeats would teach the processor the trees' branches.
        requests = simulate(20, items, first_request=10_000).requests
        calls: dict[str, list] = {name: [] for name in ["ONNX", *served, THROUGH_PYTHON, PEER]}
        for one in (requests.take(np.array([index])) for index in range(len(requests))):
            columns = raw_columns(one, config)
            batch = {name: values[None] for name, values in columns.items()}
            batch["num_items"] = np.array([items], np.int32)
            calls["ONNX"].append(functools.partial(session.run, ["scores"], columns))
            for name, graph in served.items():
                calls[name].append(functools.partial(graph.run, "serving_default", batch))
            feeds = {tensor.name: batch[name] for name, tensor in signature.inputs.items()}
            calls[THROUGH_PYTHON].append(functools.partial(served["SavedModel"].session.run, fetches, feeds))
            calls[PEER].append(functools.partial(predict, matrix(statistics, one)))
        quantiles = {name: 1000 * np.quantile(each, [0.5, 0.99]) for name, each in timed(calls).items()}
        ratios = [f"{quantiles[PEER][0] / quantiles[name][0]:.1f}x" for name in ours]
        rows.append([items, *(f"{p50:.3f} / {p99:.3f}" for p50, p99 in quantiles.values()), *ratios])
    print(f"p50 / p99 in milliseconds; threads: {args.threads}\n")
    print_table(["Candidates", *calls, *(f"Speed-up of {name}" for name in ours)], rows)

    table = matrix(statistics, logs)
    bulk = timed({"NumPy": [functools.partial(heads, logs)], PEER: [functools.partial(predict, table)]}, 5)
    speeds = [[name, f"{len(table) / np.median(seconds) / 1e6:.2f}"] for name, seconds in bulk.items()]
    print_table(["A whole table", "Million rows a second"], speeds)


if __name__ == "__main__":
    main()
