"""The mix that best serves the task weights, while no task loses more than its limit against production."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from drem_tf.config import Config
from drem_tf.errors import InputError, suggest
from drem_tf.feedback import FittedHeads
from drem_tf.steering.leads import Lead
from drem_tf.steering.multipliers import MultiplierSearch
from drem_tf.steering.tuning_set import TuningSet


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
    """Finds weights for any goals and limits, on requests that the heads were not fitted to.

    `drem_tf.steer` makes one.
    """

    def __init__(self, tuning_set: TuningSet, heads: FittedHeads) -> None:
        self._config, self._measured = tuning_set.config, tuning_set.measured
        self.terms = heads.terms(tuning_set.requests)
        self._lead = functools.cache(functools.partial(Lead, tuning_set, self.terms))

    def solve(
        self, weights: Mapping[str, float] | None = None, max_loss: Mapping[str, float | None] | None = None
    ) -> Solution:
        """Finds the weights that best serve the goals `weights` within the limits `max_loss`.

        Args:
            weights: Goals by task. Tasks that are not named keep the config's.
            max_loss: The most feedback GAUC that a task may lose against production. Tasks that are not named
                keep the config's limit, and None lifts it.

        Returns:
            A `Solution`, with the `weights`, how they meet the `limits`, and any `problem`.
        """
        config = _changed(self._config, weight=weights or {}, max_loss=max_loss or {})
        goals = {name: task.weight for name, task in config.tasks.items()}
        limits = {name: task.max_loss for name, task in config.tasks.items() if task.max_loss is not None}
        tasks = {name: list(goals).index(name) for name in limits}
        if not limits:
            return Solution(goals, {})
        if unmeasured := [repr(name) for name, k in tasks.items() if not self._measured[k]]:
            problem = (
                f"The max_loss of {', '.join(unmeasured)} cannot be checked: no validation request has "
                "shown items whose feedback on that task differs."
            )
            return Solution(goals, {}, problem)

        directions = np.diag(self._config.directions)[list(tasks.values())]
        leads, max_losses = [self._lead(k) for k in tasks.values()], np.array([*limits.values()])
        found = MultiplierSearch(np.array(config.task_weights), directions, leads, max_losses).run()
        report = dict(zip(limits, map(_limit_report, max_losses, found.losses, found.margins), strict=True))
        met = (found.losses + found.margins <= max_losses).all()
        found_weights = dict(zip(goals, found.weights.tolist(), strict=True))
        return Solution(found_weights, report, None if met else _explain(report))


def _limit_report(limit: float, loss: float, margin: float) -> dict[str, float]:
    # The nearest limit is rounded up with some room, so that it is met when it is tried.
    nearest = limit if loss + margin <= limit else math.ceil((loss + 1.05 * margin) * 1e4 + 2) / 1e4
    numbers = {"max_loss": limit, "loss": loss, "margin": margin, "nearest": nearest}
    return {name: round(float(number), 6) for name, number in numbers.items()}


def _changed(config: Config, **settings: Mapping[str, float | None]) -> Config:
    """`config`, with each of `settings` changed for the tasks that it names."""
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
