"""The mix that best serves the task weights, while no task loses more than its limit against production.

The mix with weights w is the best for the sum of w times each task's GAUC. So limits act as Lagrange
multipliers: a task whose limit binds gets just enough further weight to meet it, and the others keep theirs.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from drem_tf.config import Config
from drem_tf.errors import InputError, suggest
from drem_tf.feedback import FittedHeads
from drem_tf.steering.leads import Lead
from drem_tf.steering.tuning_set import TuningSet

# How often chance may make limits look met when one is not.
_ERROR_RATE = 0.05
# Further weight is searched as a logit of its share of all weight, within these bounds.
_LEAST, _MOST = -7.0, 7.0
_BISECTIONS, _ROUNDS = 10, 6
# In GAUC. The search aims this far inside a limit, as meeting one limit moves the others a little.
_SPARE = 5e-5


@dataclass(frozen=True)
class Solution:
    """The weights that were found.

    Attributes:
        weights: By task, ready for `score(..., weights=...)` or `drem score --weights`.
        limits: For each task with a limit: its `max_loss`, the `loss` against production on these requests,
            the `margin` left for chance, and the `nearest` limit that these weights do meet.
        problem: Why the limits cannot all be met, or None if they are. The weights then come closest.
    """

    weights: dict[str, float]
    limits: dict[str, dict[str, float]]
    problem: str | None = None


class Steering:
    """Finds weights for any goals and limits, on requests that the heads were not fitted to."""

    def __init__(self, validation: TuningSet, heads: FittedHeads) -> None:
        self._validation, self._config = validation, validation.config
        self.terms = heads.terms(validation.requests)
        self._lead = functools.cache(functools.partial(Lead, validation, self.terms))

    def solve(
        self, weights: Mapping[str, float] | None = None, max_loss: Mapping[str, float | None] | None = None
    ) -> Solution:
        """The weights that best serve `weights` within the limits `max_loss`.

        Args:
            weights: Goals by task. Tasks that are not named keep the config's.
            max_loss: The most feedback GAUC that a task may lose against production. Tasks that are not named
                keep the config's limit, and None lifts it.
        """
        config = _changed(self._config, weight=weights or {}, max_loss=max_loss or {})
        names, goals = list(config.tasks), np.array(config.task_weights)
        limits = {
            k: task.max_loss for k, task in enumerate(config.tasks.values()) if task.max_loss is not None
        }
        if blind := [repr(names[k]) for k in limits if not self._validation.measured[k]]:
            cause = f"The max_loss of {', '.join(blind)} cannot be checked: no validation request has "
            cause += "shown items whose feedback on that task differs."
            return Solution(dict(zip(names, goals.tolist(), strict=True)), {}, cause)
        tasks, allowed = np.array(list(limits), int), np.array(list(limits.values()))
        found, losses, margins = self._search(goals, tasks, allowed) if limits else (goals, allowed, allowed)

        report = {}
        for k, limit, loss, margin in zip(tasks, allowed, losses, margins, strict=True):
            # Rounded up with some room, so that it is met when it is tried.
            nearest = limit if loss + margin <= limit else math.ceil((loss + 1.05 * margin) * 1e4 + 2) / 1e4
            numbers = {"max_loss": limit, "loss": loss, "margin": margin, "nearest": nearest}
            report[names[k]] = {name: round(float(number), 6) for name, number in numbers.items()}
        problem = None if (losses + margins <= allowed).all() else _explain(report)
        return Solution(dict(zip(names, found.tolist(), strict=True)), report, problem)

    def _search(self, goals: np.ndarray, tasks: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, ...]:
        """The weights, and the losses and margins of the limited `tasks` there."""
        leads = [self._lead(task) for task in tasks]
        steps = np.eye(len(goals))[tasks] * self._config.directions * np.abs(goals).sum()

        def weights(extra: np.ndarray) -> np.ndarray:
            return np.array(
                [float(f"{w:.4g}") for w in goals + np.where(extra > _LEAST, np.exp(extra), 0) @ steps]
            )

        def room(extra: np.ndarray, at: int) -> float:
            return leads[at](weights(extra)) + allowed[at] - margins[at]

        def least_room(extra: np.ndarray) -> float:
            return min(room(extra, at) for at in range(len(tasks)))

        def just_met(extra: np.ndarray, at: int) -> np.ndarray:
            """`extra`, with the least for the limit number `at` that meets it."""
            low, high, one = _LEAST, _MOST, np.arange(len(tasks)) == at
            if room(np.where(one, low, extra), at) >= _SPARE:
                return np.where(one, low, extra)
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                low, high = (
                    (low, middle) if room(np.where(one, middle, extra), at) >= _SPARE else (middle, high)
                )
            return np.where(one, high, extra)

        extra = np.full(len(tasks), _LEAST)
        losses, margins = self._losses(goals, tasks)
        tried = [(extra, losses, margins)]
        for _ in range(_ROUNDS):
            if len(tried) == 1 and (losses + margins <= allowed).all():
                break
            # A margin depends on the weights too, so this goes on until both have settled.
            before = extra
            for _ in range(_ROUNDS):
                extra = functools.reduce(just_met, range(len(tasks)), extra)
                if least_room(extra) >= 0 or extra.max() >= _MOST:
                    break
            if least_room(extra) < 0:
                extra = _roomiest(least_room, extra)
            losses, margins = self._losses(weights(extra), tasks)
            tried.append((extra, losses, margins))
            if np.abs(extra - before).max() < 0.03:
                break

        def quality(trial: tuple[np.ndarray, ...]) -> tuple[float, float]:
            return min((allowed - trial[1] - trial[2]).min(), 0), -special.logsumexp(trial[0])

        extra, losses, margins = max(tried, key=quality)
        return weights(extra), losses, margins

    def _losses(self, weights: np.ndarray, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, errors = np.array(
            [(-lead(weights), lead.standard_error(weights)) for lead in map(self._lead, tasks)]
        ).T
        return losses, -special.ndtri(_ERROR_RATE / len(tasks)) * errors


def _roomiest(least_room: Callable[[np.ndarray], float], start: np.ndarray) -> np.ndarray:
    """The further weights at which the tightest limit has the most room, or the least lack of it."""
    starts = [start, *(np.full(len(start), level) for level in (-2.0, 0.0, 2.0, 4.0))]
    best = max(starts, key=least_room)
    options = {"initial_simplex": best - np.vstack([0 * best, np.eye(len(best))]), "maxfev": 30 * len(best)}
    found = optimize.minimize(
        lambda extra: -least_room(extra.clip(max=_MOST)), best, method="Nelder-Mead", options=options
    )
    return found.x.clip(_LEAST, _MOST)


def _changed(config: Config, **settings: Mapping[str, float | None]) -> Config:
    tasks = config.model_dump()["tasks"]
    for setting, values in settings.items():
        for name, value in values.items():
            if name not in tasks:
                raise InputError(f"The model has no task {name!r}. {suggest(name, tasks)}")
            tasks[name][setting] = value
    return config.replace(tasks=tasks)


def _explain(limits: dict[str, dict[str, float]]) -> str:
    def listed(key: str) -> str:
        return ", ".join(f"{name} {numbers[key]:g}" for name, numbers in limits.items())

    return (
        f"No mix meets every max_loss ({listed('max_loss')}) on validation data, with room for chance. "
        f"The nearest limits that can be met are: {listed('nearest')}. "
        f"Of those, chance takes {listed('margin')}, which more validation requests would shrink."
    )
