import numpy as np
import pytest
from scipy import special, stats

from drem_tf.data.simulator import simulate
from drem_tf.noise.probit import equation_12
from tests.noise.logs import altered, measure

SIMULATION = simulate(3000, (2, 30), tasks=3, variances=[0.1, 0.3, 0.8], noise_slope=0.5)
REQUESTS = SIMULATION.requests


@pytest.mark.parametrize("replicas", [1, 3])
def test_replicas_need_no_feedback(replicas):
    simulation = simulate(
        3000, (2, 30), tasks=3, variances=0.3, replicas=replicas, correlation=0.4, noise_slope=0.5
    )
    tasks = {name: {"replicas": [name, *task.replicas]} for name, task in simulation.config.tasks.items()}
    tasks["plvtr"] = {}
    requests = altered(simulation.requests, tasks=tasks)
    model = measure(requests)
    assert [task.source for task in model.tasks.values()] == ["replicas", "replicas", "none"]
    assert model.variances == pytest.approx([0.3, 0.3, 0], rel=0.03)
    assert model.correlation == pytest.approx(np.array([[1, 0.4, 0], [0.4, 1, 0], [0, 0, 1]]), abs=0.03)
    for rows in np.array_split(np.argsort(requests.logits[:, 0]), 5):
        truth = simulation.item_variances[rows, 0].mean()
        assert model.item_variances(requests)[rows, 0].mean() == pytest.approx(truth, rel=0.2)


def test_given_variances_come_before_feedback():
    column = np.where(np.arange(len(SIMULATION.table)) % 10, SIMULATION.item_variances[:, 1], np.nan)
    tasks = {"pctr": {"label": "click", "variance": 0.25}, "pvtr": {"variance": "spread"}, "plvtr": {}}
    requests = altered(REQUESTS, {"spread": column}, tasks=tasks)
    model = measure(requests)
    found = model.item_variances(requests)
    assert [task.source for task in model.tasks.values()] == ["given", "column", "none"]
    assert model.variances == pytest.approx([0.25, 0.3, 0], rel=0.02)
    assert (found[:, 0] == 0.25).all()
    assert np.array_equal(found[1::10, 1], column[1::10])
    assert np.corrcoef(found[::10, 1], SIMULATION.item_variances[::10, 1])[0, 1] > 0.6
    assert "noise-free" in model.tasks["plvtr"].notes[0]


def test_an_empty_variance_column_leaves_it_to_the_feedback():
    requests = altered(REQUESTS, {"spread": np.nan}, tasks={"pctr": {"label": "click", "variance": "spread"}})
    assert measure(requests).tasks["pctr"].source == "pair_slope"


def test_buckets_hold_plain_means():
    task = measure(REQUESTS).tasks["pvtr"]
    places = np.searchsorted(task.edges, REQUESTS.logits[:, 1], side="right")
    for b, bucket in enumerate(task.buckets):
        rows = REQUESTS.shown & (places == b)
        prediction, labels = REQUESTS.numbers("pvtr")[rows].mean(), REQUESTS.labels[rows, 1]
        interval = stats.binomtest(int(labels.sum()), len(labels)).proportion_ci(0.9, "wilson")
        assert (bucket.feedback_rows, bucket.share) == (
            rows.sum(),
            pytest.approx(np.mean(places == b), abs=1e-3),
        )
        assert bucket.prediction == pytest.approx(prediction, rel=1e-3)
        assert (bucket.observed.low, bucket.observed.high) == pytest.approx(interval)
        assert bucket.bias.value == pytest.approx(
            special.logit(prediction) - special.logit(labels.mean()), abs=1e-3
        )


def test_bias_is_reported_and_is_not_noise():
    plain, shifted = measure(REQUESTS), measure(REQUESTS.with_logits(REQUESTS.logits + 1))
    assert shifted.variances == pytest.approx(plain.variances, abs=0.01)
    assert shifted.tasks["pctr"].bias.value - plain.tasks["pctr"].bias.value == pytest.approx(0.9, abs=0.1)


def test_equation_12_by_hand():
    assert equation_12(0.10, 0.12) == pytest.approx(0.4828, abs=1e-4)


def test_probit_applies_the_formula_by_bucket_and_counts_its_guards():
    model = measure(altered(REQUESTS, noise={"estimator": "probit"}))
    for task in model.tasks.values():
        assert task.source == "probit"
        assert "undefined in" in task.notes[0]
        assert all(round(b.feedback_rows * b.observed.value) >= 50 for b in task.buckets)
    low = [b for b in model.tasks["plvtr"].buckets if b.prediction < 0.45]
    expected = np.clip([equation_12(b.prediction, b.observed.value) for b in low], 0, 4)
    assert expected.any()
    assert [b.variance for b in low] == pytest.approx(expected)
