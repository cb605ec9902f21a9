import sys

import numpy as np
import pandas as pd
import pytest
import tomli

from drem_tf.config import Config
from drem_tf.data.draft import draft
from drem_tf.data.logs import load
from drem_tf.data.simulator import simulate
from drem_tf.errors import InputError


def drafted(frame, tmp_path, **options):
    """The draft for a CSV file of `frame`, which must be able to read that file."""
    frame.to_csv(tmp_path / "a.csv", index=False, **options)
    config = Config.parse(tomli.loads(draft(tmp_path / "a.csv")))
    assert load(tmp_path / "a.csv", config).table.num_rows == len(frame)
    return config


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    a, b = rng.beta(2, 2, 4000), rng.beta(1, 8, 4000)
    first, second = rng.random(4000) < a, rng.random(4000) < b
    return pd.DataFrame({"QueryID": np.arange(4000) // 8, "a 1": a, 'b"é': b, "n": second, "m": first})


def test_kuairand_comes_out_as_its_own_config(kuairand):
    found = Config.parse(tomli.loads(draft(kuairand / "kuairand_scored.parquet")))
    given = Config.load(kuairand / "kuairand.toml").replace(data={"time": "time_ms"})
    assert (found.data, found.tasks, found.evaluation) == (given.data, given.tasks, given.evaluation)
    assert sorted(found.inputs) == sorted(given.inputs)


def test_a_production_log_has_its_roles_found(tmp_path):
    simulation = simulate(500, replicas=1)
    found = drafted(simulation.table.to_pandas(), tmp_path, sep=";", decimal=",")
    assert found.tasks == simulation.config.tasks
    assert (found.data.shown, found.data.position, found.data.time) == ("shown", "position", "time")
    assert found.data.baseline == "production_score"


def test_stray_spaces_in_cells_change_nothing(tmp_path, frame):
    frame = frame.assign(tab=np.array(["a", "b"])[frame.QueryID % 2])
    spaced = frame.assign(tab=frame.tab + np.array(["", " "])[frame.index % 2])
    clean = drafted(frame, tmp_path)
    assert clean.evaluation.slices == ("tab",)
    assert drafted(spaced, tmp_path) == clean


def test_labels_are_paired_by_the_data_where_names_say_nothing(tmp_path, frame):
    found = drafted(frame.assign(coin=np.arange(4000) % 2), tmp_path)
    assert found.data.request == "QueryID"
    assert {name: task.label for name, task in found.tasks.items()} == {"a 1": "m", 'b"é': "n"}


def test_a_prediction_without_feedback_is_given_none(tmp_path, frame):
    found = drafted(frame.assign(m=np.arange(4000) % 2), tmp_path)
    assert found.tasks["a 1"].label is None


def test_outcomes_are_not_offered_as_features(tmp_path, frame):
    rng = np.random.default_rng(1)
    outcomes = {
        "watch_duration": rng.integers(100, size=4000),
        "duration": rng.integers(10, size=4000) + 20 * frame.m,
        "mood": np.where(frame.n, "glad", "sad"),
        "x7": rng.integers(100, size=4000),
    }
    known = {"price": rng.integers(100, size=4000), "shelf": rng.choice(list("abc"), 4000)}
    found = drafted(frame.assign(**outcomes, **known), tmp_path)
    assert (found.features.numeric, found.features.categorical) == (("price",), ("shelf",))


def test_kinds_and_variances_are_read_from_names(tmp_path, frame):
    a = frame["a 1"]
    columns = {"click_logit": np.log(a / (1 - a)), "click": frame.m, "pred_watch_time": 50 * a}
    columns |= {"watch_time": 70 * a, "pltr": a / 9, "pltr_var": a / 5}
    found = drafted(frame[["QueryID"]].assign(**columns), tmp_path)
    assert {name: (t.kind, t.label, t.variance) for name, t in found.tasks.items()} == {
        "click_logit": ("logit", "click", None),
        "pred_watch_time": ("amount", "watch_time", None),
        "pltr": ("probability", None, "pltr_var"),
    }


def test_a_table_without_predictions_is_refused(tmp_path, frame):
    with pytest.raises(InputError, match=r"holds predictions.*QueryID, m"):
        drafted(frame[["QueryID", "m"]], tmp_path)


@pytest.mark.parametrize("files", [1, 30])
def test_a_table_sorted_by_split_and_day_keeps_both(tmp_path, frame, monkeypatch, files):
    monkeypatch.setattr(sys.modules["drem_tf.data.draft.sample"], "_ROWS", 800)
    late = frame.index >= 2000
    frame = frame.assign(
        split=np.where(late, "train", "test"), date=np.where(late, "2026-03-02", "2026-03-01")
    )
    for number, rows in enumerate(np.array_split(frame.index, files)):
        frame.iloc[rows].to_parquet(tmp_path / f"{number:02d}.parquet", index=False)
    text = draft(tmp_path)
    assert "Drafted from 800 rows" in text
    assert tomli.loads(text)["data"] == {"request": "QueryID", "split": "split", "time": "date"}
