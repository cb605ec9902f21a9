"""All that a fit chooses on its validation requests, as the plain values of tuning.json."""

import itertools
from typing import Any

import numpy as np

from drem_tf.feedback import FittedHeads
from drem_tf.steering.limits import Steering
from drem_tf.steering.tuning_set import LinearGauc, TuningSet

FORMAT_VERSION = 1
_MOST_CURVES = 6
# With fewer requests whose feedback differs, a task's curve would show little but chance.
_LEAST_REQUESTS = 100
# The second task's share of the weight, along a curve.
_SHARES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


def tune(validation: TuningSet, heads: FittedHeads | None) -> dict[str, Any]:
    """Names production's scorer. Given the `heads` that are the model, it also finds their weights."""
    tuning = {"version": FORMAT_VERSION, "production": validation.production[0], "faults": []}
    if heads is None:
        return tuning
    steering = Steering(validation, heads)
    solution = steering.solve()
    return tuning | {
        "weights": solution.weights,
        "limits": solution.limits,
        "faults": [solution.problem] if solution.problem else [],
        "trade_offs": trade_offs(validation, steering.terms, solution.weights),
    }


def trade_offs(validation: TuningSet, terms: np.ndarray, chosen: dict[str, float]) -> list[dict[str, Any]]:
    """For some pairs of tasks, the feedback GAUCs that the model's `terms` and each formula's can reach."""
    config, names = validation.config, list(validation.config.tasks)
    marks = {
        "production": validation.production[1],
        "chosen": terms @ np.array([*chosen.values()], np.float32),
    }
    gaucs = {name: validation.gauc(scores) for name, scores in marks.items()}

    def point(gauc: np.ndarray, weights: dict[str, float]) -> dict[str, Any]:
        return {"gauc": [round(float(value), 5) for value in gauc], "weights": weights}

    def curve(terms: np.ndarray, pair: np.ndarray) -> list[dict[str, Any]]:
        gauc = LinearGauc(validation, terms[:, pair], pair)
        mixes = [
            np.array([1 - share, share]).round(2) * np.take(config.directions, pair) + 0 for share in _SHARES
        ]
        named = [
            dict.fromkeys(names, 0.0) | {names[k]: w for k, w in zip(pair, mix.tolist(), strict=True)}
            for mix in mixes
        ]
        return [point(gauc(mix), weights) for mix, weights in zip(mixes, named, strict=True)]

    return [
        {
            "tasks": [names[k] for k in pair],
            "model": curve(terms, pair),
            "formulas": {name: curve(own, pair) for name, own in validation.formula_terms.items()},
            "production": point(gaucs["production"][pair], {}),
            "chosen": point(gaucs["chosen"][pair], chosen),
        }
        for pair in _pairs(validation)
    ]


def _pairs(validation: TuningSet) -> list[np.ndarray]:
    """Tasks with a limit come first, then the heaviest. The very first is set against each other one."""
    tasks, gauc = list(validation.config.tasks.values()), validation.gauc
    segment_ids = validation.requests.segment_ids[gauc.first]
    requests = np.array([len(np.unique(segment_ids[gains != 0])) for gains in gauc.gains.T])
    # The two best measured tasks always get a curve, if they have any feedback.
    least = np.clip(np.sort(requests)[-2:][0], 1, _LEAST_REQUESTS)
    order = sorted(
        np.flatnonzero(requests >= least), key=lambda k: (tasks[k].max_loss is None, -abs(tasks[k].weight))
    )
    return [np.array(pair) for pair in itertools.islice(itertools.combinations(order, 2), _MOST_CURVES)]
