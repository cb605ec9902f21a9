import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from drem_tf.config import Config
from drem_tf.data.logs import load
from drem_tf.data.simulator import simulate
from tests.noise.logs import altered, measure

PLANTED = [0.1, 0.3, 0.8]


def planted(requests=15_000, items=16, **options):
    """Features take a while to simulate, and only a segment needs one."""
    world = {"tasks": 3, "rates": [0.45, 0.1, 0.2], "variances": PLANTED}
    return simulate(requests, items, **world | {"features": "new_item_noise" in options} | options)


@pytest.mark.parametrize(
    "options",
    [
        {"exposure": "random"},
        {"items": 60, "requests": 10_000},
        {"items": (1, 30), "shown": None, "requests": 6000},
        {"kinds": ["amount", "logit", "amount"]},
        {"correlation": 0.5, "exposure": "random"},
        {"insight": 0.7},
        {"heavy_tails": True, "exposure": "random"},
        {"variances": 0},
    ],
    ids=str,
)
def test_planted_variances_are_recovered(options):
    simulation = planted(**options)
    assert measure(simulation.requests).variances == pytest.approx(simulation.variances, rel=0.15, abs=0.04)


def test_it_agrees_with_a_plain_regression_on_pairs():
    requests = planted(10_000, 6, exposure="random", position_bias=0).requests
    logits, labels = requests.logits.reshape(-1, 6, 3), requests.labels.reshape(-1, 6, 3)
    covariance = np.cov((logits - logits.mean(axis=1, keepdims=True)).reshape(-1, 3).T) * 6 / 5
    for k, task in enumerate(measure(requests).tasks.values()):
        request, winner, loser = np.nonzero(labels[:, :, None, k] > labels[:, None, :, k])
        gaps = logits[request, winner] - logits[request, loser]
        fit = LogisticRegression(fit_intercept=False, C=1e6)
        slopes = fit.fit(np.r_[gaps, -gaps], np.repeat([1, 0], len(gaps))).coef_[0]
        curve, variance = len(gaps) / (30 * len(logits)), 0
        for _ in range(20):
            variance = covariance[k, k] - (1 + curve * slopes[k] * variance) * slopes @ covariance[k]
        assert task.variance == pytest.approx(variance, abs=0.025)
        assert task.spread == pytest.approx(covariance[k, k], rel=1e-3)
        assert task.pair_accuracy.value == pytest.approx(np.mean(gaps[:, k] > 0))


def test_a_raw_score_may_predict_a_rating():
    simulation = planted(4000, kinds="logit")
    ratings = simulation.true_logits[:, 2] + np.random.default_rng(0).normal(size=len(simulation.table))
    model = measure(altered(simulation.requests, {"long_view": ratings}))
    assert model.tasks["plvtr"].variance == pytest.approx(0.8, rel=0.1)


def test_buckets_follow_noise_that_grows_with_the_logit():
    simulation = planted(20_000, 8, tasks=2, rates=0.3, variances=0.4, noise_slope=0.5, exposure="random")
    found = measure(simulation.requests).item_variances(simulation.requests)[:, 0]
    tenths = np.split(np.argsort(simulation.requests.logits[:, 0]), 10)
    truths = [simulation.item_variances[rows, 0].mean() for rows in tenths]
    assert truths[-1] > 2.5 * truths[0]
    assert [found[rows].mean() for rows in tenths] == pytest.approx(truths, rel=0.25)


def test_thin_feedback_leaves_buckets_near_the_task():
    for task in measure(planted(1000).requests).tasks.values():
        assert [bucket.variance for bucket in task.buckets] == pytest.approx([task.variance] * 10, rel=0.35)


def test_a_noisy_segment_is_found_and_its_bias_is_not_noise():
    simulation = planted(new_item_noise=3, exposure="random")
    new = simulation.requests.text("age").to_numpy(zero_copy_only=False) == "new"
    requests = simulation.requests.with_logits(simulation.requests.logits + 0.7 * new[:, None])
    model = measure(requests)
    found = model.item_variances(requests)[:, 2]
    for value, rows in ("new", new), ("old", ~new):
        assert found[rows].mean() == pytest.approx(simulation.item_variances[rows, 2].mean(), rel=0.15)
        assert found[rows].mean() == pytest.approx(
            model.tasks["plvtr"].segments["age"][value].variance, rel=0.02
        )


def test_the_flip_share_is_the_true_one():
    simulation = planted(5000)
    logged, true = (z.reshape(-1, 16, 3) for z in (simulation.requests.logits, simulation.true_logits))
    flipped = np.mean(np.diff(logged, axis=1) * np.diff(true, axis=1) < 0, axis=(0, 1))
    found = [task.flip_share for task in measure(simulation.requests).tasks.values()]
    assert found == pytest.approx(flipped, abs=0.015)


def test_intervals_cover():
    runs = [measure(planted(1000, 8, seed=seed).requests).tasks.values() for seed in range(15)]
    tasks = [(task, truth) for run in runs for task, truth in zip(run, PLANTED, strict=True)]
    assert np.mean([task.low <= truth <= task.high for task, truth in tasks]) > 0.8
    assert np.median([task.high - task.low for task, _ in tasks]) < 0.25


def test_the_baseline_stands_in_for_positions_and_their_absence_is_stated():
    requests = planted(8000, 30).requests
    guessed = measure(altered(requests, data={"position": None}))
    blind = measure(altered(requests, data={"position": None, "baseline": None}))
    assert guessed.variances == pytest.approx(PLANTED, rel=0.15, abs=0.04)
    assert (blind.variances < guessed.variances - 0.05).all()
    assert "No position is logged" in blind.notes[0]


def test_propensities_undo_selection_on_what_is_not_logged():
    requests = altered(planted(items=12, exposure="sampled", insight=1).requests, data={"baseline": None})
    weighted, plain = measure(requests), measure(altered(requests, data={"propensity": None}))
    assert weighted.variances == pytest.approx(PLANTED, abs=0.04)
    assert (plain.variances - PLANTED).mean() > abs((weighted.variances - PLANTED).mean())
    assert not weighted.notes
    assert "No propensity" in plain.notes[0]


def test_kuairand_is_sane(kuairand):
    model = measure(load(kuairand / "kuairand_scored.parquet", Config.load(kuairand / "kuairand.toml")))
    for task in model.tasks.values():
        assert 0.02 < task.variance < 0.2
        assert all(0.01 < bucket.variance < 0.3 for bucket in task.buckets)
