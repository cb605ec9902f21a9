"""From a Ranker to a SavedModel that TF Serving takes as it is, and back to scores."""

from drem_tf.serving.checks import check
from drem_tf.serving.saved_model import export
from drem_tf.serving.served_model import ServedModel
from drem_tf.serving.versions import find, latest, publish, read_config, read_extra

__all__ = ["ServedModel", "check", "export", "find", "latest", "publish", "read_config", "read_extra"]
