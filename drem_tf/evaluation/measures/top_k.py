"""What each scorer puts in its top k: the overlap with production, its stability, and the long tail."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from drem_tf.data.hashing import hash_text
from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits
from drem_tf.evaluation import ranks
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.grouped_sums import GroupedSums
from drem_tf.evaluation.intervals import ratio

# Past this a sample of items is kept, which bounds the memory and still gives a share to within 0.2%.
_MAX_ITEMS = 200_000
# The share of items, by how often they are candidates, that is not the long tail.
_POPULAR = 0.2


def measure(
    requests: Requests, logged: Mapping[str, np.ndarray], noisy: Mapping[str, np.ndarray], production: str
) -> tuple[dict, GroupedSums | None]:
    """Sums over the requests and for each item, from the scores on `logged` inputs and on `noisy` ones."""
    config, k = requests.config, requests.config.evaluation.top_k
    # In a request of k items or fewer, every scorer's top k is the same.
    long = requests.sizes > k
    rows = np.flatnonzero(long[requests.segment_ids])
    offsets = np.concatenate([[0], np.cumsum(requests.sizes[long])])
    tops = {name: ranks.in_top_k(offsets, scores[rows], k) for name, scores in logged.items()}
    logits = zip(requests.logits[rows].T, config.tasks.values(), strict=True)
    values = np.stack([from_logits(column, task.kind) for column, task in logits], 1)
    known, values = (~np.isnan(values)).astype(np.float64), np.nan_to_num(values).astype(np.float64)

    totals: dict = {"top requests": np.array(long.sum())}
    for name, top in tops.items():
        totals["overlap", name] = top @ tops[production] / k
        totals["top sum", name], totals["top count", name] = top @ values, top @ known
        if name in noisy:
            totals["stability", name] = top @ ranks.in_top_k(offsets, noisy[name][rows], k) / k
    if not config.data.item:
        return totals, None
    keys = hash_text(requests.text(config.data.item))[rows]
    sums: dict = {"candidate": np.ones(len(rows), np.float32), "top": np.stack(list(tops.values()), 1)}
    items = GroupedSums(keys, np.zeros_like(keys), sums, np.empty((len(rows), 0)), _MAX_ITEMS)
    return totals, items.compact()


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entry `top`, if it was measured."""
    if "top requests" not in measurements.totals:
        return {}
    top = {
        "k": measurements.config.evaluation.top_k,
        "requests": measurements.totals["top requests"],
        "reference": measurements.production,
        "scorers": {name: _of_scorer(measurements, name) for name in measurements.scorers},
    }
    return {"top": top}


def _of_scorer(measurements: Measurements, name: str) -> dict[str, Any]:
    totals = measurements.totals
    summary = {
        key: ratio(totals.get((key, name), np.array(np.nan)), totals["top requests"])
        for key in ("overlap", "stability")
    }
    summary["mean_predictions"] = ratio(totals["top sum", name], totals["top count", name])
    if (items := measurements.items) and len(items.keys):
        order = np.argsort(-items.sums["candidate"], kind="stable")
        places = items.sums["top"][order, measurements.scorers.index(name)]
        summary["coverage"] = np.minimum(places, 1).mean()
        summary["long_tail_share"] = ratio(places[round(_POPULAR * len(places)) :].sum(), places.sum())
    return summary
