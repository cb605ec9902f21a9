"""Layers on raw pxtrs [B, N, K] that are padded with -1, masked or ragged. They always compute in float32."""

from drem_tf.layers.features import Logits, PaddingMask, Ranks
from drem_tf.layers.noise import FlipProbability, PerturbedTwin

__all__ = ["FlipProbability", "Logits", "PaddingMask", "PerturbedTwin", "Ranks"]
