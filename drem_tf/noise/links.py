"""How a task's true logit sets its mean feedback."""

from enum import Enum

import numpy as np
from scipy import special

from drem_tf.config import Kind
from drem_tf.data.scales import from_logits, to_logits


class Link(Enum):
    """Each value is the kind whose scale the feedback is on."""

    LOGISTIC = "probability"
    LOG = "amount"
    IDENTITY = "logit"

    @classmethod
    def of(cls, kind: Kind, binary: bool) -> "Link":
        """A raw score predicts log-odds if its feedback lies in [0, 1], and otherwise the feedback itself."""
        return cls.LOGISTIC if kind == "logit" and binary else cls(kind)

    def mean(self, logits: np.ndarray) -> np.ndarray:
        return from_logits(logits, self.value)

    def logit(self, means: np.ndarray) -> np.ndarray:
        return to_logits(means, self.value)

    def pair_outcomes(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight and the outcome of pairs with this feedback, free of whatever their request shares.

        Given that just one of two items is clicked, it is the first with probability sigmoid(t_1 - t_2). The
        first's share of two amounts has that same mean.
        """
        if self is Link.IDENTITY:
            return np.ones_like(first), first - second
        if self is Link.LOGISTIC:
            first, second = first * (1 - second), second * (1 - first)
        total = first + second
        return total, first / np.where(total > 0, total, 1)

    def expected(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean outcome of pairs whose true logits differ by `gaps`, and its derivative."""
        if self is Link.IDENTITY:
            return gaps, np.ones_like(gaps)
        chance = special.expit(gaps)
        return chance, chance * (1 - chance)

    def attenuation(self, means: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
        """How a variance v of the true logit about z moves the logit of the mean feedback.

        To second order it becomes z / (1 + flattening * v) + lift * v. Returns the flattening and the lift,
        averaged over `counts` rows at each of `means`, by their Fisher information. At a rate p they are
        p (1 - p) and 1/2 - p. For an amount, E[exp(t)] = exp(z + v / 2) exactly.
        """
        if self is not Link.LOGISTIC:
            return 0.0, 0.5 if self is Link.LOG else 0.0
        slopes = means * (1 - means)
        weights = counts * slopes + 1e-12
        return float(np.average(slopes, weights=weights)), float(np.average(0.5 - means, weights=weights))
