"""All that a fit chooses on its validation requests, as the plain values of tuning.json."""

import itertools
from typing import Any

import numpy as np

from drem_tf.feedback import FittedHeads
from drem_tf.steering.limits import Steering
from drem_tf.steering.tuning_set import LinearGauc, TuningSet

FORMAT_VERSION = 1
_MOST_CURVES = 6  # as many as the report has room for
# With fewer requests whose feedback differs, a task's curve would show little but chance.
_LEAST_REQUESTS = 100
# The second task's share of the weight, along a curve.
_SHARES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


def untuned(tuning_set: TuningSet, faults: list[str]) -> dict[str, Any]:
    """What every model has: which scorer counts as production, and the `faults` for which it is refused."""
    return {"version": FORMAT_VERSION, "production": tuning_set.production[0], "faults": faults}


def tune(tuning_set: TuningSet, heads: FittedHeads) -> dict[str, Any]:
    """For the default model, also its weights, how they meet the limits, and the trade-off curves."""
    steering = Steering(tuning_set, heads)
    solution = steering.solve()
    return untuned(tuning_set, [solution.problem] if solution.problem else []) | {
        "weights": solution.weights,
        "limits": solution.limits,
        "trade_offs": _trade_offs(tuning_set, steering.terms, solution.weights),
    }


def _trade_offs(tuning_set: TuningSet, terms: np.ndarray, chosen: dict[str, float]) -> list[dict[str, Any]]:
    """For some pairs of tasks, the feedback GAUCs that the model's `terms` and each formula's can reach."""
    names, directions = list(tuning_set.config.tasks), tuning_set.config.directions
    production_gauc = tuning_set.gauc(tuning_set.production[1])
    chosen_gauc = tuning_set.gauc(terms @ np.array([*chosen.values()], np.float32))

    def point(gauc: np.ndarray, weights: dict[str, float]) -> dict[str, Any]:
        return {"gauc": [round(float(value), 5) for value in gauc], "weights": weights}

    def curve(terms: np.ndarray, pair: list[int]) -> list[dict[str, Any]]:
        gauc, points = LinearGauc(tuning_set, terms[:, pair], pair), []
        for share in _SHARES:
            weights = np.zeros(len(names))
            weights[pair] += np.round([1 - share, share], 2) * np.take(directions, pair)
            points.append(point(gauc(weights[pair]), dict(zip(names, weights.tolist(), strict=True))))
        return points

    return [
        {
            "tasks": [names[k] for k in pair],
            "model": curve(terms, pair),
            "formulas": {name: curve(own, pair) for name, own in tuning_set.formula_terms.items()},
            "production": point(production_gauc[pair], {}),
            "chosen": point(chosen_gauc[pair], chosen),
        }
        for pair in _task_pairs(tuning_set)
    ]


def _task_pairs(tuning_set: TuningSet) -> list[list[int]]:
    """Tasks with a limit come first, then the heaviest. The very first is set against each other one."""
    tasks, gauc = list(tuning_set.config.tasks.values()), tuning_set.gauc
    segment_ids = tuning_set.requests.segment_ids[gauc.first]
    requests = np.array([np.count_nonzero(np.bincount(segment_ids[gains != 0])) for gains in gauc.gains.T])
    # The two best measured tasks always get a curve, if they have any feedback.
    least = np.clip(np.sort(requests)[-2:][0], 1, _LEAST_REQUESTS)
    measured = np.flatnonzero(requests >= least).tolist()
    order = sorted(measured, key=lambda k: (tasks[k].max_loss is None, -abs(tasks[k].weight)))
    return [list(pair) for pair in itertools.islice(itertools.combinations(order, 2), _MOST_CURVES)]
