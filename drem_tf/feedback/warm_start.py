"""What one day's fit hands to the next: the slopes and the categories' effects, with their precision."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Gaussian, Point

# The share of the precision that is kept from one fit to the next, so that old days fade.
_KEPT = 0.7


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Part of a posterior. It has no intercepts, positions or bins, which drift and are soon learned."""

    tasks: list[list[Any]]  # each task's name, kind, label and direction
    vocabularies: dict[str, list[str]]
    slopes: np.ndarray  # [S * K, K]
    slope_precision: np.ndarray  # [K, S * K, S * K]
    table: np.ndarray  # [T, K] the rows of the categorical features
    table_precision: np.ndarray  # [T, K] from the data alone

    @classmethod
    def of(cls, design: FeedbackDesign, prior: Gaussian, posterior: Gaussian) -> "WarmStart":
        vocabularies, slopes = design.features.vocabularies, design.slopes
        categories = slice(design.starts[len(vocabularies)])
        marginal = np.linalg.inv(np.linalg.inv(posterior.dense_precision)[:, slopes, slopes])
        from_data = np.maximum(posterior.table_precision[categories] - prior.table_precision[categories], 0)
        dense, table = posterior.mean
        return cls(_tasks(design), vocabularies, dense[slopes], marginal, table[categories], from_data)

    def applies_to(self, design: FeedbackDesign) -> bool:
        """Whether the tasks still mean what they did."""
        return self.tasks == _tasks(design)

    def added_to(self, prior: Gaussian, design: FeedbackDesign) -> Gaussian:
        """`prior`, moved to the earlier fit. Categories follow their values into the new vocabularies."""
        dense, table, dense_precision, table_precision = map(np.copy, [*prior.mean, *prior[1:]])
        dense[design.slopes] = self.slopes
        block = np.s_[:, design.slopes, design.slopes]
        dense_precision[block] = _KEPT * self.slope_precision + (1 - _KEPT) * dense_precision[block]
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
        shape = -1, len(stored["tasks"])  # An empty table has lost its width.
        return cls(
            [list(task) for task in stored["tasks"]],
            stored["vocabularies"],
            np.array(stored["slopes"]),
            np.array(stored["slope_precision"]),
            np.reshape(stored["table"], shape),
            np.reshape(stored["table_precision"], shape),
        )


def _tasks(design: FeedbackDesign) -> list[list[Any]]:
    return [[name, task.kind, task.label, task.direction] for name, task in design.config.tasks.items()]


def _keys(vocabularies: Mapping[str, list[str]]) -> list[tuple[str, str]]:
    """The feature and the value of each table row. "" stands for missing and unseen values."""
    return [(name, value) for name, values in vocabularies.items() for value in ["", *values]]
