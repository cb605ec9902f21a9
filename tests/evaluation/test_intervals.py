import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from drem_tf.evaluation import UserValues
from drem_tf.evaluation.grouped_sums import GroupedSums


def differences(rng, users):
    """Two tasks with a true mean of 0, the second of them rare."""
    weights = rng.integers(1, 20, (users, 1)) * (rng.random((users, 2)) < [1, 0.2])
    return UserValues(
        rng.normal(size=(users, 1)) + rng.normal(size=(users, 2)), weights, np.array([1.0, 2.0]), paired=True
    )


@pytest.mark.parametrize("users", [300, 1500])
def test_the_interval_agrees_with_scipys_bootstrap(users):
    values = differences(np.random.default_rng(0), users)

    def mean(rows):
        return np.average(np.average(values.values[rows], 0, values.weights[rows]), weights=[1, 2])

    theirs = stats.bootstrap([np.arange(users)], mean, n_resamples=1000, method="percentile", random_state=0)
    low, high = theirs.confidence_interval
    assert values.interval()[0] == pytest.approx([low, high], abs=0.1 * (high - low))
    assert values.margin(0.025) == pytest.approx((high - low) / 2, rel=0.15)


@pytest.mark.parametrize("users", [2, 10, 400])
def test_chance_passes_the_margin_no_more_often_than_stated(users):
    rng = np.random.default_rng(1)
    samples = [differences(rng, users) for _ in range(2000)]
    assert np.mean([values.mean > values.margin(0.025) for values in samples]) < 0.033
    assert np.mean([values.tasks[1] > values.task_margins(0.025)[1] for values in samples]) < 0.033


def test_no_users_give_no_interval():
    mean, tasks = UserValues(np.zeros((0, 2)), np.zeros((0, 2)), np.ones(2)).interval()
    assert np.isnan(mean).all()
    assert np.isnan(tasks).all()


@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 2)), max_size=40),
    st.integers(0, 40),
    st.integers(3, 12),
)
def test_grouped_sums_keep_the_lowest_whole_keys_that_fit(rows, cut, limit):
    def summed(part):
        keys, groups = np.array(part, np.uint64).reshape(-1, 2).T
        return GroupedSums(
            keys, groups, {"n": np.ones(len(part), np.float32)}, np.empty((len(part), 0)), limit
        ).compact()

    cells = sorted(set(rows))
    kept = [cell for cell in cells if len(cells) <= limit or cell[0] < cells[limit][0]]
    merged = summed(rows[:cut]).merge(summed(rows[cut:]))
    assert list(zip(merged.keys, merged.groups, strict=True)) == kept
    assert merged.sums["n"].tolist() == [rows.count(cell) for cell in kept]
