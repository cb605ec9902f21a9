import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drem_tf.data.simulator import simulate
from drem_tf.noise import NoiseModel
from tests.noise.logs import altered, measure

pytestmark = pytest.mark.filterwarnings("error")

REQUESTS = simulate(4000, 8, tasks=2, variances=0.2, kinds="logit", exposure="random").requests
LOGITS = REQUESTS.logits[:, 0]


def first_task(**columns):
    """The first task with its columns replaced. The other task must come to no harm."""
    model = measure(altered(REQUESTS, columns))
    assert model.tasks["pvtr"].variance == pytest.approx(0.2, abs=0.06)
    return model.tasks["pctr"], " ".join(model.tasks["pctr"].notes)


@pytest.mark.parametrize("positives", [0, 5])
def test_a_handful_of_positives(positives):
    clicks = np.zeros(len(LOGITS))
    clicks[np.flatnonzero(REQUESTS.shown)[: 100 * positives : 100]] = 1
    task, notes = first_task(click=clicks)
    assert (task.source, task.positives, task.low, task.beats_chance) == ("assumed", positives, 0, None)
    assert 0 < task.variance < task.high < task.spread
    assert "too few" in notes


@pytest.mark.parametrize("values", [0.3, np.nan, np.repeat(np.linspace(-3, 3, 4000), 8)])
def test_a_task_that_orders_nothing(values):
    task, notes = first_task(pctr=values)
    assert (task.variance, task.flip_share) == (0, 0)
    assert "order no pair" in notes


@pytest.mark.parametrize(
    ("values", "statement"),
    [(np.random.default_rng(0).permutation(LOGITS), "do not beat chance"), (-LOGITS, "run against")],
)
def test_useless_predictions(values, statement):
    task, notes = first_task(pctr=values)
    assert task.beats_chance is False
    assert 0 < task.reliability < 0.1
    assert task.flip_share > 0.4
    assert statement in notes


def test_an_underconfident_upstream():
    task, notes = first_task(pctr=LOGITS / 3)
    assert (task.variance, task.beats_chance) == (0, True)
    assert "underconfident" in notes


@pytest.mark.parametrize("scale", [5, 100])
def test_the_scale_of_a_raw_score_is_not_taken_for_noise(scale):
    task, notes = first_task(pctr=LOGITS * scale + 5000)
    assert task.beats_chance
    assert (task.source, task.reliability) == ("assumed", pytest.approx(0.8))
    assert "wider scale" in notes


def test_a_task_that_repeats_another():
    task, _ = first_task(pctr=REQUESTS.logits[:, 1], click=REQUESTS.numbers("view"))
    assert task.variance == pytest.approx(0.2, abs=0.06)


def test_missing_predictions_are_left_out():
    task, notes = first_task(pctr=np.where(np.arange(len(LOGITS)) % 5, LOGITS, np.nan))
    assert task.variance == pytest.approx(0.2, abs=0.06)
    assert task.mean == pytest.approx(LOGITS.mean(), abs=0.02)
    assert "20% of rows lack" in notes


def test_labels_of_unshown_rows_are_not_feedback():
    ones = altered(REQUESTS, {"click": np.where(REQUESTS.shown, REQUESTS.numbers("click"), 1)})
    assert measure(ones) == measure(REQUESTS)


@settings(max_examples=60)
@given(
    st.sampled_from([1, 3, 40, 300]),
    st.sampled_from([1, 2, 40]),
    st.sampled_from(["probability", "logit", "amount"]),
    st.sampled_from(["pair_slope", "probit"]),
    st.integers(0, 1),
    st.dictionaries(
        st.sampled_from(["pctr", "click", "shown", "position", "production_score"]),
        st.sampled_from([(0,), (1,), (np.nan,), (0, 1), (0.2, 0.7, np.nan), (0, 0, 0, 1, np.nan)]),
        max_size=2,
    ),
)
def test_any_log_gives_finite_values(count, most, kind, estimator, replicas, choices):
    requests = simulate(count, (1, most), tasks=2, kinds=kind, replicas=replicas, new_item_noise=2).requests
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(values, requests.num_rows) for name, values in choices.items()}
    requests = altered(requests, columns, noise={"estimator": estimator})
    model = measure(requests)
    assert NoiseModel.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False))) == model
    assert np.isfinite(model.item_variances(requests)).all()
    np.linalg.cholesky(model.correlation)
    for task in model.tasks.values():
        assert all(part.low <= part.variance <= part.high for part in (task, *task.buckets))
        assert task.flip_share <= 0.5 + 1e-9
