import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from drem_tf.data.logs import load
from drem_tf.data.simulator import simulate
from drem_tf.errors import InputError


def errors(simulation):
    """Logged less true logits, as [requests, items, tasks]."""
    requests = simulation.requests
    return (requests.logits - simulation.true_logits).reshape(len(requests), requests.sizes[0], -1)


def test_errors_have_the_planted_parts():
    simulation = simulate(
        3000, 20, tasks=2, variances=[0.1, 0.6], bias=0.3, request_error=0.5, correlation=0.4
    )
    error = errors(simulation)
    within = (error - error.mean(axis=1, keepdims=True)).reshape(-1, 2)
    assert error.mean(axis=(0, 1)) == pytest.approx([0.3, 0.3], abs=0.04)
    assert error.var(axis=1, ddof=1).mean(axis=0) == pytest.approx([0.1, 0.6], rel=0.03)
    assert error.mean(axis=1).var(axis=0) == pytest.approx([0.255, 0.28], rel=0.1)
    assert np.corrcoef(within.T)[0, 1] == pytest.approx(0.4, abs=0.02)


def test_item_variances_describe_heavy_noise_too():
    simulation = simulate(
        3000, 20, tasks=1, noise_slope=0.5, new_item_noise=3, heavy_tails=True, bias=0, request_error=0
    )
    standard = errors(simulation).ravel() / np.sqrt(simulation.item_variances.ravel())
    assert stats.kstest(standard * np.sqrt(2), stats.t(4).cdf).pvalue > 0.001
    assert simulation.item_variances.std() > 0.5 * simulation.variances[0]


def test_the_top_of_the_production_order_is_shown():
    requests = simulate(30, 500, tasks=2).requests
    scores, positions = (requests.numbers(c).reshape(30, 500) for c in ("production_score", "position"))
    assert (np.take_along_axis(positions, np.argsort(-scores)[:, :6], axis=1) == np.arange(1, 7)).all()
    assert requests.shown.sum() == 180
    assert not requests.numbers("click")[~requests.shown].any()


def test_feedback_follows_the_true_logit_and_the_position():
    simulation = simulate(8000, 8, tasks=2, rates=[0.4, 0.05], position_bias=0.7)
    requests = simulation.requests
    shown = requests.shown
    chances = special.expit(simulation.true_logits - 0.7 * np.log(requests.numbers("position"))[:, None])[
        shown
    ]
    likely = chances[:, 0] > 0.5
    assert chances.mean(axis=0) == pytest.approx([0.4, 0.05], rel=0.01)
    assert requests.labels[shown][likely].mean(axis=0) == pytest.approx(
        chances[likely].mean(axis=0), abs=0.01
    )


def test_propensities_are_the_chances_of_being_shown():
    requests = simulate(3000, 12, tasks=1, exposure="sampled").requests
    assert np.mean(requests.shown / requests.numbers("propensity")) == pytest.approx(1, abs=0.03)


def test_answers_are_sparse_and_track_satisfaction():
    simulation = simulate(4000, 8, tasks=1)
    answers = simulation.requests.numbers("simulated_answer")
    given = ~np.isnan(answers)
    assert given.sum() == pytest.approx(0.05 * 24_000, rel=0.1)
    assert np.corrcoef(answers[given], simulation.satisfaction[given])[0, 1] > 0.6


@given(
    st.integers(1, 20),
    st.integers(1, 40),
    st.integers(1, 22),
    st.sampled_from(["probability", "logit", "amount"]),
    st.sampled_from([None, 1, 6]),
)
def test_any_table_is_repeatable_and_valid_input(requests, most, tasks, kind, shown):
    options = {"tasks": tasks, "kinds": kind, "shown": shown, "replicas": 1}
    simulation = simulate(requests, (1, most), **options)
    loaded = load(simulation.table, simulation.config)
    assert sorted(loaded.sizes) == sorted(np.diff(simulation.offsets))
    assert np.isfinite(loaded.logits).all()
    assert np.array_equal(
        simulate(requests, (1, most), **options).requests.logits, simulation.requests.logits
    )
    assert not simulation.table.select(["request_id", "item_id"]).to_pandas().duplicated().any()


def test_an_empty_simulation_is_refused():
    with pytest.raises(InputError, match="at least one request"):
        simulate(0)
