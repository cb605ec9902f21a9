"""The inputs of a user's scorer: finds the pxtrs among them, and puts others in their place."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from drem_tf._arguments.kinds import PADDING, TaskKinds
from drem_tf.internals import with_keras_mask

Keys = str | int | Sequence[str | int]


class ScorerInputs(NamedTuple):
    inputs: Any  # as given, with ragged lists padded
    pxtrs: tf.Tensor  # [B, N, K] as the scorer sees them
    values: tf.Tensor  # the same with NaN where missing or padded
    mask: tf.Tensor  # [B, N]

    @classmethod
    def read(cls, inputs: Any, keys: Keys, kinds: TaskKinds) -> "ScorerInputs":
        pxtrs = kinds.padded(_find(inputs, keys))
        inputs = tf.nest.map_structure(_padded, inputs)
        values, mask = kinds.read("pxtrs", pxtrs, inputs.get("mask") if isinstance(inputs, Mapping) else None)
        # NaN in padding would reach the weights through the scorer's gradient.
        unusable = ~mask[..., None] & ~tf.math.is_finite(pxtrs) & ~kinds.signed
        return cls(inputs, tf.where(unusable, PADDING, pxtrs), values, mask)

    @property
    def variance(self) -> tf.Tensor | None:
        return self.inputs.get("variance") if isinstance(self.inputs, Mapping) else None

    def take(self, requests: tf.Tensor) -> "ScorerInputs":
        return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, requests), self)

    def for_scorer(self, scorer: keras.Layer, keys: Keys, pxtrs: tf.Tensor) -> Any:
        """The inputs that `scorer` takes, with these `pxtrs`."""
        if isinstance(self.inputs, Mapping) and "mask" in self.inputs:
            # The slots that it hides may hold anything, so the pxtrs alone do not tell the scorer of them.
            mark = functools.partial(with_keras_mask, mask=self.mask)
        else:
            mark = tf.identity
        declared = getattr(scorer, "input", None) if isinstance(scorer, keras.Model) else None
        alone = keras.backend.is_keras_tensor(declared) or (
            declared is None and isinstance(scorer, keras.Sequential)
        )
        if alone or not tf.nest.is_nested(self.inputs):
            return mark(pxtrs)
        inputs: Any = dict(self.inputs) if isinstance(self.inputs, Mapping) else list(self.inputs)
        if isinstance(keys, str | int):
            inputs[keys] = mark(pxtrs)
        else:
            for key, column in zip(keys, tf.unstack(pxtrs, axis=-1), strict=True):
                inputs[key] = mark(column[..., None] if inputs[key].shape.rank == 3 else column)
        if isinstance(declared, Mapping) and isinstance(inputs, Mapping):
            return {key: value for key, value in inputs.items() if key in declared}
        return inputs


def _find(inputs: Any, keys: Keys) -> Any:
    if not tf.nest.is_nested(inputs):
        return inputs
    known = list(inputs) if isinstance(inputs, Mapping) else list(range(len(inputs)))
    if any(key not in known for key in tf.nest.flatten(keys)):
        raise ValueError(f"`pxtrs` must name some of the inputs {known}. Received: pxtrs={keys!r}")
    if isinstance(keys, str | int):
        return inputs[keys]
    columns = [tf.cast(inputs[key], tf.float32) for key in keys]
    return tf.concat([x if x.shape.rank == 3 else tf.expand_dims(x, -1) for x in columns], -1)


def _padded(values: Any) -> Any:
    if isinstance(values, tf.RaggedTensor):
        return values.to_tensor()
    return None if values is None else tf.convert_to_tensor(values)
