"""How good a ranker is: `measure` test requests, then `summarise` them or let the `gate` judge.

Nothing here needs TensorFlow.
"""

from drem_tf.evaluation import formulas, gate, names
from drem_tf.evaluation.feedback_gauc import FeedbackGauc
from drem_tf.evaluation.formulas import Scorer
from drem_tf.evaluation.measurements import Measurements
from drem_tf.evaluation.measuring import measure, measure_all
from drem_tf.evaluation.record import Record
from drem_tf.evaluation.summary import results, summarise
from drem_tf.evaluation.user_values import UserValues

__all__ = [
    "FeedbackGauc",
    "Measurements",
    "Record",
    "Scorer",
    "UserValues",
    "formulas",
    "gate",
    "measure",
    "measure_all",
    "names",
    "results",
    "summarise",
]
