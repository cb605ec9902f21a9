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


def settings(config):
    return {name: (task.kind, task.label, task.weight) for name, task in config.tasks.items()}


def test_a_retrieval_run_has_a_raw_score(tmp_path, frame):
    run = pd.DataFrame(
        {"qid": frame.QueryID, "q0": "Q0", "doc_id": frame.index % 900, "rank": frame.index % 8}
    )
    run = run.assign(score=5 + 20 * frame["a 1"], run="bm25")
    assert settings(drafted(run, tmp_path, sep=" ")) == {"score": ("logit", None, 1)}
    assert settings(drafted(run.assign(rel=2 * frame.m), tmp_path)) == {"score": ("logit", "rel", 1)}
    beside = run.assign(pltr=frame['b"é'], like=frame.n, click=frame.m)
    assert settings(drafted(beside, tmp_path)) == {
        "score": ("logit", "click", 1),
        "pltr": ("probability", "like", 1),
    }
    assert drafted(beside.assign(score=30 * beside.pltr**2), tmp_path).data.baseline == "score"


def test_a_search_log_with_names_of_its_own(tmp_path, frame):
    rng, a = np.random.default_rng(2), frame["a 1"]
    hotel = rng.integers(200, size=4000)
    log = {
        "srch": frame.QueryID,
        "prop_id": hotel,
        "two_tower": 3 * a + rng.normal(size=4000) / 3,
        "lexical_score": 12 * a + rng.random(4000),
        "review_score": hotel % 40 / 10 + 1,
        "price_usd": rng.gamma(3, 40, 4000),
        "click_bool": frame.m,
        "seconds_on_page": np.where(frame.m, rng.gamma(2, 20, 4000), 0),
    }
    found = drafted(pd.DataFrame(log), tmp_path)
    assert settings(found) == dict.fromkeys(["two_tower", "lexical_score"], ("logit", "click_bool", 1))
    assert (found.data.request, found.inputs[2:]) == ("srch", ["prop_id", "price_usd"])


def test_a_shop_log_keeps_what_follows_a_click_out_of_the_features(tmp_path, frame):
    rng = np.random.default_rng(3)
    some = frame.m & (rng.random(4000) < 0.03)
    log = frame[["QueryID"]].assign(
        pctr=frame["a 1"], clicked=frame.m, p_refund=frame['b"é'], refunded=frame.n
    )
    log["payment_type"] = log["tender"] = np.where(some, rng.choice(["card", "cash"], 4000), None)
    log["basket_price"] = np.where(some, rng.integers(1, 99, 4000), 0)
    log["aisle"] = rng.choice(["a", "b", None], 4000)
    found = drafted(log, tmp_path)
    assert settings(found) == {
        "pctr": ("probability", "clicked", 1),
        "p_refund": ("probability", "refunded", -1),
    }
    assert found.inputs[2:] == ["aisle"]


@pytest.mark.parametrize("name", ["ewt", "pwatch_time", "ExpectedSeconds"])
def test_a_video_log_has_its_predicted_watch_time_found(tmp_path, frame, name):
    seconds = 50 * frame["a 1"]
    log = frame[["QueryID"]].assign(**{name: seconds, "watch_time": seconds * (0.5 + frame.m)})
    assert settings(drafted(log, tmp_path)) == {name: ("amount", "watch_time", 1)}


@pytest.mark.parametrize(("task", "label"), [("phate", "is_hate"), ("phtr", "x"), ("skip_prob", "skipped")])
def test_a_task_to_avoid_has_a_weight_below_zero(tmp_path, frame, task, label):
    log = frame.rename(columns={"a 1": "pvtr", "m": "finished", 'b"é': task, "n": label})
    found = drafted(log, tmp_path)
    assert settings(found) == {"pvtr": ("probability", "finished", 1), task: ("probability", label, -1)}
    assert "A task to avoid" in draft(tmp_path / "a.csv")


@pytest.mark.parametrize("user_is_logged", [True, False])
@pytest.mark.parametrize("people", [8, 150])
def test_nothing_that_identifies_a_person_is_drafted_whatever_its_name(
    tmp_path, frame, user_is_logged, people
):
    person = frame.QueryID % people
    spellings = {
        "contact": "person{}@example.com",
        "source": "10.0.0.{}",
        "k": "9f3a77c01be4{:04x}",
        "line": "+1 555 010 {:04d}",
        "session_token": "t{}",
        "device_id": "{}",
    }
    if user_is_logged or people > 12:
        spellings["who"] = "Name {}"
    log = frame.assign(**{name: person.map(text.format) for name, text in spellings.items()})
    log["country"] = np.where(frame.QueryID // people % 2, "fr", "jp")
    log["seller"] = [f"shop{row % 9}@example.com" for row in log.index]
    found = drafted(log.assign(user_id=person) if user_is_logged else log, tmp_path)
    assert (found.inputs[2:], found.evaluation.slices) == (["country"], ("country",))


def test_ids_that_start_again_are_drafted_with_the_day(tmp_path, frame):
    log = frame.assign(QueryID=frame.QueryID % 50, user_id=frame.QueryID, date=20240301 + frame.QueryID // 50)
    assert drafted(log, tmp_path).data.request == ("date", "QueryID")


def test_ids_that_start_again_are_drafted_with_the_time_if_there_is_no_user(tmp_path, frame):
    log = frame.assign(QueryID=frame.QueryID % 50, issued_at=1_700_000_000 + 1728 * frame.QueryID)
    assert drafted(log, tmp_path).data.request == ("issued_at", "QueryID")


@pytest.mark.parametrize("name", ["member_id", "seller_user_id", "did"])
def test_an_id_that_changes_within_each_request_is_not_its_user(tmp_path, frame, name):
    found = drafted(frame.assign(**{name: frame.index % 300}), tmp_path)
    assert (found.data.request, found.data.user, found.features.categorical) == ("QueryID", None, ())


def test_scores_are_told_from_outcomes_by_their_values(tmp_path, frame):
    a, rng = frame["a 1"], np.random.default_rng(4)
    log = frame[["QueryID"]].assign(pctr=a, click=frame.m, es_score=(1000 * a).astype(int))
    log = log.assign(quality_score=frame.m * a, dwell_score=a.where(frame.m), nsfw_prob=rng.random(4000))
    found = drafted(log.assign(session_duration=frame.QueryID % 50), tmp_path)
    assert settings(found) == {
        "pctr": ("probability", "click", 1),
        "es_score": ("logit", "click", 1),
        "nsfw_prob": ("probability", None, -1),
    }
    assert found.features.numeric == ()


def test_a_shops_propensities_and_risks_are_predictions(tmp_path, frame):
    log = frame.rename(
        columns={"a 1": "atb_propensity", "m": "bagged", 'b"é': "return_risk", "n": "sent_back"}
    )
    log = log.assign(shopper_ref=frame.QueryID % 90, style_code=frame.index % 70, tile_idx=frame.index % 8)
    found = drafted(log, tmp_path)
    assert settings(found) == {
        "atb_propensity": ("probability", "bagged", 1),
        "return_risk": ("probability", "sent_back", -1),
    }
    data = found.data
    assert (data.propensity, data.user, data.item, data.position) == (None, *log.columns[-3:])


def test_a_probability_and_its_label_need_no_known_name_beside_a_named_pair(tmp_path, frame):
    found = drafted(frame.rename(columns={"a 1": "pctr", "m": "click"}), tmp_path)
    assert settings(found) == {"pctr": ("probability", "click", 1), 'b"é': ("probability", "n", 1)}


@pytest.mark.parametrize("layout", ["lists", "structs"])
def test_a_row_per_request_is_drafted_like_a_row_per_candidate(tmp_path, frame, layout):
    frame = frame.rename(columns={"a 1": "pctr"}).assign(video_id=frame.index % 70)
    groups = frame.groupby("QueryID")
    if layout == "lists":
        nested = groups.agg(list)
    else:
        nested = groups.apply(lambda rows: rows.iloc[:, -5:].to_dict("records")).to_frame("items")
    nested.assign(embedding=[[0.5, 0.25]] * 500).to_parquet(tmp_path / "a.parquet")
    found = Config.parse(tomli.loads(draft(tmp_path / "a.parquet")))
    assert found == drafted(frame, tmp_path)
    assert load(tmp_path / "a.parquet", found).table.equals(load(tmp_path / "a.csv", found).table)


def test_the_encoding_is_kept_in_the_draft(tmp_path, frame):
    frame.to_csv(tmp_path / "a.csv", encoding="utf-16", index=False)
    assert tomli.loads(draft(tmp_path / "a.csv", "utf-16"))["data"]["encoding"] == "utf-16"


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
