"""One folder, run after run. The first run is shared; each later test starts from a copy of what it left."""

import json
import os
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_model_analysis as tfma

from drem_tf import evaluation, serving
from drem_tf.cli.main import main
from drem_tf.config import Config
from drem_tf.data import grouping, splits
from drem_tf.data.logs import Logs
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel, measure_noise
from tests.beam import tables
from tests.beam.docstrings import run_examples
from tests.tfx_pipeline import runs
from tests.tfx_pipeline.runs import DATA_STEPS, MODEL_STEPS
from tfx_pipeline import runner, tf_examples

pytestmark = pytest.mark.slow

SECRET = "s3cret-of-"
NAMES = {"pctr": "click rate", "category": "类别", "duration": "Länge (s)"}


def awkward_logs():
    """Names with spaces and other letters, missing values, a line break, and a feature that is private."""
    table, config = tables.small_logs()
    gaps = np.arange(len(table)) % 17 == 0
    for name in "pvtr", "duration":
        table = tables.replaced(table, name, pa.array(table[name].to_numpy(), mask=gaps))
    table = tables.replaced(
        table, "category", pa.array([f"{c}\n" for c in table["category"].to_pylist()], mask=gaps)
    )
    table = table.append_column(
        "token", pa.array([f"{SECRET}{user}" for user in table["user_id"].to_pylist()])
    )
    config = config.replace(evaluation={"tolerance": 0.05, "guard_tolerance": 0.05})
    text = config.replace(features={"categorical": ["category", "token"]}).model_dump_json()
    for old, new in NAMES.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    return table.rename_columns([NAMES.get(name, name) for name in table.column_names]), Config.from_json(
        text
    )


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder, (table, config) = tmp_path_factory.mktemp("run"), awkward_logs()
    data, out = tables.write(table, folder / "logs"), folder / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "SHARD_ROWS", tables.SHARD_ROWS)
        outcome = runner.run(data, config, out)
    shutil.copytree(out, folder / "as it was")
    with Logs(table, config) as logs:
        yield SimpleNamespace(data=data, table=table, config=config, out=out, outcome=outcome, logs=logs)


@pytest.fixture
def again(first):
    """Runs into the first run's folder, which is then put back as that run left it."""
    yield lambda **sections: runner.run(first.data, first.config.replace(**sections), first.out)
    shutil.rmtree(first.out)
    shutil.copytree(first.out.parent / "as it was", first.out)


def split_of(first, name):
    folder = runs.artifact(first.out, "ExampleGen", "examples") / f"Split-{name}"
    [requests] = tf_examples.ExampleReader(tf_examples.files_in(str(folder)), first.config)
    return requests


def test_every_component_runs_and_the_model_is_pushed_with_what_made_it(first):
    assert runs.executed(first.out) == [DATA_STEPS | MODEL_STEPS]
    assert first.outcome.accepted
    assert first.outcome.model == str(first.out / "serving/1")
    assert serving.read_config(first.outcome.model) == first.config
    assert serving.read_extra(first.outcome.model, "metrics.json") == first.outcome.results
    assert serving.read_extra(first.outcome.model, "noise.json") == first.outcome.results["noise"]
    assert "click rate" in (first.out / "report.html").read_text()


@pytest.mark.parametrize("name", splits.SPLITS)
def test_the_splits_are_those_of_fit_with_no_request_cut_or_lost(first, name):
    ours, [theirs] = split_of(first, name), first.logs.split(name)
    np.testing.assert_equal(ours.offsets, theirs.offsets)
    np.testing.assert_equal(ours.table.drop(["time"]).to_pydict(), theirs.table.drop(["time"]).to_pydict())
    assert first.outcome.results["census"] == first.logs.table_counts.to_dict()


def test_the_noise_is_measured_on_the_training_split_alone(first):
    expected = measure_noise(first.logs.split("train"), first.config)
    tables.assert_same_json(first.outcome.results["noise"], expected.to_dict())


def test_transforms_analyzers_give_the_statistics_of_fit(first):
    ours = Ranker.load(runs.artifact(first.out, "Trainer", "model") / "ranker.keras").statistics
    theirs = FeatureStatistics.of(first.logs.split("train"), first.config)
    assert (ours.vocabularies, ours.edges) == (theirs.vocabularies, theirs.edges)
    assert ours.vocabularies["类别"] and not ours.vocabularies["token"]
    tables.assert_same_json([ours.means, ours.variances], [theirs.means, theirs.variances], 1e-5)


def test_tfma_holds_the_librarys_gauc_and_gives_the_blessing(first):
    scorers = {"model": serving.ServedModel(first.out)}
    noise = NoiseModel.from_dict(first.outcome.results["noise"])
    measured = evaluation.measure_all(first.logs.split("test"), scorers, noise, first.config)
    output = str(runs.artifact(first.out, "Evaluator", "evaluation"))
    metrics = tfma.load_eval_result(output).get_metrics_for_slice()
    for name in "gauc_estimated_noise", "feedback_gauc":
        assert metrics[name]["doubleValue"] == pytest.approx(measured.values(name, "model").mean)
    assert tfma.load_validation_result(output).validation_ok
    assert os.listdir(runs.artifact(first.out, "Evaluator", "blessing")) == ["BLESSED"]


def test_the_export_scores_the_pipelines_own_examples(first):
    model, requests = serving.ServedModel(first.out), split_of(first, "test")
    scores = model.run("examples", {"examples": np.array(tf_examples.encode(requests), object)})["scores"]
    real = np.arange(scores.shape[1]) < requests.sizes[:, None]
    np.testing.assert_allclose(scores[real], model(requests), atol=1e-5)


def test_an_unchanged_rerun_is_cached_and_pushes_nothing(first, again):
    before = runs.in_use(first.out)
    (first.out / "report.html").unlink()
    assert again() == first.outcome
    assert runs.executed(first.out)[-1] == {"Pusher"}
    assert runs.in_use(first.out) == before


def test_the_example_in_help_fills_an_emptied_serving_folder_from_the_cache(first, again, monkeypatch):
    shutil.rmtree(first.out / "serving")
    monkeypatch.chdir(first.out.parent)
    run_examples(runner, config=first.config)
    assert runs.executed(first.out)[-1] == {"Pusher"}


def test_no_users_value_is_in_a_file_that_ships_or_in_the_statistics(first):
    for path, content in runs.contents(first.out).items():
        assert SECRET.encode() not in content or re.search("/ExampleGen/(examples|counts)/", path), path


def test_another_seed_keeps_the_data_steps_and_going_back_publishes_the_first_model_again(first, again):
    with runs.progress() as lines:
        second = again(training={"seed": 1})
    started = [line.partition(":")[0] for line in lines if line.partition(":")[0] in DATA_STEPS | MODEL_STEPS]
    assert set(started) == runs.executed(first.out)[-1] == MODEL_STEPS | {"ExampleValidator"}
    assert (
        "Unchanged since an earlier run: ExampleGen, StatisticsGen, SchemaGen, NoiseGen, Transform" in lines
    )
    assert "incumbent" in second.results["evaluation"]["scorers"]
    assert second.results["anomalies"] == []
    assert again(training={"seed": 1}) == second
    third = again()
    assert runs.executed(first.out)[-2:] == [{"Pusher"}, {"ExampleValidator", "Evaluator", "Pusher"}]
    assert runs.versions(first.out) == [1, 2, 3]
    assert serving.read_config(third.model) == first.config


def test_a_model_that_would_fail_in_the_server_is_not_published(first, again, monkeypatch):
    monkeypatch.setattr(serving, "check", lambda folder: ["It fails when batched."])
    shutil.rmtree(first.out / "pipeline/Evaluator")
    shutil.rmtree(first.out / "serving")
    outcome = again()
    assert outcome.results["verdict"]["reasons"] == ["It fails when batched."]
    assert outcome.model == str(first.out / "refused")
    assert not (first.out / "serving").exists()


def test_other_inputs_are_judged_against_the_incumbent_and_wait_for_force(first, again, tmp_path, capfd):
    """A task and a feature are gone, and a slice is now a numeric feature too."""
    table = first.table.append_column(
        "tier", pa.array(["1", "2.5", None, "True", "NA"] * len(first.table))[: len(first.table)]
    )
    (tmp_path / "c.toml").write_text("""
        data = { request = "request_id", shown = "shown", position = "position" }
        tasks.pvtr.label = "view"
        features.numeric = ["tier"]
        evaluation.slices = ["tier"]
    """)
    paths = [
        "--data",
        tables.write(table, tmp_path / "logs"),
        "--config",
        tmp_path / "c.toml",
        "--out",
        first.out,
    ]
    before = runs.in_use(first.out)
    assert main(["run", "-v", *map(str, paths)]) == 3
    assert runs.in_use(first.out) == before
    results = json.loads((first.out / "refused/metrics.json").read_text())
    assert "incumbent" in results["evaluation"]["scorers"]
    assert results["config"]["features"]["numeric"] == ["tier"]
    assert all(name in results["verdict"]["reasons"][-1] for name in ("'click rate'", "'类别'", "'tier'"))

    assert main(["run", "-v", *map(str, paths), "--force"]) == 0
    assert runs.executed(first.out)[-1] == {"Pusher"}
    assert serving.read_extra(first.out / "serving/2", "metrics.json")["verdict"]["forced"]
    assert "serving/2" in capfd.readouterr().out
    [path] = tf_examples.files_in(
        max((first.out / "pipeline/ExampleGen/examples").iterdir(), key=lambda p: int(p.name)) / "Split-test"
    )
    records = np.array(list(tf.data.TFRecordDataset(path, "GZIP").as_numpy_iterator()), object)
    assert serving.ServedModel(first.out).run("examples", {"examples": records})["valid"].all()


def test_a_rewritten_file_is_read_again_and_its_mistake_is_the_users(first, again):
    path = first.data / "part-1.parquet"
    shutil.move(path, first.data.parent / "kept")
    try:
        values = np.full(first.table.num_rows, 7, np.float32)
        tables.write(tables.replaced(first.table, "pvtr", values), first.data.parent / "bad")
        shutil.move(first.data.parent / "bad" / path.name, path)
        with pytest.raises(
            InputError, match=r"part-1.parquet, row 1, column 'pvtr': 7.0 is outside .*kind\.$"
        ):
            again()
    finally:
        shutil.move(first.data.parent / "kept", path)


@pytest.mark.parametrize(
    ("task", "more", "message"),
    [
        ("pvtrr", [], "no column 'pvtrr'"),
        ("pvtr", ["--", "--runner=DaskRunner"], "wrong results without an error"),
        ("pvtr", ["--window", "7"], "a folder of logs a day"),
        ("pvtr", ["--window", "0"], "from 1 up"),
        ("pvtr", ["--artifacts", "memory://steps"], "TensorFlow cannot read there"),
    ],
)
def test_a_mistake_ends_the_command_before_any_component_runs(first, tmp_path, capfd, task, more, message):
    (tmp_path / "c.toml").write_text(f'data.request = "request_id"\ntasks.{task} = {{}}')
    paths = ["--data", first.data, "--config", tmp_path / "c.toml", "--out", tmp_path]
    assert main(["run", "-v", *map(str, paths), *more]) == 2
    assert message in capfd.readouterr().err
    assert not (tmp_path / "pipeline").exists()
