"""GAUC: the share of pairs within requests that a score puts in the right order (Eq. 15 of the DrEM paper).

    GAUC = sum over users of impressions * (right pairs / pairs) / sum over users of impressions

The right order is that of users' feedback, of the feedback that the heads expect, or of the logged
predictions. The last is called agreement.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from drem_tf.data.requests import Requests, to_segment_ids
from drem_tf.evaluation import formulas, names, pairs, ranks
from drem_tf.evaluation.accumulator import Sums, gauc_weights, impressions, metric_sums, user_keys
from drem_tf.evaluation.grouped_sums import adder
from drem_tf.evaluation.intervals import UserValues, ratio
from drem_tf.evaluation.position_bias import Feedback, FeedbackModel

# Pairs that `FeedbackGauc` orders at a time, so that its arrays stay in the processor's cache.
_BLOCK = 2**14


def measure(
    requests: Requests, feedback: Feedback, scores: Mapping[str, np.ndarray], strength: float | None = 0
) -> Sums:
    """Each request's right pairs and pairs, for agreement and for feedback GAUC.

    `strength` is the standard deviation of the noise on the scorers' inputs, or None for the estimated noise.
    """
    matrix, rows = np.stack(list(scores.values()), 1), feedback.rows
    # With noise added, a GAUC is a random draw anyway, and a sample of a long list's pairs serves as well.
    keys, shown_keys = (None, None) if strength == 0 else (requests.row_keys, requests.row_keys[rows])
    predicted = pairs.count(requests.offsets, matrix, requests.logits * feedback.directions, sample_by=keys)
    observed = pairs.count(feedback.offsets, matrix[rows], feedback.labels, feedback.weights, shown_keys)
    sums = metric_sums(names.gauc_at(strength), scores, *predicted)
    return sums | metric_sums(names.feedback_gauc_at(strength), scores, *observed)


def measure_predictions(requests: Requests, feedback: Feedback) -> Sums:
    """The right pairs of each task's own prediction, on that task's feedback."""
    predictions = formulas.filled_logits(requests)[feedback.rows] * feedback.directions
    right = pairs.count_by_task(feedback.offsets, predictions, feedback.labels, feedback.weights)
    return {(names.FEEDBACK_GAUC, names.PREDICTIONS): right}


def measure_expected(
    feedback: Feedback, scores: Mapping[str, np.ndarray], expected: np.ndarray, is_amount: np.ndarray
) -> Sums:
    """The expected right pairs and pairs, if each shown row's label is 1 with its chance q in `expected`.

        pairs = sum(q) sum(1 - q) - sum(q (1 - q))
        right pairs - wrong pairs = sum over rows of q (rows below - rows above)

    A request counts for the tasks that have a yes-or-no label on every one of its shown rows.
    """
    chances = np.where(is_amount | np.isnan(feedback.labels), np.nan, expected[feedback.rows])
    offsets, segment_ids = feedback.offsets, to_segment_ids(feedback.offsets)
    add, sizes = adder(np.arange(len(chances)), offsets[:-1], len(chances)), np.diff(offsets)
    positives = add @ chances
    total = np.nan_to_num(positives * (sizes[:, None] - positives) - add @ (chances * (1 - chances)))
    total = np.where(sizes[:, None] > 1, total, 0).astype(np.float32)
    leads = np.zeros((len(sizes), len(scores), chances.shape[1]), np.float32)
    for s, column in enumerate(scores.values()):
        above, tied = ranks.above_and_tied(offsets, column[feedback.rows])
        leads[:, s] = np.nan_to_num(add @ (chances * (sizes[segment_ids] - tied - 2 * above)[:, None]))
    right = (total[:, None] + leads * feedback.directions) / 2
    return metric_sums(names.EXPECTED_GAUC, scores, right, total, total)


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

    >>> logs = drem_tf.simulate(requests=300, tasks=1)
    >>> gauc, logits = FeedbackGauc(logs.requests), logs.requests.logits[:, 0]
    >>> bool(gauc(logits)[0] > 0.5 > gauc(-logits)[0])
    True
    """

    def __init__(self, requests: Requests, heads: FeedbackModel | None = None, partners: int = 16) -> None:
        feedback = Feedback.of(requests, heads)
        segment_ids = requests.segment_ids[feedback.rows]
        shuffled = ranks.shuffle(feedback.offsets, requests.row_keys[feedback.rows])
        found = [(np.zeros(0, int), np.zeros(0, int), feedback.labels[:0])]
        for _, first, second in pairs.blocks(feedback.offsets, partners):
            first, second = shuffled[first.ravel()], shuffled[second.ravel()]
            truth = pairs.order(feedback.labels, first, second)
            differ = truth.any(axis=1)
            found.append((first[differ], second[differ], truth[differ]))
        first, second, truth = map(np.concatenate, zip(*found, strict=True))
        self.first, self.second = feedback.rows[first], feedback.rows[second]

        # `_by_user` [U, P] adds up each user's pairs. A sampled pair counts for all that it stands for.
        _, users = np.unique(user_keys(requests), return_inverse=True)
        self._requests = np.bincount(users)[:, None]
        stands_for = pairs.stands_for(requests.shown_sizes[segment_ids[first]], partners)
        entries = (stands_for, users[segment_ids[first]], np.arange(len(first) + 1))
        self._by_user = sparse.csc_array(entries, shape=(len(self._requests), len(first)))
        number = self._by_user @ np.abs(truth)
        if feedback.weights is not None:
            truth *= feedback.weights[first] * feedback.weights[second]
        self._truth, self._total = truth, self._by_user @ np.abs(truth)
        self._weights = gauc_weights(np.bincount(users, impressions(requests))[:, None], self._total, number)
        self._task_weights = np.abs(requests.config.task_weights)
        self._tie = np.where(self._weights.any(axis=0), 0.5, np.nan)
        # A user's GAUC is 0.5 + lead / (2 total), so each unit of lead adds this much to the mean over users.
        shares = np.nan_to_num(ratio(self._weights, 2 * self._total * self._weights.sum(axis=0)))
        self.gains = (self._by_user.T @ shares.astype(np.float32)) * truth

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Each task's GAUC: [K] for `scores` [M], or [C, K] for [M, C]. NaN for a task with no pair."""
        scores, gauc = np.ascontiguousarray(scores), self._tie + np.zeros((*scores.shape[1:], 1))
        for start in range(0, len(self.first), _BLOCK):
            part = slice(start, start + _BLOCK)
            gauc += pairs.order(scores, self.first[part], self.second[part]).T @ self.gains[part]
        return gauc

    def user_values(self, scores: np.ndarray) -> UserValues:
        """Each user's GAUC for `scores` [M]. The difference of two of these has margins."""
        lead = self._by_user @ (self._truth * pairs.order(scores, self.first, self.second)[:, None])
        values = np.nan_to_num(0.5 + ratio(lead.astype(np.float64), 2 * self._total))
        return UserValues.of(values, self._weights, self._task_weights, self._requests)
