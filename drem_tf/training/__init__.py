"""Training, shared by `drem fit` and the pipeline's Trainer."""

from drem_tf.training.networks import NetworkTrainer
from drem_tf.training.trainer import train, without_unused_columns
from drem_tf.training.workers import default_strategy, is_chief

__all__ = ["NetworkTrainer", "default_strategy", "is_chief", "train", "without_unused_columns"]
