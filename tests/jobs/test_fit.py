import json
import os
import random
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tomli
from hypothesis import example, given, settings
from hypothesis import strategies as st

import drem_tf
from drem_tf.cli.main import main
from drem_tf.serving import versions
from tests.jobs.folders import contents, in_use

pytestmark = pytest.mark.slow

TOML = """
data = { request = "request_id", user = "user_id", shown = "shown", position = "position", split = "split" }
tasks = { pctr = { label = "click" }, pvtr = { label = "view" } }
features = { numeric = ["hint", "useless"] }
"""
CONFIG = drem_tf.Config.parse(tomli.loads(TOML))


def logs_of(day, fault=None, requests=3000):
    frame = drem_tf.simulate(requests, (5, 8), tasks=2, first_request=requests * day).table.to_pandas()
    draws, tested = np.random.default_rng(day), np.arange(len(frame)) < len(frame) / 3
    tested = frame["request_id"].isin(frame["request_id"][tested])
    frame = frame.assign(useless=draws.random(len(frame)), hint=draws.integers(0, 2, len(frame)))
    frame["split"] = np.where(tested, "test", "train")
    if fault == "leak":  # A feature gives the label away in training only, so the model learns to rank by it.
        frame["hint"] = frame["hint"].where(tested, frame["click"])
    if fault == "dead labels":
        frame[["click", "view"]] *= 0
    if fault == "shuffled":
        frame["pctr"] = draws.permutation(frame["pctr"])
    if fault == "constant":
        frame["pvtr"] = 0.5
    return frame


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A good fit of shuffled rows, with the state of the process on both sides of it."""

    def state():
        return dict(os.environ), random.getstate(), np.random.get_state()[1].tolist()

    frame, out, epochs = logs_of(0).sample(frac=1, random_state=0), tmp_path_factory.mktemp("fit"), []
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: epochs.append(epoch))
    before = state()
    fitted = drem_tf.fit(frame, CONFIG, out, callbacks=[callback])
    return SimpleNamespace(frame=frame, out=out, fitted=fitted, states=(before, state()), epochs=epochs)


@pytest.fixture
def out(first, tmp_path):
    """A copy of the first fit's folder."""
    return shutil.copytree(first.out, tmp_path / "out")


def test_a_dataframe_becomes_a_published_model_and_its_scores(first):
    assert (first.fitted.accepted, first.fitted.model) == (True, str(first.out / "serving/1"))
    scored = first.fitted.score(first.frame, explain=True)
    assert scored.index.equals(first.frame.index)
    assert scored[["score", "rank"]].equals(drem_tf.load(first.out).score(first.frame))
    np.testing.assert_allclose(scored.iloc[:, 2:].sum(axis=1), scored["score"], atol=1e-4)


def test_the_result_prints_briefly_and_shows_a_table(first):
    assert len(repr(first.fitted)) < 600 and "serving/1" in repr(first.fitted)
    assert "<table" in first.fitted._repr_html_()
    assert {"pctr", "pvtr"} < set(first.fitted.table().index)


def test_the_callers_generators_and_environment_are_left_alone(first):
    assert first.states[0] == first.states[1]


def test_callbacks_see_every_epoch(first):
    assert first.epochs == list(range(len(first.fitted.history()))) != []


def test_the_command_exits_with_3_for_a_worse_model_and_force_publishes_it(out, tmp_path, capfd):
    logs_of(1, "leak").to_parquet(data := tmp_path / "logs.parquet")
    (config := tmp_path / "config.toml").write_text(TOML)
    words, before = ["fit", "--data", str(data), "--config", str(config), "--out", str(out)], in_use(out)
    assert main(words) == 3
    assert "refused/report.html" in capfd.readouterr().out.replace("\n", "")
    assert in_use(out) == before
    assert main([*words, "--force"]) == 0
    assert json.loads((out / "metrics.json").read_text())["verdict"]["forced"]
    assert "--force" in (out / "report.html").read_text()


def test_the_incumbent_is_scored_on_a_dropped_column_and_cannot_be_passed_without_it(first, out):
    before, narrower = in_use(out), CONFIG.replace(features={"numeric": ["hint"]})
    worse = drem_tf.fit(logs_of(1, "leak"), narrower, out)
    assert "behind the incumbent model" in " ".join(worse.reasons)
    assert "'useless' is gone" in worse.results["verdict"]["notes"][-1]
    assert "refused" in repr(worse)
    expected = drem_tf.load(out / "refused").score(first.frame)

    blind = drem_tf.fit(first.frame.drop(columns="useless"), narrower, out)
    assert "needs 'useless'" in " ".join(blind.reasons)
    assert in_use(out) == before
    assert worse.score(first.frame).equals(expected)  # Although the second has taken its folder.


@settings(max_examples=1)
@given(st.permutations(["dead labels", "shuffled", None, "constant"]))
def test_after_good_and_bad_days_the_served_model_is_that_of_the_last_good_one(
    first, tmp_path_factory, faults
):
    out = shutil.copytree(first.out, tmp_path_factory.mktemp("days") / "out")
    served = first.fitted.results
    for day, fault in enumerate(faults, 1):
        fitted = drem_tf.fit(logs_of(day, fault), CONFIG, out)
        assert fitted.accepted == (fault is None), fault
        served = served if fault else fitted.results
        assert versions.read_extra(versions.latest(out / "serving"), "metrics.json") == served


def test_forgetting_the_data_is_refused_before_anything_is_written(out, capfd):
    before = contents(out)
    for command in "fit", "run", "compare":
        assert main([command, "--out", str(out)]) == 2
        assert ("belongs to" if command == "compare" else "is a model of real logs") in capfd.readouterr().err
    assert contents(out) == before


USES = [("features", "categorical"), ("evaluation", "slices"), ("noise", "segments")]


@settings(max_examples=2)
@given(
    st.sampled_from(["email", "device", "country"]),
    st.sets(st.sampled_from(USES), min_size=1),
    st.sampled_from([1, 5]),
    st.booleans(),
)
@example("category", set(USES), 5, True)
def test_no_value_that_belongs_to_one_user_is_in_any_output(tmp_path_factory, column, uses, min_count, heavy):
    frame, out = logs_of(0, requests=1000), tmp_path_factory.mktemp("private")
    frame["user_id"] = "s3cret-user-" + frame["user_id"].astype(str)
    if heavy:  # One user has a third of the requests, in every split.
        frame.loc[frame.groupby("request_id").ngroup() % 3 == 0, "user_id"] = "s3cret-user"
    frame["request_id"] = "s3cret-request-" + frame["request_id"].astype(str)
    frame[column] = frame["user_id"] + "@example.org"
    config = CONFIG.replace(**{section: {setting: [column]} for section, setting in uses})
    drem_tf.fit(frame, config.replace(features={"min_count": min_count}), out)
    assert [path for path, content in contents(out).items() if b"s3cret" in content] == []


def test_on_real_logs_the_default_is_accepted_and_ahead_of_the_product_formula(kuairand, tmp_path):
    fitted = drem_tf.fit(kuairand / "kuairand_scored.parquet", kuairand / "kuairand.toml", tmp_path)
    assert fitted.accepted
    assert fitted.results["evaluation"]["measures"]["feedback_gauc"]["leads"]["product"]["mean"] > 0.005


def test_an_upstream_that_broke_is_refused_although_few_requests_test_it(tmp_path):
    logs = drem_tf.simulate(4000, 8, tasks=2, shown=None, exposure="random", features=False)
    frame = logs.table.to_pandas()
    frame["split"] = np.where(frame.index < 80, "test", "train")
    config = logs.config.replace(data={"split": "split"}).choosing("sum")
    assert drem_tf.fit(frame, config, tmp_path).accepted
    frame["pctr"] = np.random.default_rng(0).permutation(frame["pctr"])
    (reason,) = drem_tf.fit(frame, config, tmp_path).results["verdict"]["reasons"]
    assert "'pctr' does not beat chance" in reason
