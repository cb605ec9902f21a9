"""Refusals of ids that stand for more than one request, as where they start again each day or on each server.

Two things show such ids: a request with several users and, where no column names the user, the rows' times.
"""

import json

import numpy as np
import pyarrow.compute as pc

from drem_tf.data.columns import ScoringConfig
from drem_tf.data.requests import Requests, to_segment_ids
from drem_tf.errors import InputError

_FEW_REQUESTS = 5  # So few may well each last as long as the whole table.


def refuse_reused(requests: Requests) -> None:
    """Refuses requests of which some are several that share an id."""
    data = requests.config.data
    if data.user:
        if data.user not in data.request_columns and (row := _second_user(requests, data.user)) is not None:
            raise _error(requests, row, "has several users", data.user)
    # With a split column the times decide nothing, and a request may be as long as a user's whole history.
    elif data.time and not data.split:
        found = reused_by_time(requests.times(data.time), requests.offsets)
        if found is not None:
            error = _error(requests, int(requests.offsets[found]), "has lists at distant times", data.time)
            remove = "that column" if isinstance(requests.config, ScoringConfig) else "data.time"
            raise InputError(f"{error} If most requests really last that long, remove {remove}.")


def reused_by_time(times: np.ndarray, offsets: np.ndarray) -> int | None:
    """The longest-lasting request, if the rows' times show that the ids start again, and otherwise None.

    The rows of a real request may have times of their own. But where ids start again, most requests last for
    over a quarter of the table's whole period, and each of their times is shared by a list of several rows.
    """
    if len(offsets) <= _FEW_REQUESTS:
        return None
    first, last = (extreme.reduceat(times, offsets[:-1]) for extreme in (np.fmin, np.fmax))
    lasting = last - first > (np.fmax.reduce(last) - np.fmin.reduce(first)) / 4
    if lasting.mean() <= 0.5:
        return None
    segment_ids = to_segment_ids(offsets)
    ordered = times[np.lexsort((times, segment_ids))]
    lists = 1 + np.count_nonzero((np.diff(ordered) != 0) | (np.diff(segment_ids) != 0))
    return int(np.nanargmax(last - first)) if 2 * lists <= len(times) else None


def _second_user(requests: Requests, column: str) -> int | None:
    """The first row whose user differs from an earlier row's in its request. Empty cells do not count."""
    users = requests.text(column)
    rows = np.flatnonzero(pc.binary_length(users).to_numpy())
    users = users if len(rows) == len(users) else users.take(rows)
    changes = np.flatnonzero(pc.not_equal(users[1:], users[:-1]).to_numpy(zero_copy_only=False))
    before, after = (np.searchsorted(requests.offsets, rows[at], "right") for at in (changes, changes + 1))
    return next(map(int, rows[changes + 1][before == after]), None)


def _error(requests: Requests, row: int, evidence: str, column: str) -> InputError:
    data = requests.config.data
    example = json.dumps([column, *data.request_columns], ensure_ascii=False)
    remedy = (
        f"Set data.request to the columns that identify one together, such as {example} or a day and the id."
    )
    if isinstance(requests.config, ScoringConfig):
        remedy = "Give each request an id of its own, such as the day joined to the id."
    request = requests.text(data.request_id)[row].as_py()
    return InputError(
        f"Request {request!r} in column {data.request_id!r} {evidence} in column {column!r}, so its id "
        f"stands for more than one request. {remedy}"
    )
