"""What has changed between two measurements of the noise."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from drem_tf.noise.model import Z90, NoiseModel, TaskNoise

_FALSE_ALARMS = 0.05  # the chance of any, over all the comparisons of one call
_MIN_SHARE = 0.1  # of a variance; smaller changes are not worth acting on, however sure
_MIN_LOGITS = 0.1  # the same for a bias: it moves a small rate by about a tenth


@dataclass(frozen=True)
class Drift:
    """One task in two noise models. `earlier` or `later` is None where that model lacks the task."""

    task: str
    earlier: TaskNoise | None
    later: TaskNoise | None
    changes: tuple[str, ...]  # a sentence for each change that is neither chance nor trivial

    @property
    def drifted(self) -> bool:
        return bool(self.changes)


def drift(earlier: NoiseModel, later: NoiseModel) -> list[Drift]:
    """Compares two measurements of the noise, and names the changes that are neither chance nor trivial.

    Args:
        earlier: The older `NoiseModel`.
        later: The newer one.

    Returns:
        A `Drift` for every task of either model.

    >>> drift(NoiseModel.given({"pctr": 0.1}), NoiseModel.given({"pctr": 0.3}))[0].changes
    ('The noise variance rose from 0.1 to 0.3.',)
    """
    names = list(later.tasks | earlier.tasks)
    # A change must exceed this many half-widths of its own 90% interval. That is Bonferroni's correction
    # for two two-sided tests a task.
    strictness = -special.ndtri(_FALSE_ALARMS / (4 * len(names))) / Z90
    pairs = [(name, earlier.tasks.get(name), later.tasks.get(name)) for name in names]
    return [Drift(name, old, new, _changes(old, new, strictness)) for name, old, new in pairs]


def _changes(old: TaskNoise | None, new: TaskNoise | None, strictness: float) -> tuple[str, ...]:
    if old is None or new is None:
        return ("The task is new." if old is None else "The task is gone.",)
    changes = []
    if old.source != new.source:
        changes.append(f"The source of the variance changed from {old.source} to {new.source}.")
    if old.beats_chance and new.beats_chance is False:
        changes.append("The predictions no longer beat chance.")
    lesser, greater = sorted((old, new), key=lambda task: task.variance)
    chance = strictness * np.hypot(lesser.high - lesser.variance, greater.variance - greater.low)
    if greater.variance - lesser.variance > max(chance, _MIN_SHARE * lesser.variance):
        verb = "rose" if greater is new else "fell"
        changes.append(f"The noise variance {verb} from {old.variance:.3g} to {new.variance:.3g}.")
    if old.bias and new.bias:
        chance = strictness * np.hypot(old.bias.high - old.bias.low, new.bias.high - new.bias.low) / 2
        if abs(new.bias.value - old.bias.value) > max(chance, _MIN_LOGITS):
            changes.append(f"The bias moved from {old.bias.value:+.2f} to {new.bias.value:+.2f} logits.")
    return tuple(changes)
