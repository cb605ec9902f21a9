"""GAUC, NDCG, HR and MRR on a million rows, beside scikit-learn per request and ranx.

Every side starts from rows that are already grouped by request, in its own form, and the values must agree.
"""

import argparse
import warnings

import numpy as np
import pyarrow as pa
import ranx
from sklearn.metrics import roc_auc_score

from benchmarks.timing import print_table, race
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.evaluation import lists

K = 3
# scikit-learn takes a millisecond a request, so it is timed on this many and its time is scaled up.
SKLEARN_REQUESTS = 1000


def make(rows, least, most, tasks):
    """Requests with feedback on every row, and scores. No two tie, as ranx would not average them."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(least, most + 1, 2 * rows // (least + most))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    scores = (rng.permutation(offsets[-1]) / offsets[-1]).astype(np.float32)
    labels = {f"y{k}": (rng.random(len(scores)) < 0.5 * scores).astype(np.float32) for k in range(tasks)}
    config = Config.parse({"data": {"request": "r"}, "tasks": {f"p{y}": {"label": y} for y in labels}})
    return Requests(pa.table(labels), offsets, config), scores


def our_gauc(requests, scores):
    right, pairs = lists.pair_counts(requests, scores[:, None], requests.labels)
    weights = requests.sizes[:, None] * (pairs > 0)
    return np.average(right[:, 0] / np.maximum(pairs, 1), axis=0, weights=weights)


def sklearn_gauc(requests, scores):
    cuts, means = requests.offsets[1:-1], []
    for labels in requests.labels.T:
        groups = zip(np.split(labels, cuts), np.split(scores, cuts), strict=True)
        aucs, sizes = zip(
            *[(roc_auc_score(y, s), len(y)) for y, s in groups if y.min() < y.max()], strict=True
        )
        means.append(np.average(aucs, weights=sizes))
    return means


def our_ranking(requests, scores):
    values = lists.feedback_metrics(requests, scores[:, None], K)
    return np.array([np.nanmean(metric[:, 0], axis=0, dtype=float) for metric in values.values()]).T


def ranx_inputs(requests, scores):
    """For each task, the judgements and the run of the requests that have a positive."""
    inputs = []
    for labels in requests.labels.T:
        qrels, run = {}, {}
        for r, (start, end) in enumerate(zip(requests.offsets, requests.offsets[1:], strict=False)):
            if labels[start:end].any():
                qrels[str(r)] = {str(i): 1 for i in np.flatnonzero(labels[start:end])}
                run[str(r)] = {str(i): score for i, score in enumerate(scores[start:end].tolist())}
        inputs.append((ranx.Qrels(qrels), ranx.Run(run)))
    return inputs


def ranx_ranking(inputs):
    metrics = [f"ndcg@{K}", f"hit_rate@{K}", "mrr"]
    return [list(ranx.evaluate(*pair, metrics, save_results_in_run=False).values()) for pair in inputs]


def compare(rows, least, most, tasks):
    requests, scores = make(rows, least, most, tasks)
    few = requests.take(np.arange(min(len(requests), SKLEARN_REQUESTS // tasks)))
    few_scores, prepared = scores[: few.offsets[-1]], ranx_inputs(requests, scores)
    np.testing.assert_allclose(our_gauc(few, few_scores), sklearn_gauc(few, few_scores), atol=1e-5)
    np.testing.assert_allclose(our_ranking(requests, scores), ranx_ranking(prepared), atol=1e-5)
    rivals = {
        "gauc": lambda: our_gauc(requests, scores),
        "sklearn": lambda: sklearn_gauc(few, few_scores),
        "ranking": lambda: our_ranking(requests, scores),
        "ranx": lambda: ranx_ranking(prepared),
    }
    seconds = race(rivals, rounds=3)
    seconds["sklearn"] *= len(requests) / len(few)
    cells = [f"{least} to {most}", tasks]
    for ours, peer in ("gauc", "sklearn"), ("ranking", "ranx"):
        cells += [f"{seconds[ours]:.3f}", f"{seconds[peer]:.2f}", f"{seconds[peer] / seconds[ours]:.1f}x"]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    warnings.filterwarnings("ignore", "unsafe cast")  # ranx, on compiling
    print_table(
        ["Items", "Tasks", "GAUC, s", "scikit-learn, s", "Ratio", "NDCG, HR, MRR, s", "ranx, s", "Ratio"],
        (compare(rows, *shape) for shape in [(2, 18, 1), (50, 150, 3), (400, 600, 1)]),
    )


if __name__ == "__main__":
    main()
