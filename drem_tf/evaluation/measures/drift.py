"""What has changed in the logs, and in the model's results, since the model was trained."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.intervals import ratio

Results = Mapping[str, Any]

# A change is marked when it is large enough to act on and, as many are looked at, this many standard errors.
_SURE = 3.5
_LEAST_RATIO, _LEAST_SHARE, _LEAST_GAUC = 0.1, 0.05, 0.02
# The largest standard deviation that one user's GAUC, or one request's share, can have.
_SPREAD = 0.5


def measure(requests: Requests, features: Any) -> dict:
    """Where each feature's values fall in the vocabulary or the bins that the model's heads have for it."""
    starts, sums = features.starts, {}
    codes = features.codes(requests) - starts[:-1]
    for f, name in enumerate([*features.vocabularies, *features.edges]):
        if name in features.vocabularies:
            given = requests.text(name).to_numpy(zero_copy_only=False) != ""
            sums["feature", name, "unseen_share"] = np.array(
                [np.sum(given & (codes[:, f] == 0)), given.sum()]
            )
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
    return [
        {"column": column, "figure": figure, "then": old, "now": new, "changed": bool(abs(new - old) > least)}
        for column, figure, old, new, least in _figures(then, now)
        if old is not None and new is not None
    ]


def _figures(then: Results, now: Results) -> Iterator[tuple[str, str, Any, Any, float]]:
    """A column, the name of a figure, its two values, and the smallest difference that counts."""
    both = then, now
    users = [results["evaluation"]["users"] for results in both]
    for name in (name for name in now["noise"]["tasks"] if name in then["noise"]["tasks"]):
        old, new = tasks = [results["noise"]["tasks"][name] for results in both]
        # The mean of a probability or an amount varies about as much as it is large.
        unit = max(abs(old["mean"]), np.sqrt(old["spread"]) if old["kind"] == "logit" else 0)
        chance = _chance(*(results["noise"]["requests"] for results in both))
        yield name, "mean prediction", old["mean"], new["mean"], unit * max(_LEAST_RATIO, chance)
        if old["feedback_rows"] and new["feedback_rows"]:
            before, after = (task["positives"] / task["feedback_rows"] for task in tasks)
            chance = (
                np.sqrt(max(before, after)) * _chance(*(task["feedback_rows"] for task in tasks)) / _SPREAD
            )
            yield name, "share of shown rows with feedback", before, after, max(_LEAST_RATIO * before, chance)
        gaucs = [results["evaluation"]["measures"][names.FEEDBACK_GAUC] for results in both]
        least = max(_LEAST_GAUC, _chance(*(gauc["users"][name] for gauc in gaucs)))
        # Release 0.1.1 did not correct for position, and such figures cannot be set beside corrected ones.
        if (
            then["evaluation"].get("corrected_for_position", False)
            == now["evaluation"]["corrected_for_position"]
        ):
            before, after = (results["evaluation"]["own_feedback_gauc"][name] for results in both)
            yield name, "GAUC of the prediction alone", before, after, least
            before, after = (gauc["values"][names.MODEL]["tasks"][name] for gauc in gaucs)
            yield name, "GAUC of the model", before, after, least

    features = now["config"]["features"]
    for name in [*now["config"]["tasks"], *features["categorical"], *features["numeric"]]:
        before, after = (r["census"]["missing"].get(name, 0) / r["census"]["rows"] for r in both)
        if before or after:
            chance = _chance(*(results["census"]["requests"] for results in both))
            yield name, "share missing", before, after, max(_LEAST_SHARE, chance)
    for name, figures in then["evaluation"].get("features", {}).items():
        for figure, before in figures.items():
            after = now["evaluation"]["features"].get(name, {}).get(figure)
            yield name, figure.replace("_", " "), before, after, max(_LEAST_SHARE, _chance(*users))


def _chance(*counts: int) -> float:
    """The most that chance moves the difference of two shares, each a mean of so many independent values."""
    return _SURE * _SPREAD * float(np.sqrt(sum(1 / max(count, 1) for count in counts)))
