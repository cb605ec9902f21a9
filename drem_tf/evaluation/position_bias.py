"""Users' feedback, corrected to what it would have been had every item been shown at an average position.

An item near the top gets more feedback, which flatters whatever ordered the list. Let q be a row's chance of
feedback where it was shown, and q0 = sigmoid(logit(q) - t) its chance without its position's effect t. The
row gets the likelihood ratio of its label y as its weight:

    w = (q0 / q)^y ((1 - q0) / (1 - q))^(1 - y) = exp(-t y) / (1 - q + q exp(-t))

and a pair gets the product of its rows' weights. The odds between the two outcomes of a pair then depend on t
alone, so errors in q favour no scorer. Where feedback is an amount, t is on the log scale: the amount is
divided by exp(t), and a row with none weighs exp(t).
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from drem_tf.data.requests import Requests

# Position effects are cut off here, so that no row weighs more than about 50 others.
_MAX_EFFECT = 4.0


class FeedbackModel(Protocol):
    """What evaluation needs of `feedback.FittedHeads`. Each method gives [M, K]."""

    @property
    def is_amount(self) -> np.ndarray:
        """[K] whether a task's feedback is an amount, with a log link, and not a probability."""

    def expected(self, requests: Requests, positions: np.ndarray | None = None) -> np.ndarray:
        """The mean feedback at `positions` [M], counted from 1, or else at an average position."""

    def logged(self, requests: Requests) -> np.ndarray:
        """The mean feedback at the position where each row was shown."""

    def position_effects(self, requests: Requests) -> np.ndarray:
        """The effect t of the position where each row was shown."""


@dataclass(frozen=True, eq=False)
class Feedback:
    """The N shown rows of R requests, with labels that are corrected for position and better when higher."""

    rows: np.ndarray  # [N] their places among all the rows
    offsets: np.ndarray  # [R + 1] where each request's shown rows start
    labels: np.ndarray  # [N, K], negated for a task to avoid
    weights: np.ndarray | None  # [N, K]; None if nothing is corrected
    directions: np.ndarray  # [K] -1 for a task to avoid, and otherwise 1

    @classmethod
    def of(cls, requests: Requests, heads: FeedbackModel | None = None) -> "Feedback":
        """The feedback of `requests`, which is corrected if there are `heads` and logged positions."""
        config, rows = requests.config, np.flatnonzero(requests.shown)
        labels, weights = requests.labels[rows], None
        if heads is not None and config.data.position:
            effects = np.nan_to_num(heads.position_effects(requests)[rows]).clip(-_MAX_EFFECT, _MAX_EFFECT)
            chances = np.clip(np.nan_to_num(heads.logged(requests)[rows]), 0, 1)
            outcomes = np.clip(np.nan_to_num(labels), 0, 1)
            ratios = np.exp(-effects * outcomes) / (1 - chances + chances * np.exp(-effects))
            weights = np.where(heads.is_amount, np.exp(effects * (labels <= 0)), ratios).astype(np.float32)
            # Grades are left as they are, as dividing them would break their ties.
            divided = heads.is_amount & [task.kind == "amount" for task in config.tasks.values()]
            labels = labels * np.exp(-effects * divided)
        offsets = np.concatenate([[0], np.cumsum(requests.shown_sizes)])
        directions = np.array(config.directions, np.float32)
        return cls(rows, offsets, labels.astype(np.float32) * directions, weights, directions)
