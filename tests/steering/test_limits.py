import numpy as np
import pytest

from drem_tf import steering
from drem_tf.data.simulator import simulate
from drem_tf.errors import InputError
from drem_tf.steering.leads import Lead
from drem_tf.steering.tuning_set import LinearGauc
from tests.feedback.fits import changed, fit, logs, noise_of, with_tasks

HELD_OUT = logs(4000, first_request=10_000)
ONLY_THE_LAST = {"pctr": 0, "pvtr": 0}


@pytest.fixture(scope="module")
def heads():
    return fit(logs(1500)).heads


def validation(heads, requests=HELD_OUT):
    return steering.TuningSet([requests], requests.config, noise_of(requests), heads)


@pytest.fixture(scope="module")
def search(heads):
    return steering.Steering(validation(heads), heads)


def test_a_limit_that_does_not_bind_changes_nothing(search):
    assert search.solve({"pvtr": 2}, {"pctr": 0.3}).weights == {"pctr": 1, "pvtr": 2, "plvtr": 1}


def test_a_limit_gets_just_enough_weight_and_holds_on_other_requests(search, heads):
    loose, tight = (search.solve(ONLY_THE_LAST, {"pctr": limit}) for limit in (0.02, 0.002))
    assert 0 < loose.weights["pctr"] < tight.weights["pctr"] and tight.weights["pvtr"] == 0
    found = tight.limits["pctr"]
    assert tight.problem is None and 0.001 < found["loss"] + found["margin"] <= 0.002
    test = validation(heads, logs(8000, first_request=20_000))
    lead = test.gauc(heads.with_weights(tight.weights)(test.requests)) - test.gauc(test.production[1])
    assert lead[0] > -0.002 - 0.005  # The test requests have noise of their own.


def test_limits_that_conflict_are_named_with_the_nearest_that_can_be_met(heads):
    simulated = simulate(2000, (6, 10), tasks=3, shown=5, first_request=10_000)
    all_knowing = changed(simulated.requests, production_score=simulated.true_logits[:, :2].sum(axis=1))
    search = steering.Steering(validation(heads, all_knowing), heads)
    failed = search.solve(max_loss={"pctr": 0, "pvtr": 0})
    assert "pctr 0, pvtr 0" in failed.problem
    nearest = {name: numbers["nearest"] for name, numbers in failed.limits.items()}
    assert 0 < max(nearest.values()) < 0.04
    assert search.solve(max_loss=nearest).problem is None


def test_a_limit_on_a_task_to_avoid_pushes_its_weight_down():
    avoiding = with_tasks(HELD_OUT, pctr={"weight": -0.01, "max_loss": 0.0})
    heads = fit(avoiding.take(np.arange(500))).heads
    avoiding = changed(avoiding, avoiding.config.replace(data={"formula": "pvtr / pctr"}))
    assert steering.Steering(validation(heads, avoiding), heads).solve().weights["pctr"] < -0.5


def test_a_limit_without_feedback_and_a_wrong_name_are_refused(search, heads):
    dead = changed(HELD_OUT, click=np.zeros(HELD_OUT.num_rows, np.float32))
    assert (
        "cannot be checked"
        in steering.Steering(validation(heads, dead), heads).solve(None, {"pctr": 0}).problem
    )
    with pytest.raises(InputError, match="Did you mean 'pctr'"):
        search.solve({"ctr": 1})


def test_the_regressions_lead_is_the_counted_one_with_an_honest_and_smaller_error(heads):
    weights, leads, errors, counted = np.array([0.5, 1, 2], np.float32), [], [], []
    for part in np.array_split(np.arange(8000), 32):
        held_out = validation(heads, logs(250, first_request=int(part[0]) + 50_000))
        terms = heads.terms(held_out.requests)
        lead = Lead(held_out, terms, 0)
        leads.append(lead(weights))
        errors.append(lead.standard_error(weights))
        counted.append(held_out.gauc(terms @ weights)[0] - held_out.gauc(held_out.production[1])[0])
    assert np.mean(leads) == pytest.approx(np.mean(counted), abs=3 * np.std(counted) / np.sqrt(32))
    assert np.std(leads) == pytest.approx(np.mean(errors), rel=0.3)
    assert np.std(leads) < np.std(counted)


def test_each_point_of_a_curve_is_what_its_weights_score(heads):
    held_out = validation(heads)
    tuning = steering.tune(held_out, heads)
    assert tuning["production"] == "baseline" and len(tuning["trade_offs"]) == 3
    curve = tuning["trade_offs"][1]
    assert curve["tasks"] == ["pctr", "plvtr"]
    for point in curve["model"][::4]:
        scores = heads.with_weights(point["weights"])(HELD_OUT)
        np.testing.assert_allclose(held_out.gauc(scores)[[0, 2]], point["gauc"], atol=2e-4)


def test_the_searched_formula_finds_out_a_useless_prediction(heads):
    useless = changed(HELD_OUT, plvtr=np.random.default_rng(0).random(HELD_OUT.num_rows, np.float32))
    held_out = validation(heads, useless)
    found = steering.SearchedFormula.of(held_out, held_out, noise_of(useless))
    assert found.weights[2] < found.weights[0] / 4
    gauc = LinearGauc(held_out, held_out.formula_terms[found.form])
    assert held_out.mean_gauc(found(useless)) > gauc(np.ones(3)).mean()
