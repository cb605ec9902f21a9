"""What has changed in the logs, and in the model's results, since the model was trained."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from drem_tf.data.requests import Requests
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.intervals import ratio

Results = Mapping[str, Any]
# A column, the name of a figure, its value then and now, and the smallest difference that counts.
_Figure = tuple[str, str, float | None, float | None, float]

# A change is marked when it exceeds two things. One is this many standard errors, which chance reaches in one
# figure of 2,000, as dozens are compared.
_STANDARD_ERRORS = 3.5
# The other is a size that is worth acting on: as a part of the old value, for a share, and for a GAUC.
_MIN_RATIO, _MIN_SHARE, _MIN_GAUC = 0.1, 0.05, 0.02
# The largest standard deviation that one user's GAUC, or one request's share, can have.
_MAX_SD = 0.5


def measure(requests: Requests, features: Any) -> dict:
    """Where each feature's values fall in the vocabulary or the bins that the model's heads have for it."""
    starts, sums = features.starts, {}
    codes = features.codes(requests) - starts[:-1]
    for f, name in enumerate([*features.vocabularies, *features.edges]):
        if name in features.vocabularies:
            given = pc.not_equal(requests.text(name), "").to_numpy(zero_copy_only=False)
            unseen = given & (codes[:, f] == 0)
            sums["feature", name, "unseen_share"] = np.array([unseen.sum(), given.sum()])
        else:
            bins = codes[codes[:, f] > 0, f]
            percentiles = (bins - 0.5) / (starts[f + 1] - starts[f] - 1)
            sums["feature", name, "mean_percentile"] = np.array([percentiles.sum(), len(bins)])
    return sums


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entry `features`: a category's share of unseen values, or a number's mean training percentile."""
    found = [(key, sums) for key, sums in measurements.totals.items() if isinstance(key, tuple)]
    return {"features": {key[1]: {key[2]: ratio(*sums)} for key, sums in found if key[0] == "feature"}}


def between(then: Results, now: Results) -> list[dict[str, Any]]:
    """Each figure that two metrics.json share, with both values and whether it has `changed`."""
    figures = [*_task_figures(then, now), *_input_figures(then, now)]
    return [
        {"column": column, "figure": figure, "then": old, "now": new, "changed": bool(abs(new - old) > least)}
        for column, figure, old, new, least in figures
        if old is not None and new is not None
    ]


def _task_figures(then: Results, now: Results) -> Iterator[_Figure]:
    both = then, now
    # Release 0.1.1 did not correct for position, and such figures cannot be set beside corrected ones.
    corrected = {results["evaluation"].get("corrected_for_position", False) for results in both}
    for name in (name for name in now["noise"]["tasks"] if name in then["noise"]["tasks"]):
        old, new = tasks = [results["noise"]["tasks"][name] for results in both]
        # The mean of a probability or an amount varies about as much as it is large.
        unit = max(abs(old["mean"]), np.sqrt(old["spread"]) if old["kind"] == "logit" else 0)
        chance = _margin([results["noise"]["requests"] for results in both])
        yield name, "mean prediction", old["mean"], new["mean"], unit * max(_MIN_RATIO, chance)
        if old["feedback_rows"] and new["feedback_rows"]:
            before, after = (task["positives"] / task["feedback_rows"] for task in tasks)
            chance = _margin([task["feedback_rows"] for task in tasks], sd=np.sqrt(max(before, after)))
            yield name, "share of shown rows with feedback", before, after, max(_MIN_RATIO * before, chance)
        if len(corrected) == 1:
            gaucs = [results["evaluation"]["measures"][names.FEEDBACK_GAUC] for results in both]
            least = max(_MIN_GAUC, _margin([gauc["users"][name] for gauc in gaucs]))
            before, after = (results["evaluation"]["own_feedback_gauc"][name] for results in both)
            yield name, "GAUC of the prediction alone", before, after, least
            before, after = (gauc["values"][names.MODEL]["tasks"][name] for gauc in gaucs)
            yield name, "GAUC of the model", before, after, least


def _input_figures(then: Results, now: Results) -> Iterator[_Figure]:
    features, counts = now["config"]["features"], [then["census"], now["census"]]
    least = max(_MIN_SHARE, _margin([count["requests"] for count in counts]))
    for name in [*now["config"]["tasks"], *features["categorical"], *features["numeric"]]:
        before, after = (count["missing"].get(name, 0) / count["rows"] for count in counts)
        if before or after:
            yield name, "share missing", before, after, least
    least = max(_MIN_SHARE, _margin([then["evaluation"]["users"], now["evaluation"]["users"]]))
    for name, figures in then["evaluation"].get("features", {}).items():
        for figure, before in figures.items():
            after = now["evaluation"]["features"].get(name, {}).get(figure)
            yield name, figure.replace("_", " "), before, after, least


def _margin(counts: list[int], sd: float = _MAX_SD) -> float:
    """The most that chance moves the difference of two means, each of so many independent values."""
    return _STANDARD_ERRORS * sd * float(np.sqrt(sum(1 / max(count, 1) for count in counts)))
