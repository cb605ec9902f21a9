"""The one training loop, shared by `drem fit` and the pipeline's Trainer."""

from drem_tf.training.loop import train
from drem_tf.training.workers import default_strategy, is_chief

__all__ = ["default_strategy", "is_chief", "train"]
