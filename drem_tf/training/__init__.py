"""Training, shared by `drem fit` and the pipeline's Trainer."""

from drem_tf.training.networks import NetworkTrainer
from drem_tf.training.trainer import for_reading, train
from drem_tf.training.workers import default_strategy, is_chief

__all__ = ["NetworkTrainer", "default_strategy", "for_reading", "is_chief", "train"]
