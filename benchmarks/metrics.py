"""GAUC, NDCG, HR and MRR beside scikit-learn per request and ranx.

Every side starts from rows that are already grouped by request, in its own form, and the values must agree.
Each imports its own library, so that its peak memory holds no other's.
"""

import warnings
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.timing import CONTEST, apart, contest, print_table, race
from drem_tf.config import Config
from drem_tf.data.requests import Requests

K = 3
# Rows, the least and most items of a request, and tasks.
SHAPES = [(20_000, 2, 18, 3), (10**6, 2, 18, 1), (10**6, 50, 150, 3), (10**6, 400, 600, 1)]
# scikit-learn takes half a millisecond a request, so it is timed on this many and its time is scaled up.
SKLEARN_REQUESTS = 2500


def make(rows, least, most, tasks, digits=3):
    """Requests with feedback on every row, and scores rounded to `digits`."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(least, most + 1, 2 * rows // (least + most))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    scores = (rng.permutation(offsets[-1]) / offsets[-1]).astype(np.float32)
    labels = {f"y{k}": (rng.random(len(scores)) < 0.5 * scores).astype(np.float32) for k in range(tasks)}
    config = Config.parse({"data": {"request": "r"}, "tasks": {f"p{y}": {"label": y} for y in labels}})
    return Requests(pa.table(labels), offsets, config), scores.round(digits)


def our_gauc(requests, scores):
    from drem_tf.evaluation.pairs import count

    right, pairs, _ = count(requests.offsets, scores[:, None], requests.labels)
    weights = requests.sizes[:, None] * (pairs > 0)
    return np.average(right[:, 0] / np.maximum(pairs, 1), axis=0, weights=weights)


def sklearn_gauc(requests, scores):
    from sklearn.metrics import roc_auc_score

    cuts, means = requests.offsets[1:-1], []
    for labels in requests.labels.T:
        groups = zip(np.split(labels, cuts), np.split(scores, cuts), strict=True)
        aucs, sizes = zip(
            *[(roc_auc_score(y, s), len(y)) for y, s in groups if y.min() < y.max()], strict=True
        )
        means.append(np.average(aucs, weights=sizes))
    return means


def our_ranking(requests, scores):
    from drem_tf.evaluation.measures import ranking_metrics
    from drem_tf.evaluation.position_bias import Feedback

    values, weights = ranking_metrics.measure(Feedback.of(requests), scores[:, None], K)
    return np.array([np.average(metric[:, 0], 0, weights.astype(float)) for metric in values.values()]).T


def ranx_ranking(requests, scores):
    """A call on ready judgements and runs, for each task's requests that have a positive."""
    import ranx

    warnings.filterwarnings("ignore", "unsafe cast")  # ranx, on compiling
    inputs = []
    for labels in requests.labels.T:
        qrels, run = {}, {}
        for r, (start, end) in enumerate(zip(requests.offsets, requests.offsets[1:], strict=False)):
            if labels[start:end].any():
                qrels[str(r)] = {str(i): 1 for i in np.flatnonzero(labels[start:end])}
                run[str(r)] = {str(i): score for i, score in enumerate(scores[start:end].tolist())}
        inputs.append((ranx.Qrels(qrels), ranx.Run(run)))
    metrics = [f"ndcg@{K}", f"hit_rate@{K}", "mrr"]
    return lambda: [
        list(ranx.evaluate(*pair, metrics, save_results_in_run=False).values()) for pair in inputs
    ]


def check(shape):
    """Ties are left out for ranx, which does not average over their orders."""
    tied, distinct = (make(20_000, *shape[1:], digits) for digits in (3, 7))
    np.testing.assert_allclose(our_gauc(*tied), sklearn_gauc(*tied), atol=1e-5)
    np.testing.assert_allclose(our_ranking(*distinct), ranx_ranking(*distinct)(), atol=1e-5)


def compare(shape):
    apart(check, shape)
    rows, least, most, tasks = shape
    requests, scores = make(*shape)
    few = requests.take(np.arange(min(len(requests), SKLEARN_REQUESTS // tasks)))
    rivals = {
        "gauc": partial(partial, our_gauc, requests, scores),
        "sklearn": partial(partial, sklearn_gauc, few, scores[: few.offsets[-1]]),
        "ranking": partial(partial, our_ranking, requests, scores),
        "ranx": partial(ranx_ranking, requests, scores),
    }
    gauc, sklearn, ranking, ranx = race(rivals, rounds=5).values()
    sklearn = sklearn._replace(seconds=sklearn.seconds * len(requests) / len(few))
    cells = [f"{rows:,}", f"{least} to {most}", tasks]
    return ["GAUC", *cells, *contest(gauc, sklearn)], ["NDCG, HR, MRR", *cells, *contest(ranking, ranx)]


if __name__ == "__main__":
    gaucs, rankings = zip(*map(compare, SHAPES), strict=True)
    print_table(["Measure", "Rows", "Items", "Tasks", *CONTEST], [*gaucs, *rankings])
