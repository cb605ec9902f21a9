"""How a trained model reaches the serving folder, or is kept from it. `fit` and `run` both end here."""

from drem_tf.jobs.publishing import days, incumbents
from drem_tf.jobs.publishing.candidate import Candidate, Lineage, period
from drem_tf.jobs.publishing.publisher import RANKER, REPORT, amended, publish

__all__ = ["RANKER", "REPORT", "Candidate", "Lineage", "amended", "days", "incumbents", "period", "publish"]
