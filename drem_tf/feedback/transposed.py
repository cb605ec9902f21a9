"""The arithmetic on whole columns, as NumPy, the SavedModel and the ONNX export all run it.

Arrays here are [K, M], with a row for each task and a column for each item. `arithmetic` puts the tasks last,
but no runtime vectorises a loop over a few tasks. So the namespaces used here transpose its two operations
that name an axis: `matmul(a, w)` is `w.T @ a`, and `concatenate` joins rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from drem_tf.config import Kind
from drem_tf.data.scales import known_logits
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import arithmetic
from drem_tf.feedback.arithmetic import Coefficients

_TILE = 96  # A multiple of the widths on which BLAS's kernels work.


def _matmul(a: np.ndarray, w: np.ndarray) -> np.ndarray:
    """BLAS rounds a partial tile of columns differently. With whole ones only, equal items tie exactly."""
    items = a.shape[1]
    padded = np.zeros((len(a), items + -items % _TILE), a.dtype)
    padded[:, :items] = a
    return (w.T @ padded)[:, :items]


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("isnan", "where", "clip", "minimum", "maximum", "log", "exp")},
    floats=lambda flags: flags.astype(np.float32),
    matmul=_matmul,
    concatenate=lambda arrays, _: np.concatenate(arrays),
)


@dataclass(frozen=True, eq=False)
class TransposedHeads:
    """A model's numbers, laid out for [K, M] arrays. `xp` is a namespace with the functions of `NUMPY`."""

    kinds: Sequence[Kind]
    features: FeatureStatistics
    coefficients: Coefficients

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """[rows, K] for each feature, with row 0 for missing values. The first includes the intercept."""
        c, names = self.coefficients, [*self.features.vocabularies, *self.features.edges]
        parts = zip(names, np.split(c.table, self.features.starts[1:-1]), strict=False)
        return {name: part + c.intercept * (name == names[0]) for name, part in parts}

    def head_logits(self, xp: Any, values: Any, effects: Any) -> tuple[Any, Any]:
        """The heads' logits and the standardised predictions.

        Args:
            xp: The namespace.
            values: The raw predictions, NaN where missing.
            effects: The sum of each item's rows of `tables`, or None if the model has no features.
        """
        c, kinds, missing = self._columns, np.array(self.kinds)[:, None], xp.isnan(values)
        first, *others = dict.fromkeys(self.kinds)
        # Each conversion also meets the values of the other kinds, where its result is dropped.
        with np.errstate(all="ignore"):
            logits = known_logits(values, first, xp)
            for kind in others:
                logits = xp.where(kinds == kind, known_logits(values, kind, xp), logits)
        x = arithmetic.masked_standardised(xp, c, logits, missing)
        heads = arithmetic.prediction_effects(xp, c, x, xp.floats(missing))
        return heads + (c.intercept if effects is None else effects), x

    def item_terms(self, xp: Any, heads: Any, x: Any) -> Any:
        """Each task's term of the item mix."""
        return arithmetic.item_terms(xp, self._columns, heads, x)

    def request_terms(self, xp: Any, heads: Any, x: Any, mean: Callable[[Any], Any], shown: Any) -> Any:
        """Each task's term of the request mix. `mean` gives each item its request's mean."""
        return arithmetic.request_terms(xp, self._columns, heads, x, mean, shown)

    @cached_property
    def _columns(self) -> Coefficients:
        return Coefficients(*(v[:, None] if v.ndim == 1 else v for v in self.coefficients))
