import json
from dataclasses import replace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import special

from drem_tf import ops
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.feedback import FittedHeads, Options, fitting
from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.warm_start import WarmStart
from tests.feedback.fits import changed, fit, gauc, logs, noise_of, with_tasks

LOGS, LATER = logs(1500), logs(1500, first_request=10_000, exposure="random", position_bias=0)
AVOIDING = with_tasks(logs(300, kinds=["probability", "logit", "amount"]), pvtr={"weight": -2})


@pytest.fixture(scope="module")
def heads():
    return fit(LOGS).heads


@pytest.fixture(scope="module")
def avoiding():
    return fit(AVOIDING).heads


@hypothesis.given(task=st.integers(0, 2), rise=st.floats(0.01, 8), level=st.floats(-10, 5))
def test_a_higher_prediction_moves_the_score_only_its_own_way(avoiding, task, rise, level):
    before = AVOIDING.logits + level
    after = before + rise * np.eye(3)[task]
    change = avoiding(AVOIDING.with_logits(after)) - avoiding(AVOIDING.with_logits(before))
    assert (change * AVOIDING.config.directions[task]).min() > -1e-5


def test_an_items_score_ignores_its_neighbours_unless_the_request_mix_is_chosen(heads):
    logits = LOGS.logits.copy()
    logits[0] += 3
    for model, moves in (heads, False), (fit(logs(), "feedback_request").heads, True):
        change = model(LOGS.with_logits(logits)) - model(LOGS.with_logits(LOGS.logits))
        assert (abs(change[1]) > 1e-4) == moves


def test_two_models_give_their_own_expected_feedback_on_one_chunk(heads):
    c = heads.coefficients
    higher, expected = replace(heads, coefficients=c._replace(shift=c.shift + 1)), heads.expected(LOGS)
    assert (higher.expected(LOGS) > expected).all()
    np.testing.assert_array_equal(heads.expected(LOGS), expected)


def test_tiny_probabilities_keep_their_order(heads):
    one = LOGS.take(np.array([np.argmax(LOGS.sizes == 6)]))
    same = {name: [one.table[name][0].as_py()] * 6 for name in LOGS.config.inputs}
    falling = np.array([1e-5, 1e-7, 1e-8, 1e-9, 1e-20, 0], np.float32)
    assert (np.diff(heads(changed(one, **same | {"pvtr": falling}))) < 0).all()


def test_it_undoes_a_miscalibration_that_spoils_a_formula():
    def spoiled(requests):
        return requests.with_logits(requests.logits * [0.2, 1, 3] + [1, 0, -2])

    model, later = fit(spoiled(LOGS)).heads, spoiled(LATER)
    assert gauc(later, model(later)).mean() > gauc(later, later.logits.sum(axis=1)).mean() + 0.005
    rates = model.logged(spoiled(LOGS))[LOGS.shown].mean(axis=0)
    np.testing.assert_allclose(rates, np.nanmean(LOGS.labels, axis=0), atol=0.01)


def test_position_effects_are_found_and_stay_out_of_the_scores(heads):
    effects = heads.positions.effects.mean(axis=1)
    np.testing.assert_allclose(effects - effects[0], -0.4 * np.log(np.arange(1, 6)), atol=0.15)
    np.testing.assert_array_equal(heads(changed(LOGS, position=np.ones(LOGS.num_rows))), heads(LOGS))


def test_a_number_has_the_same_effect_however_it_is_written_and_stops_at_its_range():
    random = np.random.default_rng(0)
    day = random.integers(4, size=LOGS.num_rows)
    click = (random.random(len(day)) < special.expit(LOGS.logits[:, 0] + day - 1.5)).astype(np.float32)
    plain, unix = (changed(LOGS, click=click, duration=np.float32(x)) for x in (day, 1.7e9 + 86400 * day))
    model = fit(unix).heads
    np.testing.assert_allclose(model(unix), fit(plain).heads(plain), atol=1e-4)
    first, last, below = (model(changed(unix, duration=np.full(len(day), x))) for x in (1.7e9, 1.8e9, 0.0))
    assert (last - first).mean() > 1
    np.testing.assert_array_equal(below, first)


def test_raw_scores_may_have_any_scale_and_amounts_any_outliers():
    raw = logs(kinds=["logit", "logit", "amount"])
    watched = raw.numbers("long_view").copy()
    watched[watched.argmax()] = 1e12
    wide = changed(raw, pctr=raw.numbers("pctr") * 500 + 1e4, long_view=watched)
    assert np.corrcoef(fit(raw, variance=0).heads(raw), fit(wide, variance=0).heads(wide))[0, 1] > 0.995
    means = fit(raw).heads.logged(raw)[raw.shown, 2]
    assert means.mean() == pytest.approx(np.nanmean(raw.labels[:, 2]), rel=0.1)


def test_a_task_to_avoid_is_avoided(avoiding):
    assert (
        gauc(AVOIDING, avoiding(AVOIDING))[1]
        > gauc(AVOIDING, avoiding.with_weights({"pvtr": 0})(AVOIDING))[1]
    )


def test_a_missing_prediction_gets_the_effect_that_its_feedback_shows():
    lost = np.random.default_rng(0).random(LOGS.num_rows) < 0.2
    gaps = changed(
        LOGS, pctr=np.where(lost, np.nan, LOGS.numbers("pctr")), click=LOGS.numbers("click") * ~lost
    )
    model = fit(gaps).heads
    assert np.isfinite(model(gaps)).all()
    assert model.expected(gaps)[lost, 0].mean() < model.expected(gaps)[~lost, 0].mean() / 2


@pytest.mark.parametrize("labels", ["none", "all 0", "two positives"])
def test_a_task_with_few_labels_or_none_stays_at_its_prediction(labels):
    values = np.zeros(LOGS.num_rows, np.float32)
    values[np.flatnonzero(LOGS.shown)[[7, 300]]] = labels == "two positives"
    few = changed(with_tasks(LOGS, plvtr={"label": None} if labels == "none" else {}), long_view=values)
    logits = fit(few, variance=0).heads.item_logits(few)[0]
    assert np.corrcoef(logits[:, 2], few.logits[:, 2])[0, 1] > 0.9


def test_with_no_labels_each_task_has_an_equal_say():
    bare = with_tasks(LOGS, **{name: {"label": None} for name in LOGS.config.tasks})
    bare = bare.with_logits(bare.logits * [1, 0.2, 2])
    terms = fit(bare, variance=0).heads.terms(bare)
    spreads = (terms - bare.means(terms)[bare.segment_ids]).std(axis=0)
    np.testing.assert_allclose(spreads, spreads.mean(), rtol=0.05)


def test_a_pairs_target_is_one_less_the_flip_probability():
    two = simulate(50, 2, tasks=1).requests
    design = FeedbackDesign(
        two, two.config, noise_of(two, 0.3), FeatureStatistics.of([two], two.config), Options()
    )
    flips = ops.flip_probability(two.logits.reshape(50, 2, 1), 0.3).numpy()[:, 0, 1]
    targets = design.pairs(two).targets
    np.testing.assert_allclose(np.minimum(targets, 1 - targets), flips, atol=1e-5)


def test_fitting_in_parts_gives_nearly_the_same_heads(heads, monkeypatch):
    monkeypatch.setattr(fitting, "_PART_LABELS", 2000)
    assert len(list(fitting.parts([LOGS]))) > 3
    assert np.corrcoef(fit(LOGS).heads(LATER), heads(LATER))[0, 1] > 0.98


def test_a_small_day_gains_from_the_days_before():
    def with_a_bad_category(requests):
        bad = requests.text("category").to_numpy(zero_copy_only=False) == "c1"
        return changed(requests, click=requests.numbers("click") * ~bad), bad

    stored = json.loads(
        json.dumps(fit(with_a_bad_category(LOGS)[0], pair_weights=[0.0]).warm_start.to_dict())
    )
    today, bad = with_a_bad_category(logs(40, first_request=5000))
    warm, cold = (
        fit(today, earlier=e).heads.expected(today)[bad, 0].mean()
        for e in (WarmStart.from_dict(stored), None)
    )
    assert warm < cold / 2
    other = with_tasks(today, pctr={"weight": -1})
    np.testing.assert_array_equal(
        fit(other, earlier=WarmStart.from_dict(stored)).heads(other), fit(other).heads(other)
    )


def test_the_json_holds_the_whole_model_and_has_a_version(heads):
    stored = json.loads(json.dumps(heads.to_dict(), allow_nan=False))
    np.testing.assert_array_equal(FittedHeads.from_dict(stored)(LOGS), heads(LOGS))
    with pytest.raises(InputError, match="format version 99"):
        FittedHeads.from_dict(stored | {"version": 99})


@hypothesis.settings(max_examples=15)
@hypothesis.given(
    st.integers(3, 12),
    st.integers(1, 4),
    st.sampled_from([0.0, 1.0, np.nan, 0.5]),
    st.integers(0, 100),
    st.booleans(),
)
def test_any_tiny_or_degenerate_table_gives_finite_scores(count, shown, constant, seed, request_mix):
    tiny = logs(count, items=(2, 4), shown=shown, seed=seed, tasks=2)
    tiny = changed(tiny, pvtr=np.full(tiny.num_rows, constant, np.float32))
    model = fit(tiny, "feedback_request" if request_mix else "feedback").heads
    assert np.isfinite(model(tiny)).all() and np.isfinite(model.logged(tiny)).all()
    json.dumps(model.to_dict(), allow_nan=False)
