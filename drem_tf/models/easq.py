"""EASQ (Li et al. 2026): EMER with a second pathway that learns from sparse questionnaire answers."""

from typing import Any

import keras
import tensorflow as tf

from drem_tf.models.backbone import BackboneSpec, Outputs
from drem_tf.models.emer import Emer, order_loss

_DPO_BETA = 0.1  # the usual value for direct preference optimisation
_EXPERT_WIDTH = 32


class Easq(Emer):
    """Takes Emer's options too."""

    def __init__(
        self,
        spec: BackboneSpec,
        lora_rank: int = 4,
        experts: int = 4,
        satisfaction_experts: int = 2,
        satisfaction_weight: float = 0.5,
        dpo_weight: float = 0.1,
        **emer: Any,
    ) -> None:
        super().__init__(spec, **emer)
        self.satisfaction_weight, self.dpo_weight = satisfaction_weight, dpo_weight
        self.projection = keras.layers.Dense(self.top.units, use_bias=False)
        self.lora_down = keras.layers.Dense(lora_rank, use_bias=False)
        self.lora_up = keras.layers.Dense(self.top.units, use_bias=False, kernel_initializer="zeros")
        self.mixture, self.satisfaction_mixture = Mixture(experts), Mixture(satisfaction_experts)
        self.satisfaction_head = keras.layers.Dense(1)

    def represent(self, features: tf.Tensor, mask: tf.Tensor) -> Outputs:
        encoded = super().represent(features, mask)["hidden"]
        main, lora = self.projection(encoded), self.lora_up(self.lora_down(encoded))
        # Each pathway reads the other's half and cannot change it.
        satisfaction = self.satisfaction_head(self.satisfaction_mixture(tf.stop_gradient(main) + lora))
        return {"hidden": self.mixture(main + tf.stop_gradient(lora)), "satisfaction": satisfaction[..., 0]}

    def auxiliary_loss(self, outputs: Outputs, labels: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """EMER's, plus the satisfaction's pair loss on the answers, plus DPO with that as its reference."""

        def log_positive(scores: tf.Tensor) -> tf.Tensor:
            return tf.math.log(tf.nn.softplus(scores) + 1e-6)

        reward = log_positive(outputs["scores"]) - tf.stop_gradient(log_positive(outputs["satisfaction"]))
        return (
            super().auxiliary_loss(outputs, labels, answers)
            + self.satisfaction_weight * order_loss(outputs["satisfaction"], answers)
            + self.dpo_weight * order_loss(_DPO_BETA * reward, answers)
        )


class Mixture(keras.layers.Layer):
    """A mixture of experts with ReLU gates, which start equal."""

    def __init__(self, experts: int) -> None:
        super().__init__()
        self.gate = keras.layers.Dense(
            experts, "relu", bias_initializer=keras.initializers.Constant(1 / experts)
        )
        self.experts = [keras.layers.Dense(_EXPERT_WIDTH, "softplus") for _ in range(experts)]

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        gates = tf.split(self.gate(inputs), len(self.experts), -1)
        return tf.add_n([gate * expert(inputs) for gate, expert in zip(gates, self.experts, strict=True)])
