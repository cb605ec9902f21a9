"""The pairs of items within requests, and how many of them a score puts in the right order."""

from collections.abc import Iterator

import numpy as np

from drem_tf.data.requests import to_segment_ids
from drem_tf.evaluation import ranks

# Pairs in one block, few enough for its arrays to stay in the processor's cache.
_BLOCK = 2**13
# In a sample of a long request's pairs, each row meets this many others. Up to 65 rows, that is every pair.
_PARTNERS = 32
# Past this many rows, counting a request's pairs by sorting is faster than listing them.
_MAX_ROWS_TO_LIST = 800
# The same for yes-or-no feedback, where one sort serves all the requests. It is the mean over rows.
_MAX_BINARY_ROWS_TO_LIST = 40


def blocks(
    offsets: np.ndarray, partners: int | None = None, max_rows: float = np.inf
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Every pair of rows that share a request, once, in blocks of bounded size.

    Args:
        offsets: [R + 1] where each request's rows start.
        partners: If given, each row is paired with at most this many that follow it, round the end.
        max_rows: Requests with more rows than this are left out.

    Yields:
        The indices [B] of some requests, and the [B, P] first and second rows of P pairs of each.
    """
    for n, requests in ranks.by_size(offsets):
        # Pair p joins row p % n to the row 1 + p // n after it, so the nearest partners come first.
        count = min(n * (n - 1) // 2, n * (partners or n)) if n <= max_rows else 0
        for begin in range(0, count, _BLOCK):
            distance, first = np.divmod(np.arange(begin, min(begin + _BLOCK, count)), n)
            second = (first + distance + 1) % n
            step = _BLOCK // len(first)
            for at in range(0, len(requests), step):
                part = requests[at : at + step]
                yield part, offsets[part, None] + first, offsets[part, None] + second


def order(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """1 where a pair's first row has the higher value, -1 where the second has, and 0 for a tie or a NaN."""
    a, b = values.take(first, axis=0), values.take(second, axis=0)
    return ((a > b).view(np.int8) - (a < b).view(np.int8)).astype(np.float32)


def stands_for(sizes: np.ndarray, partners: int) -> np.ndarray:
    """How many pairs each sampled one stands for, in requests of these sizes."""
    return np.maximum((sizes - 1) / (2 * partners), 1).astype(np.float32)


def count(
    offsets: np.ndarray,
    scores: np.ndarray,
    reference: np.ndarray,
    weights: np.ndarray | None = None,
    sample_by: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts, in each of R requests, the pairs that S scores order as each of K references does.

    Args:
        offsets: [R + 1] where each request's rows start.
        scores: [M, S], none of them NaN. A tie is half right.
        reference: [M, K]. Rows that tie in it, or have NaN, form no pair.
        weights: [M, K]. A pair counts as the product of its rows' weights.
        sample_by: [M] the rows' keys. If given, the counts of a long request are estimated from a sample.

    Returns:
        The weight of the right pairs [R, S, K], the weight of all the pairs [R, K], and their number [R, K].

    >>> right, total, _ = count(np.array([0, 3]), np.array([[3], [1], [2]]), np.array([[9], [8], [7]]))
    >>> right.item(), total.item()
    (2.0, 3.0)
    """
    # The lead is the right pairs less the wrong ones, so right = (total + lead) / 2.
    shape = (len(offsets) - 1, reference.shape[1])
    lead = np.zeros((shape[0], scores.shape[1], shape[1]), np.float32)
    total, number = np.zeros((2, *shape), np.float32)
    scores, reference = np.ascontiguousarray(scores), np.ascontiguousarray(reference)
    scale, partners = np.ones((shape[0], 1), np.float32), None
    if sample_by is not None and np.diff(offsets).max(initial=0) > 2 * _PARTNERS + 1:
        scale, partners = stands_for(np.diff(offsets), _PARTNERS)[:, None], _PARTNERS
        rows = ranks.shuffle(offsets, sample_by)
        scores, reference, weights = scores[rows], reference[rows], None if weights is None else weights[rows]
    elif _is_long_and_binary(offsets, reference):
        return _count_binary(offsets, scores, reference, weights)
    max_rows = _MAX_ROWS_TO_LIST if weights is None and partners is None else np.inf
    for r in np.flatnonzero(np.diff(offsets) > max_rows):
        lead[r], number[r] = _count_by_sorting(*(x[offsets[r] : offsets[r + 1]] for x in (scores, reference)))
    for requests, first, second in blocks(offsets, partners, max_rows):
        truth, ones = order(reference, first, second), np.ones(first.shape[1], np.float32)
        number[requests] += ones @ np.abs(truth)
        if weights is not None:
            truth *= weights.take(first, axis=0) * weights.take(second, axis=0)
            total[requests] += ones @ np.abs(truth)
        lead[requests] += order(scores, first, second).transpose(0, 2, 1) @ truth
    lead, total, number = lead * scale[:, None], total * scale, number * scale
    total = number if weights is None else total
    return (total[:, None] + lead) / 2, total, number


def count_by_task(
    offsets: np.ndarray, scores: np.ndarray, reference: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """[R, K] the right pairs as in `count`, where each column of `scores` [M, K] meets its own reference."""
    right = np.zeros((len(offsets) - 1, reference.shape[1]), np.float32)
    if _is_long_and_binary(offsets, reference):
        for k in range(reference.shape[1]):
            own = None if weights is None else weights[:, [k]]
            right[:, k] = _count_binary(offsets, scores[:, [k]], reference[:, [k]], own)[0][:, 0, 0]
        return right
    max_rows = _MAX_ROWS_TO_LIST if weights is None else np.inf
    for r in np.flatnonzero(np.diff(offsets) > max_rows):
        for k in range(reference.shape[1]):
            part = slice(offsets[r], offsets[r + 1]), [k]
            lead, number = _count_by_sorting(scores[part], reference[part])
            right[r, k] = (number + lead).item() / 2
    for requests, first, second in blocks(offsets, max_rows=max_rows):
        truth = order(reference, first, second)
        if weights is not None:
            truth *= weights.take(first, axis=0) * weights.take(second, axis=0)
        ones = np.ones(first.shape[1], np.float32)
        right[requests] += ones @ (np.abs(truth) + truth * order(scores, first, second)) / 2
    return right


def sample(offsets: np.ndarray, row_keys: np.ndarray, partners: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """The [P] first and second rows of `partners` pairs for each row: every pair, up to 5 rows a request."""
    found = [(first.ravel(), second.ravel()) for _, first, second in blocks(offsets, partners)]
    first, second = np.concatenate([np.zeros((2, 0), int), *found], axis=1)
    shuffled = ranks.shuffle(offsets, row_keys)
    return shuffled[first], shuffled[second]


def _is_long_and_binary(offsets: np.ndarray, reference: np.ndarray) -> bool:
    """Whether the requests are long, and each column of `reference` has at most two values besides NaN."""
    if np.square(np.diff(offsets)).sum() <= _MAX_BINARY_ROWS_TO_LIST * len(reference):
        return False
    return not any(((x > np.fmin.reduce(x)) & (x < np.fmax.reduce(x))).any() for x in reference.T)


def _count_binary(
    offsets: np.ndarray, scores: np.ndarray, reference: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`count` for references with two values, in O(n log n).

    A positive row is right against each negative one that scores lower, and half right against a tied one.
    """
    segment_ids, requests = to_segment_ids(offsets), len(offsets) - 1

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(segment_ids, values, requests)

    right = np.zeros((requests, scores.shape[1], reference.shape[1]), np.float32)
    total, number = np.zeros((2, requests, reference.shape[1]), np.float32)
    sides = []
    for k, truth in enumerate(reference.T):
        low = np.fmin.reduce(truth)
        positive, negative = truth > low, truth == low
        number[:, k] = total[:, k] = sums(positive) * sums(negative)
        if weights is not None:
            positive, negative = (np.where(side, weights[:, k], 0) for side in (positive, negative))
            total[:, k] = sums(positive) * sums(negative)
        sides.append((positive, negative))
    for s, column in enumerate(scores.T):
        rows, first_tied, tied = ranks.sorted_runs(offsets, column)
        for k, (positive, negative) in enumerate(sides):
            before = np.append(0, np.cumsum(negative[rows], dtype=np.float64))
            beaten = (before[first_tied] + before[first_tied + tied]) / 2 - before[offsets[segment_ids]]
            right[:, s, k] = sums(positive[rows] * beaten)
    return right, total, number


def _count_by_sorting(scores: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One request's right pairs less its wrong ones [S, K], and its number of pairs [K], in O(n log n).

    Kendall's tau-b is that difference over sqrt(pairs untied in the score * pairs untied in the reference).
    """
    from scipy import stats  # It is slow to import, and few logs have requests this long.

    def untied(values: np.ndarray) -> float:
        return (len(values) ** 2 - np.square(np.unique(values, return_counts=True)[1]).sum()) / 2

    lead, number = np.zeros((scores.shape[1], reference.shape[1])), np.zeros(reference.shape[1])
    for k, truth in enumerate(reference.T):
        known = ~np.isnan(truth)
        number[k] = untied(truth[known])
        for s, column in enumerate(scores[known].T):
            if scale := np.sqrt(number[k] * untied(column)):
                lead[s, k] = np.round(scale * stats.kendalltau(column, truth[known]).statistic)
    return lead, number
