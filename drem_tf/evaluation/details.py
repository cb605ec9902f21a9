"""What only the report needs: the heat map, the top of the list, and what drives and steers the score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from drem_tf import ops
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits
from drem_tf.evaluation import names
from drem_tf.evaluation.measurements import Measurements
from drem_tf.evaluation.tally import Tally
from drem_tf.evaluation.user_values import ratio
from drem_tf.noise import NoiseModel

FLIP_BUCKETS = 10
FLIP_EDGES = np.linspace(0, 0.5, FLIP_BUCKETS + 1)
# Each item is paired with this many that follow it in a shuffle of its request: every pair, up to 5 items.
_PARTNERS = 4
_MAX_ITEMS = 200_000
# The share of items, by how often they are candidates, that is not the long tail.
_HEAD = 0.2

Scores = Mapping[str, np.ndarray]


def measure(
    requests: Requests, noise: NoiseModel, clean: Scores, noisy: Scores, model: Any
) -> tuple[dict, Tally | None]:
    """Sums over `requests`, and per item, of scores on `clean` inputs and on `noisy` ones."""
    pairs = _sample_pairs(requests)
    totals, items = _top_of_list(requests, clean, noisy)
    totals |= _heat_map(requests, noise, pairs, noisy)
    if hasattr(model, "explain"):
        shares = model.explain(requests)[0] if len(requests) else requests.logits
        totals |= _influence(requests, pairs, clean[names.MODEL], shares)
    return totals, items


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The details that were measured. Lists follow the order of the tasks."""
    totals, scorers = measurements.totals, measurements.scorers
    if "flip pairs" not in totals:
        return {}
    live = [name for name in scorers if ("flip right", name) in totals]
    summary: dict[str, Any] = {
        "heat_map": {
            "flip_edges": FLIP_EDGES,
            "pairs": totals["flip pairs"],
            "right": {name: ratio(totals["flip right", name], totals["flip pairs"]) for name in live},
        },
        "top": {
            "k": measurements.config.evaluation.top_k,
            "requests": totals["top requests"],
            "reference": _reference(scorers),
            "scorers": {name: _summarise_top(measurements, name) for name in scorers},
        },
    }
    if "drive" in totals:
        tasks = ratio(totals["drive"], totals["score spread"])
        summary["drivers"] = {"tasks": tasks, "remainder": 1 - tasks.sum()}
        summary["steering"] = ratio(totals["steered"], totals["flip pairs"].sum(axis=1))
    return summary


def _sample_pairs(requests: Requests) -> np.ndarray:
    """[P, 2] rows of the same request. Long lists would otherwise cost their length squared again."""
    order = np.lexsort((mix(requests.row_keys, 0x9A1), requests.owners))
    pairs = np.concatenate([np.stack([order[:-d], order[d:]], 1) for d in range(1, _PARTNERS + 1)])
    return pairs[requests.owners[pairs[:, 0]] == requests.owners[pairs[:, 1]]]


def _order(values: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """1 where a pair's first value is the higher, -1 where the second is, and 0 for a tie or a NaN."""
    first, second = values[pairs[:, 0]], values[pairs[:, 1]]
    return (first > second).astype(np.float32) - (first < second)


def _heat_map(requests: Requests, noise: NoiseModel, pairs: np.ndarray, noisy: Scores) -> dict:
    variances, tasks = noise.item_variances(requests), len(requests.config.tasks)
    orders = {("flip right", name): _order(scores, pairs) for name, scores in noisy.items()}
    totals = {name: np.zeros((tasks, FLIP_BUCKETS)) for name in ["flip pairs", *orders]}
    for k, logits in enumerate(requests.logits.T):
        truth = _order(logits, pairs)
        # The buckets of Eq. 10, found by the margin in standard deviations of its noise.
        margins = np.abs(logits[pairs[:, 0]] - logits[pairs[:, 1]])
        sureness = margins / np.sqrt(variances[pairs[:, 0], k] + variances[pairs[:, 1], k] + 1e-30)
        buckets = np.digitize(-sureness, special.ndtri(FLIP_EDGES[1:-1]))
        totals["flip pairs"][k] = np.bincount(buckets, np.abs(truth), FLIP_BUCKETS)
        for name, order in orders.items():
            totals[name][k] = np.bincount(buckets, (np.abs(truth) + truth * order) / 2, FLIP_BUCKETS)
    return totals


def _influence(requests: Requests, pairs: np.ndarray, scores: np.ndarray, shares: np.ndarray) -> dict:
    """How much of the score's spread each share carries, and the pairs won by counting that share twice."""
    # Scores that were not finite have no shares, and are left out.
    known = np.isfinite(shares).all(axis=1, keepdims=True)
    scores, shares = np.where(known, scores[:, None], 0), np.where(known, shares, 0)
    centred = scores - requests.means(scores)[requests.owners].astype(np.float64)
    changes = (_order(scores + shares, pairs) - _order(scores, pairs)) / 2
    return {
        "score spread": np.square(centred).sum(),
        "drive": centred[:, 0] @ shares,
        "steered": (changes.T @ _order(requests.logits, pairs)).astype(np.float64),
    }


def _reference(scorers: Any) -> str:
    """Whose top of the list the others' is compared with: what is in production, as far as is known."""
    return next(name for name in (names.BASELINE, names.INCUMBENT, names.SUM_OF_LOGITS) if name in scorers)


def _top_of_list(requests: Requests, clean: Scores, noisy: Scores) -> tuple[dict, Tally | None]:
    config, k = requests.config, requests.config.evaluation.top_k
    # In a request of k items or fewer, every scorer's top k is the same.
    long = requests.sizes > k
    totals: dict = {"top requests": np.array(long.sum())}
    totals |= {("overlap", name): np.zeros(()) for name in clean}
    totals |= {("stability", name): np.zeros(()) for name in noisy}
    chosen = np.zeros((len(requests.owners), len(clean)), np.float32)
    for indices, rows in requests.by_length():
        if not len(rows := rows[long[indices]]):
            continue
        mask, reference = rows >= 0, clean[_reference(clean)][rows]
        for s, (name, scores) in enumerate(clean.items()):
            chosen[rows[mask], s] = ops.in_top_k(scores[rows], mask, k).numpy()[mask]
            totals["overlap", name] += ops.top_k_overlap(scores[rows], reference, mask, k).numpy().sum()
            if name in noisy:
                stable = ops.top_k_overlap(scores[rows], noisy[name][rows], mask, k)
                totals["stability", name] += stable.numpy().sum()

    kinds = [task.kind for task in config.tasks.values()]
    values = np.stack([from_logits(z, kind) for z, kind in zip(requests.logits.T, kinds, strict=True)], 1)
    for name, top in zip(clean, chosen.T.astype(np.float64), strict=True):
        totals["top sum", name], totals["top count", name] = (
            top @ np.nan_to_num(values),
            top @ ~np.isnan(values),
        )
    if not config.data.item:
        return totals, None
    rows = np.flatnonzero(long[requests.owners])
    keys = hash_text(requests.text(config.data.item))[rows]
    sums: dict = {"candidate": np.ones(len(rows), np.float32), "top": chosen[rows]}
    return totals, Tally(keys, np.zeros_like(keys), sums, np.empty((len(rows), 0)), _MAX_ITEMS).compact()


def _summarise_top(measurements: Measurements, name: str) -> dict[str, Any]:
    totals = measurements.totals
    summary = {
        key: ratio(totals.get((key, name), np.array(np.nan)), totals["top requests"])
        for key in ("overlap", "stability")
    }
    summary["mean_predictions"] = ratio(totals["top sum", name], totals["top count", name])
    if (items := measurements.items) and len(items.keys):
        order = np.argsort(-items.sums["candidate"], kind="stable")
        places = items.sums["top"][order, measurements.scorers.index(name)].astype(np.float64)
        summary["coverage"] = np.minimum(places, 1).mean()
        summary["long_tail_share"] = ratio(places[round(_HEAD * len(places)) :].sum(), places.sum())
    return summary
