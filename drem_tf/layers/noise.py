"""Upstream noise. `variance` is a number, one per task or a NoiseModel; per item, pass it to the call."""

from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.scales import Kinds
from drem_tf.inputs.upstream import Upstream, Variance
from drem_tf.layers.features import PxtrLayer
from drem_tf.ops.scales import present


class _NoiseLayer(PxtrLayer):
    def __init__(self, variance: Variance = None, kind: Kinds | None = None, **kwargs: Any) -> None:
        upstream = Upstream(variance, kind)
        super().__init__(upstream.scales.kind, **kwargs)
        self.upstream = upstream

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.upstream.get_config()


@keras.saving.register_keras_serializable("drem_tf")
class FlipProbability(_NoiseLayer):
    """[B, N, N, K] the chance that noise reversed each pair (Eq. 10): 0.5 for a tie, and 0 with no pair."""

    def call(self, pxtrs: Any, variance: Any = None, mask: Any = None) -> tf.Tensor:
        logits = self.logits(pxtrs, mask)
        flips = ops.flip_probability(logits, self.upstream.variance(logits, variance))
        return tf.where(present(logits[:, :, None] - logits[:, None]), flips, 0.0)

    def compute_output_shape(self, shape: tuple) -> tuple:
        requests, slots, tasks = super().compute_output_shape(shape)
        return requests, slots, slots, tasks

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> None:
        return None


@keras.saving.register_keras_serializable("drem_tf")
class PerturbedTwin(_NoiseLayer):
    """[B, N, K] in training, the pxtrs with fresh noise on their logits (Eq. 4); otherwise, the pxtrs."""

    def __init__(
        self, variance: Variance = None, kind: Kinds | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(variance, kind, **kwargs)
        self.seed = seed
        self.seeds = keras.random.SeedGenerator(seed)

    def call(self, pxtrs: Any, variance: Any = None, mask: Any = None, training: bool = False) -> tf.Tensor:
        pxtrs = self.scales.padded(pxtrs)
        if not training:
            return tf.identity(pxtrs)
        logits = self.logits(pxtrs, mask)
        seed = tf.cast(self.seeds.next(), tf.int32)
        twin = ops.perturb(
            logits, self.upstream.variance(logits, variance), seed, self.upstream.correlation()
        )
        return self.scales.moved(pxtrs, logits, twin)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"seed": self.seed}
