import functools

import keras
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from drem_tf.config import Config
from drem_tf.data import kuairand as job
from drem_tf.data.kuairand.interactions import interactions
from drem_tf.data.logs import Logs
from drem_tf.errors import InputError

FEEDBACK = ["is_click", "long_view", "is_like", "is_follow", "is_comment", "is_forward"]
UNUSED = ["hourmin", "is_hate", "profile_stay_time", "comment_stay_time", "is_profile_enter", "is_rand"]


@pytest.fixture
def log():
    """Made-up rows with the official log's columns."""
    rng, rows = np.random.default_rng(0), 1500
    sizes = {"user_id": 60, "video_id": 20, "tab": 3, "duration_ms": 9000, "play_time_ms": 9000}
    frame = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in sizes.items()})
    frame[FEEDBACK] = (rng.random((rows, len(FEEDBACK))) < 0.3).astype(int)
    frame[UNUSED] = 0
    return frame.assign(date=np.repeat([20220410, 20220426, 20220503], rows // 3), time_ms=np.arange(rows))


def download(folder, log):
    folder = folder / "KuaiRand-Pure" / "data"
    folder.mkdir(parents=True, exist_ok=True)
    log[:500].to_csv(folder / "log_standard_4_08_to_4_21_pure.csv", index=False)
    log[500:].to_csv(folder / "log_standard_4_22_to_5_08_pure.csv", index=False)
    users = pd.DataFrame({"user_id": range(60), "user_active_degree": "full_active"})
    users.to_csv(folder / "user_features_pure.csv", index=False)
    videos = pd.DataFrame({"video_id": range(20), "tag": ["1,2", None] * 10})
    videos.to_csv(folder / "video_features_basic_pure.csv", index=False)


def test_history_comes_from_before_the_two_weeks(tmp_path, log):
    download(tmp_path, pd.concat([log, log[-7:]]))
    rows = interactions(tmp_path).to_pandas()
    assert rows.time_ms.tolist() == list(range(500, 1500))
    assert rows.week.tolist() == [1] * 500 + [2] * 500
    assert rows.user_likes.tolist() == rows.user_id.map(log[:500].groupby("user_id").is_like.sum()).tolist()


def test_no_prediction_depends_on_its_own_user_or_the_test_week(tmp_path, monkeypatch, log):
    # Four steps take less time to run than to trace.
    monkeypatch.setattr(
        keras.Model, "compile", functools.partialmethod(keras.Model.compile, run_eagerly=True)
    )
    download(tmp_path, log)
    data, config = job.prepare(tmp_path, tmp_path / "out", seed=1)
    changed = (log.date == 20220503) | (log.date == 20220426) & (log.user_id == 7)
    log.loc[changed, FEEDBACK] = 1 - log.loc[changed, FEEDBACK]
    download(tmp_path, log)
    before, after = pd.read_parquet(data), job.scored_table(tmp_path, seed=1).to_pandas()
    same = (before[list(job.TASKS)] == after[list(job.TASKS)]).all(axis=1)
    assert same[before.user_id == 7].all() and not same.all()

    assert (before.split == "test").tolist() == (before.week == 2).tolist()
    assert before[before.week == 1].groupby("user_id").split.nunique().max() == 1
    with Logs(data, Config.load(config)) as logs:
        assert sum(map(len, logs.split("test"))) == before[before.week == 2].user_id.nunique()


def test_the_real_interactions_are_those_of_the_scored_table(kuairand):
    given = pq.read_table(kuairand / "kuairand_scored.parquet").drop(list(job.TASKS))
    found = interactions(kuairand / "kuairand_pure").select(given.column_names).cast(given.schema)
    order = [(name, "ascending") for name in given.column_names]
    assert found.sort_by(order).equals(given.sort_by(order))


def test_a_folder_without_the_files_is_refused(tmp_path):
    with pytest.raises(InputError, match="no file log_standard"):
        job.prepare(tmp_path, tmp_path)
