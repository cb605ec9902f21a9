"""Training, shared by `drem fit` and the pipeline's Trainer."""

from drem_tf.training.networks import NetworkTrainer
from drem_tf.training.trainer import Trainer, train
from drem_tf.training.workers import default_strategy, is_chief

__all__ = ["NetworkTrainer", "Trainer", "default_strategy", "is_chief", "train"]
