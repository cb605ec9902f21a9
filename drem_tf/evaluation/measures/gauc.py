"""GAUC on real feedback, as it would have been had every item been shown at the usual position.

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
from scipy import sparse

from drem_tf.data.hashing import hash_text
from drem_tf.data.requests import Requests
from drem_tf.evaluation import pairs, ranks
from drem_tf.evaluation.intervals import UserValues, ratio

# Position effects are cut off here, so that no row weighs more than about 50 others.
_MAX_EFFECT = 4.0


class FeedbackModel(Protocol):
    """What evaluation needs of `feedback.FittedHeads`. Each method gives [M, K]."""

    @property
    def is_amount(self) -> np.ndarray:
        """[K] whether a task's feedback is an amount, with a log link, and not a probability."""

    def expected(self, requests: Requests, positions: np.ndarray | None = None) -> np.ndarray: ...

    def logged(self, requests: Requests) -> np.ndarray: ...

    def position_effects(self, requests: Requests) -> np.ndarray: ...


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
        config, rows = requests.config, np.flatnonzero(requests.shown)
        labels, weights = requests.labels[rows], None
        if heads is not None and config.data.position:
            effects = np.clip(
                np.nan_to_num(heads.position_effects(requests)[rows]), -_MAX_EFFECT, _MAX_EFFECT
            )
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


class FeedbackGauc:
    """The feedback GAUC of many candidate scores on the same requests, for searches.

    It lists the P pairs whose feedback differs once. GAUC is then linear in their orders:
    `0.5 + sign(scores[first] - scores[second]) @ gains`. The values are those of `evaluation.measure`.

    Args:
        requests: The requests, with their labels.
        heads: Gives the effects of the positions. Without it, the feedback is taken as logged.
        partners: Bounds the cost of long lists. A request that showed over `2 * partners + 1` items gives a
            fair sample of `partners` pairs for each of them.

    Attributes:
        first, second: [P] the rows of each pair.
        gains: [P, K] what each task's GAUC gains when the first row is above the second, against a tie.
    """

    def __init__(self, requests: Requests, heads: FeedbackModel | None = None, partners: int = 16) -> None:
        feedback = Feedback.of(requests, heads)
        request_of = requests.segment_ids[feedback.rows]
        shuffled = ranks.shuffle(feedback.offsets, requests.row_keys[feedback.rows])
        found = [(np.zeros(0, int), np.zeros(0, int), feedback.labels[:0])]
        for _, first, second in pairs.blocks(feedback.offsets, partners):
            first, second = shuffled[first.ravel()], shuffled[second.ravel()]
            truth = pairs.order(feedback.labels, first, second)
            differ = truth.any(axis=1)
            found.append((first[differ], second[differ], truth[differ]))
        first, second, truth = map(np.concatenate, zip(*found, strict=True))
        self.first, self.second = feedback.rows[first], feedback.rows[second]

        _, users = np.unique(user_keys(requests), return_inverse=True)
        self._requests = np.bincount(users)[:, None]
        stands_for = pairs.stands_for(requests.shown_sizes[request_of[first]], partners)
        entries = (stands_for, users[request_of[first]], np.arange(len(first) + 1))
        self._by_user = sparse.csc_array(entries, shape=(len(self._requests), len(first)))
        number = self._by_user @ np.abs(truth)
        if feedback.weights is not None:
            truth *= feedback.weights[first] * feedback.weights[second]
        self._truth, self._total = truth, self._by_user @ np.abs(truth)
        self._weights = gauc_weights(np.bincount(users, impressions(requests))[:, None], self._total, number)
        self._task_weights = np.abs(requests.config.task_weights)
        self._tie = np.where(self._weights.any(axis=0), 0.5, np.nan)
        shares = np.nan_to_num(ratio(self._weights, 2 * self._total * self._weights.sum(axis=0)))
        self.gains = (self._by_user.T @ shares.astype(np.float32)) * truth

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Each task's GAUC: [K] for `scores` [M], or [C, K] for [M, C]. NaN for a task with no pair."""
        scores, gauc, step = np.ascontiguousarray(scores), self._tie + np.zeros((*scores.shape[1:], 1)), 2**14
        for part in (slice(at, at + step) for at in range(0, len(self.first), step)):
            gauc += pairs.order(scores, self.first[part], self.second[part]).T @ self.gains[part]
        return gauc

    def user_values(self, scores: np.ndarray) -> UserValues:
        """Each user's GAUC for `scores` [M]. The difference of two of these has margins."""
        lead = self._by_user @ (self._truth * pairs.order(scores, self.first, self.second)[:, None])
        values = np.nan_to_num(0.5 + ratio(lead.astype(np.float64), 2 * self._total))
        return UserValues.of(values, self._weights, self._task_weights, self._requests)


def gauc_weights(impressions: np.ndarray, total: np.ndarray, number: np.ndarray) -> np.ndarray:
    """[U, K] each user's weight in a GAUC: the impressions, times the mean weight of the user's pairs.

    So a user's right pairs are divided by the plain number of pairs. Dividing by their weight would cancel
    the correction for a user with one pair.
    """
    return impressions * np.nan_to_num(ratio(total, number))


def impressions(requests: Requests) -> np.ndarray:
    """[R] the shown rows of each request, at least 1; or its candidates, in logs with no feedback."""
    config = requests.config
    if config.data.shown or any(task.label for task in config.tasks.values()):
        return np.maximum(requests.shown_sizes, 1)
    return requests.sizes


def user_keys(requests: Requests) -> np.ndarray:
    """[R] a hash of each request's user. A request with no user id counts as a user of its own."""
    if not (column := requests.config.data.user):
        return requests.keys
    users = requests.first(column)
    return np.where(users.to_numpy(zero_copy_only=False) == "", requests.keys, hash_text(users))
