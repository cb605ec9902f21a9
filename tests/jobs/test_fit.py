import numpy as np
import pytest

import drem_tf
from drem_tf import evaluation
from drem_tf.evaluation import names

pytestmark = pytest.mark.slow


def test_a_dataframe_becomes_a_ranker_and_its_scores(tmp_path):
    logs = drem_tf.simulate(800, (5, 8), tasks=3)
    frame = logs.table.to_pandas().sample(frac=1, random_state=0)
    config = {
        "data": {"request": "request_id"},
        "tasks": {name: {"variance": 0.2} for name in logs.config.tasks},
    }
    fitted = drem_tf.fit(frame, config, tmp_path)
    assert fitted.accepted

    scored = fitted.score(frame, explain=True)
    assert scored.index.equals(frame.index)
    assert list(scored)[:2] == ["score", "rank"]
    np.testing.assert_allclose(scored.iloc[:, 2:].sum(axis=1), scored["score"], atol=1e-4)
    np.testing.assert_allclose(
        scored.sort_index()["score"], drem_tf.ServedModel(tmp_path)(logs.requests), atol=1e-5
    )


def test_on_real_logs_the_default_keeps_the_order_and_beats_base_under_noise(kuairand, tmp_path):
    data, config = kuairand / "kuairand_scored.parquet", drem_tf.Config.load(kuairand / "kuairand.toml")
    default = drem_tf.fit(data, config, tmp_path / "default")
    base = drem_tf.fit(data, config.choosing(method="base"), tmp_path / "base")
    assert default.accepted

    def shaken(outcome):
        return outcome.results["evaluation"]["measures"][names.SHAKEN_GAUC]["values"]["model"]["mean"]

    assert shaken(default) > shaken(base) + 0.005
    noise = drem_tf.NoiseModel.from_dict(default.results["noise"])
    scorers = {"model": drem_tf.ServedModel(default.model)}
    whole = evaluation.measure(
        drem_tf.load_requests(data, config), scorers, noise, strengths=(), for_report=False
    )
    assert whole.values(names.gauc_at(0), "model").mean >= 0.79


def test_an_upstream_that_broke_is_refused_although_few_requests_test_it(tmp_path):
    logs = drem_tf.simulate(4000, 8, tasks=2, shown=None, exposure="random", features=False)
    frame = logs.table.to_pandas()
    frame["split"] = np.where(frame.index < 80, "test", "train")
    config = logs.config.replace(data={"split": "split"}).choosing("sum")
    assert drem_tf.fit(frame, config, tmp_path).accepted
    frame["pctr"] = np.random.default_rng(0).permutation(frame["pctr"])
    (reason,) = drem_tf.fit(frame, config, tmp_path).results["verdict"]["reasons"]
    assert "'pctr' does not beat chance" in reason
