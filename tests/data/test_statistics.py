import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from drem_tf.data.statistics import FeatureStatistics
from tests.feedback.fits import changed, logs

LOGS = logs(120)
USERS = LOGS.text("user_id").to_numpy(zero_copy_only=False)


@hypothesis.given(st.integers(1, 12), st.integers(1, 6), st.integers(0, 100))
def test_a_vocabulary_counts_users_however_the_rows_are_chunked(chunks, least, seed):
    config = LOGS.config.replace(features={"min_count": least})
    order = np.random.default_rng(seed).permutation(len(LOGS))
    found = FeatureStatistics.of(map(LOGS.take, np.array_split(order, chunks)), config)
    users = LOGS.table.to_pandas().groupby("item_id")["user_id"].nunique()
    assert set(found.vocabularies["item_id"]) == set(users.index[users >= max(least, 2)])
    whole = FeatureStatistics.of([LOGS], config)
    assert (found.vocabularies, found.edges) == (whole.vocabularies, whole.edges)
    assert found.means == pytest.approx(whole.means)


def test_one_users_value_is_in_no_vocabulary_unless_it_is_the_user_id():
    config = LOGS.config.replace(features={"categorical": ["category", "user_id"], "min_count": 1})
    found = FeatureStatistics.of([changed(LOGS, config, category=USERS + "@example.com")], config)
    assert found.vocabularies["category"] == []
    assert set(found.vocabularies["user_id"]) == set(USERS)


def test_no_edge_is_a_logged_value_and_a_rare_flag_keeps_its_bin():
    assert not set(FeatureStatistics.of([LOGS], LOGS.config).edges["duration"]) & set(
        LOGS.numbers("duration").tolist()
    )
    for rare in 0, 2:
        flags = changed(LOGS, duration=np.where(np.arange(len(USERS)) == 5, rare, 1).astype(np.float32))
        assert FeatureStatistics.of([flags], LOGS.config).edges["duration"] == [(1 + rare) / 2]
