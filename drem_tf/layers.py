"""Keras layers on raw pxtrs.

A pxtr is an upstream model's prediction for one task, such as the chance of a click. The layers take them as
[B, N, K]: B requests of N item slots, for K tasks. Spare slots hold -1, or are marked by the call's `mask`
[B, N], or the lists are ragged. NaN is a missing prediction. The layers compute in float32 under any
precision policy, as a lower precision would tie pxtrs that differ.
"""

from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf._arguments.kinds import Kinds, TaskKinds
from drem_tf._arguments.variances import Variance, Variances
from drem_tf.ops.scales import present

__all__ = ["FlipProbability", "Logits", "PaddingMask", "PerturbedTwin", "Ranks"]


class _PxtrLayer(keras.layers.Layer):
    """Takes pxtrs of some `kind`, and tells the layers after it which slots are padding by a Keras mask."""

    def __init__(self, kind: Kinds = "probability", **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.kinds = TaskKinds(kind)

    def _logits(self, pxtrs: Any, mask: Any) -> tf.Tensor:
        return self.kinds.to_logits(self.kinds.read("pxtrs", pxtrs, mask)[0])

    def compute_output_spec(self, pxtrs: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(pxtrs.shape), "float32")

    def compute_output_shape(self, shape: tuple) -> tuple:
        if len(shape) != 3:
            raise ValueError(f"`pxtrs` must have shape [B, N, K]. Received: pxtrs.shape={shape}")
        return shape

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> Any:
        if isinstance(pxtrs, keras.KerasTensor):
            # A functional model can only replay what a layer did.
            return PaddingMask(self.kinds.kind)(pxtrs, mask=mask)
        return self.kinds.read("pxtrs", pxtrs, mask)[1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kind": self.kinds.kind}


@keras.saving.register_keras_serializable("drem_tf")
class PaddingMask(_PxtrLayer):
    """Tells the slots that hold an item from the padding.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task. A logit can be -1, so only NaN
            or a mask marks padding among logits.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], a boolean [B, N] that is true on the items.

    >>> PaddingMask()(np.float32([[[0.8], [0.3], [-1]]])).numpy().tolist()
    [[True, True, False]]
    """

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        return self.kinds.read("pxtrs", pxtrs, mask)[1]

    def compute_output_spec(self, pxtrs: Any, mask: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(pxtrs.shape), "bool")

    def compute_output_shape(self, shape: tuple) -> tuple:
        return super().compute_output_shape(shape)[:2]

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> None:
        return None


@keras.saving.register_keras_serializable("drem_tf")
class Logits(_PxtrLayer):
    """Puts pxtrs on the scale where noise adds to them: log(p / (1 - p)), or the log of an amount.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], their logits [B, N, K], with 0 where a pxtr is missing or padded. A
        Keras mask marks the padding.

    >>> Logits()(np.float32([[[0.8], [0.5], [-1]]]))[0, :, 0].numpy().round(3)
    array([1.386, 0.   , 0.   ], dtype=float32)
    """

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        logits = self._logits(pxtrs, mask)
        return tf.where(present(logits), logits, 0.0)


@keras.saving.register_keras_serializable("drem_tf")
class Ranks(_PxtrLayer):
    """Gives each item's rank within its request, for each task, divided by the number n of ranked items.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], ranks [B, N, K] from 1 / n for the highest pxtr to 1 for the lowest.
        Ties share their mean rank, and a missing or padded pxtr gets 0. A Keras mask marks the padding.

    >>> Ranks()(np.float32([[[0.3], [0.8], [-1]]]))[0, :, 0].numpy().tolist()
    [1.0, 0.5, 0.0]
    """

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        return ops.ranks(self._logits(pxtrs, mask))


class _NoiseLayer(_PxtrLayer):
    def __init__(self, variance: Variance = None, kind: Kinds | None = None, **kwargs: Any) -> None:
        variances = Variances(variance, kind)
        super().__init__(variances.kinds.kind, **kwargs)
        self.variances = variances

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.variances.get_config()


@keras.saving.register_keras_serializable("drem_tf")
class FlipProbability(_NoiseLayer):
    """Gives the chance that noise reversed each pair of items: Eq. 10 of the DrEM paper.

    With logits z and noise variances v, it is Phi(-|z_i - z_j| / sqrt(v_i + v_j)), where Phi is the
    distribution function of TensorFlow Probability's standard Normal.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`.
            Variances per item, [B, N, K], go to the call's `variance` instead.
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], probabilities [B, N, N, K]: 0.5 for a tie, and 0 where either pxtr
        is missing or padded.

    >>> FlipProbability(0.5)(np.float32([[[0.8], [0.5]]]))[0, :, :, 0].numpy().round(3)
    array([[0.5  , 0.083],
           [0.083, 0.5  ]], dtype=float32)
    """

    def call(self, pxtrs: Any, variance: Any = None, mask: Any = None) -> tf.Tensor:
        logits = self._logits(pxtrs, mask)
        flips = ops.flip_probability(logits, self.variances.of(logits, variance))
        return tf.where(present(logits[:, :, None] - logits[:, None]), flips, 0.0)

    def compute_output_shape(self, shape: tuple) -> tuple:
        requests, slots, tasks = super().compute_output_shape(shape)
        return requests, slots, slots, tasks

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> None:
        return None


@keras.saving.register_keras_serializable("drem_tf")
class PerturbedTwin(_NoiseLayer):
    """Adds fresh Gaussian noise to the logits of the pxtrs in training: Eq. 4 of the DrEM paper.

    The result, the twin, is what the upstream model might as well have predicted.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`,
            which may also correlate the tasks. Variances per item go to the call's `variance` instead.
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        seed: The seed of the noise.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K] with `training=True`, the twin's pxtrs [B, N, K], and otherwise the
        pxtrs themselves. Padding stays as it is.

    >>> pxtrs = np.float32([[[0.8], [0.5], [-1]]])
    >>> twin = PerturbedTwin(0.1, seed=0)(pxtrs, training=True)
    >>> (twin == pxtrs)[0, :, 0].numpy().tolist()
    [False, False, True]
    """

    def __init__(
        self, variance: Variance = None, kind: Kinds | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(variance, kind, **kwargs)
        self.seed = seed
        self.seeds = keras.random.SeedGenerator(seed)

    def call(self, pxtrs: Any, variance: Any = None, mask: Any = None, training: bool = False) -> tf.Tensor:
        pxtrs = self.kinds.padded(pxtrs)
        if not training:
            return tf.identity(pxtrs)
        logits = self._logits(pxtrs, mask)
        seed = tf.cast(self.seeds.next(), tf.int32)
        twin = ops.perturb(logits, self.variances.of(logits, variance), seed, self.variances.correlation())
        return self.kinds.moved(pxtrs, logits, twin)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"seed": self.seed}
