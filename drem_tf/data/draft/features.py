"""Which other columns are safe to give the model, and by which of them to slice the report.

An outcome used as a feature gives a model that looks excellent and fails in production, and a person's
identifier would ship inside the model. So a number is offered only if its name is that of something known
beforehand, and a doubtful column is left out.
"""

from collections.abc import Mapping

import numpy as np

from drem_tf.data.draft import names
from drem_tf.data.draft.sample import SampledColumn
from drem_tf.data.draft.tasks import DraftedTask, auc, follows_feedback
from drem_tf.io import cells

_FEW = 12  # The most values of a slice, and the fewest rows or values from which anything is concluded.
_MIN_USERS = 5  # So many users must share a value that describes the user, for it to single nobody out.
_ADDRESS = "|".join(
    [
        r"[^\s@]+@[^\s@]+\.\w+",  # email
        r"(^|\D)\d{1,3}(\.\d{1,3}){3}(\D|$)",  # IPv4
        r"(?i:^[0-9a-f]{1,4}(:[0-9a-f]{0,4}){3,7}$|^[0-9a-f]{2}(-[0-9a-f]{2}){5}$)",  # IPv6, MAC
        r"^\+\d[\d ().-]{7,}$|^\(?\d{3}\)?[-. ]\d{3}[-. ]\d{4}$|^\d{3}-\d\d-\d{4}$",  # phone, social security
        r"(?i:^\d+ .* (st|street|ave|avenue|rd|road|lane|blvd|drive)\b)",
    ]
)
_TOKEN = r"[0-9a-fA-F]{12,}|[0-9a-f]{8}-[0-9a-f]{4}-|[A-Za-z0-9+/]{20,}"


def feature_kind(
    column: SampledColumn,
    tasks: list[DraftedTask],
    feedback: list[SampledColumn],
    shown: np.ndarray,
    roles: Mapping[str, SampledColumn],
) -> str:
    """Either "categorical" or "numeric", or the reason why the column is left out.

    Args:
        column: One that has no role and is no task or label.
        tasks: The drafted tasks.
        feedback: The columns of feedback, whether or not a task predicts them.
        shown: Which rows have feedback.
        roles: The columns of the config's `[data]`.
    """
    if names.has(column.name, names.PERSONAL):
        return "may identify a person"
    if names.has(column.name, names.OUTCOME):
        return "named like an outcome"
    if column.distinct == 1 and not column.fractional:
        return "constant, or not a single value"
    categorical = not column.numeric or (names.has(column.name, names.CATEGORY) and not column.fractional)
    if categorical and _is_personal(column, roles):
        return "may identify a person"
    follows = any(follows_feedback(column, label, shown) for label in feedback if label is not column)
    if follows or _leaks_feedback(column, categorical, tasks, shown):
        return "behaves like an outcome"
    if categorical:
        return "categorical" if column.distinct <= max(_FEW, len(column.codes) / 5) else "hardly repeats"
    return "numeric" if names.has(column.name, names.QUANTITY) else "meaning unknown"


def is_slice(column: SampledColumn, request: SampledColumn) -> bool:
    """Whether it has a few values, and one of them a request."""
    return column.distinct <= _FEW and _share_per_request(column, request) == 1


def _share_per_request(column: SampledColumn, request: SampledColumn) -> float:
    """The share of rows that have the same value as the last row of their request."""
    last = np.zeros(request.distinct, int)
    last[request.codes] = column.codes
    return float(np.mean(last[request.codes] == column.codes))


def _is_personal(column: SampledColumn, roles: Mapping[str, SampledColumn]) -> bool:
    """Whether its values look like addresses, or belong to one user or a few, whatever it is called."""
    given = ~cells.is_missing(column.categories)
    if cells.matches(column.categories, _ADDRESS).sum() > 0.05 * given.sum():
        return True
    of_the_user = (
        column.is_constant_in(roles["request"]) or _share_per_request(column, roles["request"]) > 0.99
    )
    if of_the_user and cells.matches(column.categories, _TOKEN).sum() > 0.5 * given.sum():
        return True
    if (
        "user" not in roles
        and of_the_user
        and given.sum() > _FEW
        and not names.has(column.name, names.CATEGORY)
    ):
        return True  # One person makes many requests, so nothing shows that these values are shared.
    people = roles.get("user", roles["request"])
    pairs = np.unique(column.codes * people.distinct + people.codes)
    users = np.bincount(pairs // people.distinct, minlength=column.distinct)
    few = given & (users < (_MIN_USERS if of_the_user else 2))
    return bool(few[column.codes].sum() > 0.5 * given[column.codes].sum())


def _leaks_feedback(
    column: SampledColumn, categorical: bool, tasks: list[DraftedTask], shown: np.ndarray
) -> bool:
    """Whether it is filled in only for shown rows, or tells a label better than the upstream model does."""
    if np.count_nonzero(~shown) > _FEW and np.ptp(column.codes[~shown]) == 0:
        return True
    for task in tasks:
        if task.label is None or np.isnan(task.auc):
            continue
        rows = shown & ~np.isnan(task.label.numbers)
        labels, codes = task.label.numbers[rows], column.codes[rows]
        if not categorical:
            area, z_score = auc(np.nan_to_num(column.numbers[rows], nan=-np.inf), labels)
        else:
            # Each value's rate comes from the even rows, and is tried on the odd ones.
            counts, positives = (np.bincount(codes[::2], w, column.distinct) for w in (None, labels[::2]))
            area, z_score = auc(((positives + labels.mean()) / (counts + 1))[codes[1::2]], labels[1::2])
        if max(area, 1 - area) > max(0.7, task.auc + 0.05) and abs(z_score) > 4:
            return True
    return False
