from drem_tf.evaluation.prediction_checks import stopped_working

__all__ = ["stopped_working"]
