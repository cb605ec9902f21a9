"""How good a ranker is, and whether it may be served. Nothing here needs TensorFlow.

    evaluator.py      `measure` scores some test requests, and calls each of the measures
    measures/         GAUC, NDCG, the forecast, calibration, drift and so on, a file each
    accumulator.py    `Measurements`, their sums, which merge across chunks of requests
    intervals.py      a measure's mean over users, with its confidence interval
    gate/             accepts or refuses a model
    metrics_json.py   writes all of that as plain values

`formulas`, `sql_formula` and `scorers` give the rivals' scores. `pairs`, `ranks` and `grouped_sums` are the
array routines that the measures share.
"""

from drem_tf.evaluation import formulas, gate, names
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.evaluator import measure, measure_all
from drem_tf.evaluation.formulas import Scorer
from drem_tf.evaluation.intervals import UserValues
from drem_tf.evaluation.measures.gauc import FeedbackGauc
from drem_tf.evaluation.metrics_json import results, summarise

__all__ = [
    "FeedbackGauc",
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
