import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drem_tf import evaluation
from drem_tf.data.simulator import simulate
from drem_tf.evaluation import FeedbackGauc, names
from tests.evaluation.scenes import KnownHeads, Linear, configured, flat_noise, requests_of


def measure(requests, scorer, heads):
    noise = flat_noise(requests.config)
    return evaluation.measure(requests, {"model": scorer}, noise, strengths=(), for_report=False, heads=heads)


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_the_searches_and_the_report_get_the_same_values(seed, count):
    requests = simulate(
        count, (1, 12), seed, tasks=3, kinds=["probability", "amount", "probability"]
    ).requests
    requests = configured(requests, tasks={"plvtr": {"label": "long_view", "weight": -2}})
    heads, scores = KnownHeads(3, amounts=[False, True, False]), np.round(requests.logits)
    reported = measure(requests, lambda _: scores[:, 0], heads).values(names.FEEDBACK_GAUC, "model")
    gauc = FeedbackGauc(requests, heads)
    close = {"abs": 1e-5, "nan_ok": True}
    assert gauc(scores)[0] == pytest.approx(reported.tasks, **close)
    assert gauc(scores[:, 0]) == pytest.approx(reported.tasks, **close)
    searched = gauc.user_values(scores[:, 0])
    assert searched.mean == pytest.approx(reported.mean, **close)
    assert (searched - 0.5).task_margins(0.05) == pytest.approx((reported - 0.5).task_margins(0.05), **close)


@pytest.mark.parametrize("kind", ["probability", "amount"])
def test_corrected_measures_are_those_of_the_same_logs_with_no_position_bias(kind):
    fair, biased = (
        simulate(12_000, 8, tasks=1, kinds=kind, position_bias=bias).requests for bias in (0, 0.8)
    )
    heads = KnownHeads(1, 0.8, shift=-1.1, amounts=kind == "amount")
    truth, logged, corrected = (
        measure(requests, Linear([-1]), given)
        for requests, given in [(fair, None), (biased, None), (biased, heads)]
    )
    for name, scorer in itertools.product([names.FEEDBACK_GAUC, names.NDCG], ["baseline", "model"]):
        expected = truth.values(name, scorer).mean
        assert abs(logged.values(name, scorer).mean - expected) > 0.03
        assert corrected.values(name, scorer).mean == pytest.approx(expected, abs=0.008)


def test_a_task_to_avoid_is_better_when_its_positives_rank_low():
    table = {"request": ["a"] * 3, "p": [0.1, 0.2, 0.9], "y": [0, 0, 1]}
    measured = measure(requests_of(table, {"p": {"label": "y", "weight": -1}}), Linear([-1]), None)
    for name in names.FEEDBACK_GAUC, names.gauc_at(0), names.NDCG, names.MRR:
        assert measured.values(name, "model").mean == measured.values(name, "expected_value").mean == 1
    assert measured.values(names.FEEDBACK_GAUC, names.PREDICTIONS).mean == 1


def test_long_lists_are_sampled_fairly():
    requests = simulate(300, (10, 150), tasks=1, shown=None).requests
    sampled, whole = FeedbackGauc(requests, partners=8), FeedbackGauc(requests, partners=100)
    assert len(sampled.first) < len(whole.first) / 4
    assert sampled(requests.logits[:, 0]) == pytest.approx(whole(requests.logits[:, 0]), abs=0.004)


def test_the_expected_gauc_is_the_share_of_expected_pairs():
    requests, heads = simulate(1, 6, tasks=1).requests, KnownHeads(1)
    chances, scores = heads.expected(requests)[:, 0], np.array([3.0, 1, 1, 5, 0, 2])
    pairs = np.outer(chances, 1 - chances) * (1 - np.eye(6))
    expected = (pairs * (1 + np.sign(scores[:, None] - scores)) / 2).sum() / pairs.sum()
    assert measure(requests, lambda _: scores, heads).values(
        names.EXPECTED_GAUC, "model"
    ).mean == pytest.approx(expected)
