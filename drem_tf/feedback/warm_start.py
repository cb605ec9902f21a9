"""What one day's fit hands to the next: the slopes and the categories' effects, with their precision."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Gaussian, Point

# The share of the evidence that is kept from one fit to the next, so that old days fade.
_KEPT = 0.7


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Levels, positions and bins are left out. They are quickly learned again, and are what drifts."""

    tasks: list[list[Any]]  # each task's name, kind, label and direction
    vocabularies: dict[str, list[str]]
    slopes: np.ndarray  # [S * K, K]
    slope_precision: np.ndarray  # [K, S * K, S * K]
    table: np.ndarray  # [T, K] the rows of the categorical features
    table_precision: np.ndarray  # [T, K] from the data alone

    @classmethod
    def of(cls, design: FeedbackDesign, prior: Gaussian, posterior: Gaussian) -> "WarmStart":
        rows, on = slice(design.starts[len(design.features.vocabularies)]), design.slopes
        precision = np.linalg.inv(np.linalg.inv(posterior.dense_precision)[:, on, on])
        from_data = np.maximum(posterior.table_precision[rows] - prior.table_precision[rows], 0)
        dense, table = posterior.mean
        return cls(_tasks(design), design.features.vocabularies, dense[on], precision, table[rows], from_data)

    def fits(self, design: FeedbackDesign) -> bool:
        return self.tasks == _tasks(design)

    def added_to(self, prior: Gaussian, design: FeedbackDesign) -> Gaussian:
        """`prior`, moved to the earlier fit. Categories follow their values into the new vocabularies."""
        dense, table, dense_precision, table_precision = map(np.copy, [*prior.mean, *prior[1:]])
        on = design.slopes
        dense[on] = self.slopes
        dense_precision[:, on, on] = _KEPT * self.slope_precision + (1 - _KEPT) * dense_precision[:, on, on]
        earlier = {key: row for row, key in enumerate(_keys(self.vocabularies))}
        rows = np.array([earlier.get(key, -1) for key in _keys(design.features.vocabularies)], int)
        known = np.flatnonzero(rows >= 0)
        table[known] = self.table[rows[known]]
        table_precision[known] += _KEPT * self.table_precision[rows[known]]
        return Gaussian(Point(dense, table), dense_precision, table_precision)

    def to_dict(self) -> dict[str, Any]:
        return {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "WarmStart":
        tables = (
            np.reshape(stored[name], (-1, len(stored["tasks"]))) for name in ("table", "table_precision")
        )
        slopes = (np.array(stored[name]) for name in ("slopes", "slope_precision"))
        return cls([list(task) for task in stored["tasks"]], stored["vocabularies"], *slopes, *tables)


def _tasks(design: FeedbackDesign) -> list[list[Any]]:
    return [[name, task.kind, task.label, task.direction] for name, task in design.config.tasks.items()]


def _keys(vocabularies: Mapping[str, list[str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, values in vocabularies.items() for value in ["", *values]]
