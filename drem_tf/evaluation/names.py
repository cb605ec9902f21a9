"""The names of scorers and measures, as they stand in metrics.json, and their titles for readers."""

MODEL, INCUMBENT, BASELINE = "model", "incumbent", "baseline"
SUM_OF_LOGITS, PRODUCT, EXPECTED_VALUE = FORMULAS = "sum_of_logits", "product", "expected_value"
# Not a scorer: each task's own prediction, against that task's feedback.
PREDICTIONS = "predictions"

# The gate's main measure and its guard.
SHAKEN_GAUC, FEEDBACK_GAUC = "gauc_estimated_noise", "feedback_gauc"
NDCG, HIT_RATE, MRR = "ndcg", "hit_rate", "mrr"

# The slice of requests with a blank value, and of those whose rows disagree.
MISSING, MIXED = "(missing)", "(mixed)"

SCORER_TITLES = {
    MODEL: "model",
    INCUMBENT: "last accepted model",
    SUM_OF_LOGITS: "sum of logits",
    PRODUCT: "product formula",
    EXPECTED_VALUE: "expected value",
    BASELINE: "production score",
}
MEASURE_TITLES = {SHAKEN_GAUC: "GAUC under the estimated noise", FEEDBACK_GAUC: "GAUC on real feedback"}


def gauc_at(strength: float) -> str:
    """The measure "GAUC against the predictions' order, with noise of this standard deviation added"."""
    return f"gauc_sd_{strength:g}"
