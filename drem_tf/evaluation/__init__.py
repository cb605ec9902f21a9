"""How good a ranker is: `measure` test requests, then `summarise` them or let the `gate` judge.

Nothing here needs TensorFlow.
"""

from drem_tf.evaluation import formulas, gate, names
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.evaluator import measure, measure_all
from drem_tf.evaluation.formulas import Scorer
from drem_tf.evaluation.gate.incumbent import IncumbentSummary
from drem_tf.evaluation.intervals import UserValues
from drem_tf.evaluation.measures.gauc import FeedbackGauc
from drem_tf.evaluation.metrics_json import results, summarise

__all__ = [
    "FeedbackGauc",
    "IncumbentSummary",
    "Measurements",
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
