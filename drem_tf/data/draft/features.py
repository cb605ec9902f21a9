"""Which other columns are safe to give the model, and by which of them to slice the report.

An outcome used as a feature gives a model that looks excellent and fails in production. So a number is
offered only if its name is that of something known beforehand, and any column is held back on a doubt.
"""

import numpy as np

from drem_tf.data.draft import names
from drem_tf.data.draft.sample import Column
from drem_tf.data.draft.tasks import Task, auc

_FEW = 12


def feature_kind(column: Column, tasks: list[Task], shown: np.ndarray) -> str:
    """Either "categorical" or "numeric", or the reason why the column is left out."""
    if names.has(column.name, names.OUTCOME):
        return "named like an outcome"
    if column.distinct == 1 and not column.fractional:
        return "constant, or not a single value"
    categorical = not column.numeric or (names.has(column.name, names.CATEGORY) and not column.fractional)
    if _gives_feedback_away(column, categorical, tasks, shown):
        return "behaves like an outcome"
    if categorical:
        return "categorical" if column.distinct <= max(_FEW, len(column.codes) / 5) else "hardly repeats"
    return "numeric" if names.has(column.name, names.QUANTITY) else "meaning unknown"


def is_slice(column: Column, request: Column) -> bool:
    """Whether it has a few values, and one of them a request."""
    per_request = np.zeros(request.distinct, int)
    per_request[request.codes] = column.codes
    return column.distinct <= _FEW and bool((per_request[request.codes] == column.codes).all())


def _gives_feedback_away(column: Column, categorical: bool, tasks: list[Task], shown: np.ndarray) -> bool:
    """Whether it is filled in only for shown rows, or tells a label better than the upstream model does."""
    if np.count_nonzero(~shown) > _FEW and np.ptp(column.codes[~shown]) == 0:
        return True
    for task in tasks:
        if task.label is None or np.isnan(task.auc):
            continue
        rows = shown & ~np.isnan(task.label.numbers)
        labels, codes = task.label.numbers[rows], column.codes[rows]
        if not categorical:
            area, errors = auc(np.nan_to_num(column.numbers[rows], nan=-np.inf), labels)
        else:
            # Each value's rate comes from the even rows, and is tried on the odd ones.
            counts, positives = (np.bincount(codes[::2], w, column.distinct) for w in (None, labels[::2]))
            area, errors = auc(((positives + labels.mean()) / (counts + 1))[codes[1::2]], labels[1::2])
        if max(area, 1 - area) > max(0.7, task.auc + 0.05) and abs(errors) > 4:
            return True
    return False
