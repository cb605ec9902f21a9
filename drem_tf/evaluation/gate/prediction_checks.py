"""The gate's checks on the logs themselves.

When an upstream model or a join of labels breaks, the model and its rivals read the same bad logs, and so
still tie. These checks ask whether the predictions and the labels still work.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.gate.incumbent import IncumbentSummary
from drem_tf.evaluation.intervals import UserValues
from drem_tf.noise import NoiseModel, TaskNoise
from drem_tf.noise.model import Z90

# Predictions are broken when the feedback does not show a GAUC above the first of these, and does show one
# below the second. A small test set shows neither, and so is not refused.
_CHANCE, _WORKING = 0.505, 0.55
_ERROR_RATE = 0.01  # of each of those two tests
# With fewer users than this, an absence of pairs may be chance.
_ENOUGH_USERS = 10

_ADVICE = "Check the upstream model, or set the task's weight to 0."


@dataclass(frozen=True)
class PredictionFindings:
    reasons: list[str] = field(default_factory=list)  # to refuse a model that was trained on these logs
    notes: list[str] = field(default_factory=list)
    working: list[str] = field(default_factory=list)  # the predictions that are known to beat chance


def check(
    measurements: Measurements,
    noise: NoiseModel | None,
    earlier: NoiseModel | None,
    incumbent: IncumbentSummary | None,
) -> PredictionFindings:
    """Checks the test requests, and the training requests' `noise`, against the incumbent and its noise."""
    config, found = measurements.config, PredictionFindings()
    own = measurements.values(names.FEEDBACK_GAUC, names.PREDICTIONS)
    worked = {name for name, task in earlier.tasks.items() if _works(task)} if earlier else set()
    worked |= incumbent.working if incumbent else set()
    found.reasons.extend(incumbent.lost_feedback(measurements) if incumbent else ())
    # Tasks count by their evidence: one with five positives would drown what the others show.
    pooled = replace(own, task_weights=own.task_weights * own.users)
    if _at_chance(pooled, _ERROR_RATE):
        found.reasons.append(
            f"The predictions do not beat chance on real feedback (their own GAUC is {pooled.mean:.3f}), so "
            "no model that follows them is safe. Check the upstream model, and how labels were joined to it."
        )
        return found

    tasks = len(config.tasks)
    users_with_pairs = measurements.values(names.gauc_at(0), names.MODEL).users
    for k, (name, task) in enumerate(config.tasks.items()):
        before, now = (model.tasks.get(name) if model else None for model in (earlier, noise))
        alone = replace(own, task_weights=np.eye(tasks)[k])
        problem, used_to_work = None, name in worked
        if not users_with_pairs[k] and users_with_pairs.max() >= _ENOUGH_USERS:
            problem = "is constant or missing within every test request"
            used_to_work |= bool(before and before.spread > 0)
        elif _at_chance(alone, _ERROR_RATE / tasks):
            problem = f"does not beat chance on {task.label!r} (its own GAUC is {own.tasks[k]:.3f})"
        elif now and used_to_work and _has_stopped(now, before, tasks):
            problem = "does not beat chance on the training requests"

        if not problem and (name in worked or (now and _works(now))):
            found.working.append(name)
        elif problem and (task.weight or task.max_loss is not None):
            if used_to_work:
                found.reasons.append(f"The prediction {name!r} {problem}, though it used to work. {_ADVICE}")
            else:
                found.notes.append(f"The prediction {name!r} {problem}.")
    return found


def stopped_working(noise: NoiseModel, earlier: NoiseModel, config: Config) -> list[str]:
    """Reasons to refuse, from one day's `noise` alone. A window of several days would hide a bad day."""
    return [
        f"The prediction {name!r} does not beat chance on the training requests, though it used to work. "
        + _ADVICE
        for name, task in noise.tasks.items()
        if config.tasks[name].weight
        and (before := earlier.tasks.get(name))
        and _works(before)
        and _has_stopped(task, before, len(noise.tasks))
    ]


def _works(task: TaskNoise) -> bool:
    """Whether a noise measurement shows that a prediction beats chance."""
    return bool(task.beats_chance or (task.pair_accuracy and task.pair_accuracy.low > _WORKING))


def _has_stopped(now: TaskNoise, before: TaskNoise | None, tasks: int) -> bool:
    """Whether a prediction is shown to be at chance, or is not shown above it and has clearly fallen."""
    old, new = before and before.pair_accuracy, now.pair_accuracy
    if now.beats_chance is not None or not (old and new):
        return now.beats_chance is False
    standard_error = np.hypot(old.value - old.low, new.high - new.value) / Z90
    return bool(old.value - new.value > -special.ndtri(_ERROR_RATE / tasks) * standard_error)


def _at_chance(gauc: UserValues, error_rate: float) -> bool:
    above, below = gauc - _CHANCE, gauc - _WORKING
    return above.mean <= above.margin(error_rate) and -below.mean > below.margin(error_rate)
