"""What each task's raw values are, and so how they mark padding and become logits."""

import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf._arguments.tensors import check_length, check_shape, dense, refuse
from drem_tf.config import Kind
from drem_tf.ops.scales import present

PADDING = -1.0

Kinds = Kind | Sequence[Kind] | Mapping[str, Kind]


class TaskKinds:
    """The `kind` argument: one for all tasks, or one for each."""

    def __init__(self, kind: Kinds) -> None:
        known = typing.get_args(Kind)
        names = list(kind) if isinstance(kind, list | tuple) else [kind]
        if not names or any(name not in known for name in names):
            raise ValueError(
                f"`kind` must be one of {known}, or one of them per task. Received: kind={kind!r}"
            )
        self.kind: Any = kind if isinstance(kind, str) else tuple(kind)
        # A logit may be -1, so there only NaN or a mask marks padding.
        self.signed = np.array(names) == "logit"
        self.padding = np.where(self.signed, np.nan, PADDING).astype(np.float32)
        self._highest = np.where(np.array(names) == "probability", 1, np.inf).astype(np.float32)

    def read(self, name: str, raw: Any, mask: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, N, K] `raw`, with NaN where it is padded or missing, and the [B, N] mask of real items."""
        values = dense(raw)
        if values.shape.rank != 3 or not values.shape[-1]:
            raise ValueError(
                f"`{name}` must have shape [B, N, K], with K known. Received: {name}.shape={values.shape}"
            )
        check_length("kind", None if isinstance(self.kind, str) else self.kind, values.shape[-1])
        marked = (values == PADDING) & ~self.signed
        known = tf.math.is_finite(values) & ~marked
        if self.signed.any() and not self.signed.all():  # The other tasks' padding marks the logits' too.
            known &= ~tf.reduce_all(marked | self.signed, -1, keepdims=True)
        if mask is not None:
            mask = check_shape("mask", dense(mask, 0, tf.shape(values)[1]), values.shape[:2], "[B, N]")
            known &= mask[..., None] != 0
        return tf.where(known, values, math.nan), tf.reduce_any(known, -1)

    def check(self, values: tf.Tensor, message: str) -> tf.Tensor:
        """Refuses values that their kind cannot have, in the manner of `refuse`."""
        return refuse(((values < 0) & ~self.signed) | (values > self._highest), values, message)

    def to_logits(self, values: tf.Tensor) -> tf.Tensor:
        return self._each(ops.to_logits, values)

    def moved(self, raw: tf.Tensor, logits: tf.Tensor, new_logits: tf.Tensor) -> tf.Tensor:
        """`raw` with its `logits` moved to `new_logits`. Padding and what did not move stay exact."""
        changed = present(logits) & (new_logits != logits)
        return tf.where(changed, self._each(ops.from_logits, tf.where(changed, new_logits, 0.0)), raw)

    def padded(self, raw: Any) -> tf.Tensor:
        """`raw`, with ragged lists padded as `read` expects."""
        return dense(raw, self.padding)

    def _each(self, convert: Callable[[tf.Tensor, Kind], tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        if isinstance(self.kind, str):
            return convert(values, typing.cast(Kind, self.kind))
        return tf.stack(list(map(convert, tf.unstack(values, axis=-1), self.kind)), -1)
