"""Pxtrs as a network's input. They hold no assertions, so they can be served."""

from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.scales import Kinds, Scales
from drem_tf.ops.scales import present


class PxtrLayer(keras.layers.Layer):
    """Takes pxtrs of some `kind`, and tells the layers after it which slots are padding by a Keras mask."""

    def __init__(self, kind: Kinds = "probability", **kwargs: Any) -> None:
        # A lower precision would tie pxtrs that differ.
        super().__init__(**kwargs | {"dtype": "float32"})
        self.scales = Scales(kind)

    def logits(self, pxtrs: Any, mask: Any) -> tf.Tensor:
        return self.scales.to_logits(self.scales.read("pxtrs", pxtrs, mask)[0])

    def compute_output_spec(self, pxtrs: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(pxtrs.shape), "float32")

    def compute_output_shape(self, shape: tuple) -> tuple:
        if len(shape) != 3:
            raise ValueError(f"`pxtrs` must have shape [B, N, K]. Received: pxtrs.shape={shape}")
        return shape

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> Any:
        if isinstance(pxtrs, keras.KerasTensor):
            # A functional model can only replay what a layer did.
            return PaddingMask(self.scales.kind)(pxtrs, mask=mask)
        return self.scales.read("pxtrs", pxtrs, mask)[1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kind": self.scales.kind}


@keras.saving.register_keras_serializable("drem_tf")
class PaddingMask(PxtrLayer):
    """[B, N] true on the slots that hold an item."""

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        return self.scales.read("pxtrs", pxtrs, mask)[1]

    def compute_output_spec(self, pxtrs: Any, mask: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(pxtrs.shape[:2], "bool")

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> None:
        return None


@keras.saving.register_keras_serializable("drem_tf")
class Logits(PxtrLayer):
    """[B, N, K] the pxtrs' logits (the logs of amounts), and 0 where missing or padded."""

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        logits = self.logits(pxtrs, mask)
        return tf.where(present(logits), logits, 0.0)


@keras.saving.register_keras_serializable("drem_tf")
class Ranks(PxtrLayer):
    """[B, N, K] rank / n within the request, ties averaged: 1 / n is the highest, and 0 missing or padded."""

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        return ops.ranks(self.logits(pxtrs, mask))
