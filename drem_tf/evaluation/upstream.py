"""The gate's check on the predictions themselves.

When an upstream breaks, the model and its rival read the same bad predictions, and so still tie.
"""

from dataclasses import replace

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.measurements import Measurements
from drem_tf.evaluation.user_values import UserValues
from drem_tf.noise import NoiseModel

# Predictions are broken when the feedback does not show a GAUC above CHANCE, and does show one below WORKING.
# The second half is what keeps a small test set, which shows neither, from being refused.
CHANCE, WORKING = 0.505, 0.55
ERROR_RATE = 0.01
_ENOUGH_USERS = 20


def inspect(measurements: Measurements, earlier: NoiseModel | None) -> tuple[list[str], list[str]]:
    """Reasons to refuse a model trained on these logs, and doubts that only call for a look."""
    config = measurements.config
    own = measurements.values(names.FEEDBACK_GAUC, names.PREDICTIONS)
    # Tasks count by their evidence: one with five positives would drown what the others show.
    pooled = replace(own, task_weights=own.task_weights * (own.weights > 0).sum(axis=0))
    if _at_chance(pooled, ERROR_RATE):
        return [
            f"The predictions do not beat chance on real feedback (their own GAUC is {pooled.mean:.3f}), so "
            "no model that follows them is safe. Check the upstream model, and how labels were joined to it."
        ], []

    reasons, doubts = [], []
    ordered = (measurements.values(names.gauc_at(0), names.MODEL).weights > 0).sum(axis=0)
    for k, (name, task) in enumerate(config.tasks.items()):
        before = earlier.tasks.get(name) if earlier else None
        if not task.weight:
            continue
        if not ordered[k] and ordered.max() >= _ENOUGH_USERS:
            problem = "is constant or missing within every test request"
            worked = bool(before and before.spread > 0)
        elif _at_chance(replace(own, task_weights=np.eye(len(ordered))[k]), ERROR_RATE / len(ordered)):
            problem = f"does not beat chance on {task.label!r} (its own GAUC is {own.tasks[k]:.3f})"
            worked = bool(before and before.pair_accuracy and before.pair_accuracy.low > WORKING)
        else:
            continue
        if worked:
            reasons.append(
                f"The prediction {name!r} {problem}, though it worked when the last accepted model was "
                "trained. Check the upstream model, or set the task's weight to 0."
            )
        else:
            doubts.append(f"The prediction {name!r} {problem}.")
    return reasons, doubts


def stopped_working(noise: NoiseModel, earlier: NoiseModel, config: Config) -> list[str]:
    """More reasons, from the training requests. Being more, they can show what the test requests cannot."""
    return [
        f"On the training requests the prediction {name!r} does not beat chance, as it did when the last "
        "accepted model was trained. Check the upstream model, or set the task's weight to 0."
        for name, task in noise.tasks.items()
        if config.tasks[name].weight
        and task.beats_chance is False
        and name in earlier.tasks
        and earlier.tasks[name].beats_chance
    ]


def _at_chance(gauc: UserValues, error_rate: float) -> bool:
    above, below = gauc - CHANCE, gauc - WORKING
    return above.mean <= above.margin(error_rate) and -below.mean > below.margin(error_rate)
