import json
import logging
import shutil

import numpy as np
import pytest
from rich.console import Console

from drem_tf import evaluation, serving
from drem_tf.data.logs import Logs
from drem_tf.data.simulator import simulate
from drem_tf.errors import InputError
from drem_tf.jobs.compare.job import compare
from drem_tf.noise import measure_noise
from drem_tf.report import terminal

pytestmark = pytest.mark.slow

LOGS = simulate(400, (5, 8), tasks=2, shown=4)
CONFIG = LOGS.config.replace(training={"epochs": 2, "batch_items": 256})
METHODS = ["borda", "sum_tuned:drem", "lightgbm", "feedback"]
OPTIONS = {"seeds": 2, "budget": 2, "strengths": [1]}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    out = tmp_path_factory.mktemp("compare")
    return out, compare(LOGS.table, CONFIG, out, METHODS, **OPTIONS)


def test_a_row_is_the_mean_of_its_stored_models_on_the_test_requests(compared):
    out, results = compared
    assert json.loads((out / "comparison.json").read_text()) == results
    with Logs(LOGS.table, CONFIG) as logs:
        noise = measure_noise(logs.split("train"), CONFIG)
        models = {
            path: serving.ServedModel(path) for path in results["contenders"]["sum_tuned:drem"]["models"]
        }
        measured = evaluation.measure_all(logs.split("test"), models, noise, CONFIG, strengths=[1])
    rows = results["measures"]["gauc_sd_1"]["rows"]
    row = rows["sum_tuned:drem"]
    assert row["mean"] == pytest.approx(np.mean([measured.values("gauc_sd_1", m).mean for m in models]))
    assert row["lead"] == pytest.approx(row["mean"] - rows["borda"]["mean"])
    assert row["interval"][0] < row["lead"] < row["interval"][1]
    assert results["measures"]["feedback_gauc"]["rows"]["lightgbm"]["mean"] > 0.5


def test_the_result_prints_briefly_and_holds_the_formulas(compared):
    results = compared[1]
    frame = results.table()
    assert {"expected value", "searched formula", "production score"} < set(frame.index)
    assert frame.loc["feedback", "mean"] == results["measures"]["feedback_gauc"]["rows"]["feedback"]["mean"]
    assert len(repr(results).splitlines()) == len(frame) + 1
    assert len(results.plot().axes[0].get_yticks()) == len(frame)
    assert set(results["searched"]["weights"]) == set(CONFIG.tasks)


def test_each_method_with_anything_to_tune_gets_the_same_budget(compared):
    runs = {
        folder.name.split("-")[0]: len(list(folder.iterdir()))
        for folder in (compared[0] / "models").iterdir()
    }
    assert runs == {"borda": 2, "sum_tuned": 3, "lightgbm": 3, "feedback": 2}


def test_the_page_and_the_terminal_name_every_method(compared):
    console = Console(width=80, record=True)
    console.print(terminal.comparison_summary(compared[1]))
    for text in console.export_text(), (compared[0] / "report.html").read_text():
        assert all(name in text for name in [*METHODS, "NDCG", "MRR", "pctr"])


def test_a_second_call_trains_only_what_is_missing(compared, caplog):
    out, results = compared
    shutil.rmtree(results["contenders"]["lightgbm"]["models"][1])
    with caplog.at_level(logging.INFO, "drem_tf.jobs.compare"):
        again = compare(LOGS.table, CONFIG, out, METHODS, **OPTIONS)
    (trained,) = [record.getMessage() for record in caplog.records if record.name.endswith("runs")]
    assert trained.startswith("lightgbm: seed 1")
    assert again["measures"] == results["measures"]


def test_other_data_reuses_no_model(compared, tmp_path):
    other = simulate(400, (5, 8), seed=1, tasks=2, shown=4)
    shutil.copytree(compared[0], tmp_path, dirs_exist_ok=True)
    compare(other.table, CONFIG, tmp_path, ["borda"], seeds=1, budget=1, strengths=[])
    assert len(list((tmp_path / "models").glob("borda-*"))) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("dream", "Did you mean 'drem'"), ("mlp:bas", "Did you mean 'base'"), ("rrf:uame", "neural")],
)
def test_a_wrong_name_is_refused_before_any_training(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(LOGS.table, CONFIG, tmp_path, ["base", name], seeds=1, budget=1)
    assert not list(tmp_path.iterdir())
