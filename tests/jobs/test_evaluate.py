import json

import numpy as np
import pytest

import drem_tf
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.jobs.evaluate import evaluate

WORLD = {"items": 10, "tasks": 2}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    logs = drem_tf.simulate(3000, **WORLD)
    return drem_tf.fit(logs.table, logs.config, tmp_path_factory.mktemp("fit"))


@pytest.fixture(scope="module")
def frame():
    """New logs of the same world, without the columns that only training reads."""
    logs = drem_tf.simulate(1500, first_request=3000, **WORLD)
    return logs.table.to_pandas().drop(columns=["time", "simulated_answer"])


def changed(result):
    return {(figure["column"], figure["figure"]) for figure in result.results["drift"] if figure["changed"]}


def test_new_logs_get_the_same_report_also_on_an_object_store(fitted, frame):
    result = evaluate(fitted.model, frame, "memory://result")
    stored = json.loads(files.read("memory://result/metrics.json"))
    assert stored == result.results
    assert stored["evaluation"].keys() == fitted.results["evaluation"].keys()
    assert (result.accepted, stored["evaluation"]["requests"], changed(result)) == (True, 1500, set())
    assert result.table().loc["pvtr", "low"] > 0
    assert "No input, feedback rate or GAUC has changed." in files.read(result.report).decode()


def test_what_has_drifted_is_named(fitted, frame):
    rng = np.random.default_rng(0)
    drifted = frame.assign(
        pctr=frame.pctr / 2,
        pvtr=rng.permutation(frame.pvtr),
        category="new " + frame.category,
        duration=frame.duration.where(rng.random(len(frame)) < 0.7) * 3,
    )
    result = evaluate(fitted.model, drifted)
    assert changed(result) >= {
        ("pctr", "mean prediction"),
        ("category", "unseen share"),
        ("duration", "share missing"),
        ("duration", "mean percentile"),
    }
    assert not {column for column, _ in changed(result)} & {"item_id", "age", "activity"}
    assert any("'pvtr' does not beat chance" in reason for reason in result.reasons)
    assert result.report is None


def test_other_weights_and_another_production_can_be_judged(fitted, frame):
    config = drem_tf.Config.parse(fitted.results["config"]).replace(data={"formula": "pctr"})
    first, second = (
        evaluate(fitted.model, frame, config=config, weights={name: 0}) for name in ("pvtr", "pctr")
    )
    assert first.table().model["pctr"] > second.table().model["pctr"]
    assert first.table().model["weighted mean"] == first.table().model["pctr"]
    assert first.table().production["pctr"] == first.results["evaluation"]["own_feedback_gauc"]["pctr"]


def test_other_labels_get_heads_of_their_own(fitted, frame):
    config = drem_tf.Config.parse(fitted.results["config"]).replace(tasks={"pvtr": {"label": "click"}})
    calibration = evaluate(fitted.model, frame, config=config).results["evaluation"]["calibration"]
    assert calibration["pvtr"]["after"]["ratio"] == pytest.approx(1, abs=0.02)


def test_mistakes_are_refused_and_nothing_is_overwritten(fitted, frame):
    config, folder = drem_tf.Config.parse(fitted.results["config"]), fitted.report.removesuffix("report.html")
    with pytest.raises(InputError, match="The model reads 'duration'"):
        evaluate(fitted.model, frame, config=config.replace(features={"numeric": []}))
    with pytest.raises(InputError, match="no column 'click'"):
        evaluate(fitted.model, frame.drop(columns="click"))
    with pytest.raises(InputError, match=r"^data\.formula"):
        evaluate(fitted.model, frame, config=config.replace(data={"formula": "ln(pctr - 1)"}))
    with pytest.raises(InputError, match="belongs to `drem fit`"):
        evaluate(fitted.model, frame, folder)
