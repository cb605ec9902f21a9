"""The gate, which decides whether a model may be served. docs/evaluation.md gives its rules in words."""

from drem_tf.evaluation.gate.incumbent import IncumbentSummary
from drem_tf.evaluation.gate.verdict import Verdict, judge

__all__ = ["IncumbentSummary", "Verdict", "judge"]
