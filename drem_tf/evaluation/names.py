"""The names of scorers and measures, as they stand in metrics.json, and their titles for readers."""

MODEL, INCUMBENT, BASELINE = "model", "incumbent", "baseline"
SUM_OF_LOGITS, PRODUCT, EXPECTED_VALUE = FORMULAS = "sum_of_logits", "product", "expected_value"
# Not a scorer: each task's own prediction, against that task's feedback.
PREDICTIONS = "predictions"

# GAUC on real feedback, with the inputs as logged and with the estimated noise added to them.
FEEDBACK_GAUC, PERTURBED_FEEDBACK_GAUC = "feedback_gauc", "feedback_gauc_estimated_noise"
# The feedback GAUC that the heads expect, which has no noise from the labels.
EXPECTED_GAUC = "expected_gauc"
# Agreement, which is GAUC against the order of the logged predictions, with the estimated noise added.
PERTURBED_GAUC = "gauc_estimated_noise"
NDCG, HIT_RATE, MRR = RANKING_METRICS = "ndcg", "hit_rate", "mrr"

# The slice of requests with a blank value, and of those whose rows disagree.
MISSING, MIXED = "(missing)", "(mixed)"

SCORER_TITLES = {
    MODEL: "model",
    INCUMBENT: "incumbent model",
    SUM_OF_LOGITS: "sum of logits",
    PRODUCT: "product formula",
    EXPECTED_VALUE: "expected value",
    BASELINE: "production score",
}


def gauc_at(strength: float | None) -> str:
    """The name of agreement under noise of this standard deviation or, for None, the estimated noise."""
    return PERTURBED_GAUC if strength is None else f"gauc_sd_{strength:g}"


def feedback_gauc_at(strength: float | None) -> str:
    """The name of feedback GAUC under noise of this standard deviation or, for None, the estimated noise."""
    if strength is None:
        return PERTURBED_FEEDBACK_GAUC
    return f"feedback_gauc_sd_{strength:g}" if strength else FEEDBACK_GAUC


MEASURE_TITLES = {
    FEEDBACK_GAUC: "GAUC on real feedback",
    PERTURBED_FEEDBACK_GAUC: "GAUC on real feedback, under the estimated noise",
    EXPECTED_GAUC: "GAUC that the heads expect",
    PERTURBED_GAUC: "Agreement under the estimated noise",
    gauc_at(0): "Agreement with no noise added",
}
