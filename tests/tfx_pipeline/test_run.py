"""One folder, run after run. The first run is shared; each later test starts from a copy of what it left."""

import json
import os
import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import tensorflow_model_analysis as tfma

from drem_tf import evaluation, serving
from drem_tf.cli.main import main
from drem_tf.config import Config
from drem_tf.data import grouping, splits
from drem_tf.data.logs import Logs
from drem_tf.errors import InputError
from drem_tf.models import FeatureStatistics, Ranker
from drem_tf.noise import NoiseModel, measure_noise
from drem_tf.training import train
from tests.beam import tables
from tests.tfx_pipeline import runs
from tests.tfx_pipeline.runs import DATA_STEPS, MODEL_STEPS
from tfx_pipeline import examples, progress, runner

pytestmark = pytest.mark.slow

NAMES = {"pctr": "click rate", "category": "类别", "duration": "Länge (s)"}


def awkward_logs():
    """Names with spaces and other letters, missing values, a line break, and a feature with no vocabulary."""
    table, config = tables.small_logs()
    gaps = np.arange(len(table)) % 17 == 0
    for name in "pvtr", "duration":
        table = tables.replaced(table, name, pa.array(table[name].to_numpy(), mask=gaps))
    table = tables.replaced(
        table, "category", pa.array([f"{c}\n" for c in table["category"].to_pylist()], mask=gaps)
    )
    table = table.append_column("token", pa.array(np.arange(len(table)).astype(str)))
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
    [requests] = examples.Chunks(examples.files_in(str(folder)), first.config)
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
    assert first.outcome.results["census"] == first.logs.census.to_dict()


def test_the_noise_is_measured_on_the_training_split_alone(first):
    expected = measure_noise(first.logs.split("train"), first.config)
    tables.assert_same_json(first.outcome.results["noise"], expected.to_dict())


def test_transforms_analyzers_give_the_statistics_of_fit(first):
    ours = Ranker.load(runs.artifact(first.out, "Trainer", "model") / "ranker.keras").statistics
    theirs = FeatureStatistics.of(first.logs.split("train"), first.config)
    assert ours.vocabularies == theirs.vocabularies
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
    scores = model.run("examples", {"examples": np.array(examples.encode(requests), object)})["scores"]
    real = np.arange(scores.shape[1]) < requests.sizes[:, None]
    np.testing.assert_allclose(scores[real], model(requests), atol=1e-5)


def test_an_unchanged_rerun_is_cached_and_pushes_nothing(first, again):
    before = runs.served(first.out)
    (first.out / "report.html").unlink()
    assert again() == first.outcome
    assert runs.executed(first.out)[-1] == {"Pusher"}
    assert runs.served(first.out) == before
    assert (first.out / "report.html").exists()


def test_an_emptied_serving_folder_is_filled_again_from_the_cache(first, again):
    shutil.rmtree(first.out / "serving")
    assert again().model == first.outcome.model
    assert runs.executed(first.out)[-1] == {"Pusher"}


def test_another_seed_keeps_the_data_steps_and_going_back_pushes_the_first_model_again(first, again):
    lines = []
    with mock.patch.object(progress.log, "info", lambda message, *values: lines.append(message % values)):
        second = again(training={"seed": 1}, evaluation={"tolerance": 0.05})
    assert sorted(line.split(":")[0] for line in lines) == sorted(DATA_STEPS | MODEL_STEPS)
    assert {line.split(":")[0] for line in lines if line.endswith(": unchanged")} == DATA_STEPS
    assert runs.executed(first.out)[-1] == MODEL_STEPS
    assert second.results["verdict"]["rival"] == "incumbent"
    assert again(training={"seed": 1}, evaluation={"tolerance": 0.05}) == second
    third = again()
    assert runs.executed(first.out)[-2:] == [{"Pusher"}, {"Evaluator", "Pusher"}]
    assert runs.versions(first.out) == [1, 2, 3]
    assert serving.read_config(third.model) == first.config


def test_a_worse_model_is_refused_with_a_report_and_the_serving_folder_untouched(first, again, monkeypatch):
    def upside_down(*args, **options):
        ranker, history = train(*args, **options)
        monkeypatch.setattr(type(ranker), "rank", lambda self, items: -rank(self, items))
        return ranker, history

    rank, before = Ranker.rank, runs.served(first.out)
    monkeypatch.setattr("drem_tf.training.train", upside_down)
    outcome = again(model={"method": "base"})
    assert runs.executed(first.out)[-1] == MODEL_STEPS
    assert (outcome.accepted, outcome.model) == (False, None)
    assert "GAUC under the estimated noise" in " ".join(outcome.results["verdict"]["reasons"])
    assert json.loads((first.out / "metrics.json").read_text()) == outcome.results
    assert runs.served(first.out) == before


def test_a_model_that_would_fail_in_the_server_is_not_pushed(first, again, monkeypatch):
    monkeypatch.setattr(serving, "check", lambda folder: ["It fails when batched."])
    shutil.rmtree(first.out / "pipeline/Evaluator")
    shutil.rmtree(first.out / "serving")
    assert again().results["verdict"]["reasons"] == ["It fails when batched."]
    assert not (first.out / "serving").exists()


def test_other_tasks_and_features_redo_everything_and_end_in_a_verdict(first, again, tmp_path):
    """A task is gone, a number has become text, and a slice is now a numeric feature too."""
    words = pa.array(np.where(first.table["Länge (s)"].to_numpy() > 20, "long", "short"))
    table = tables.replaced(first.table, "Länge (s)", words)
    table = table.append_column("tier", pa.array(["1", "2.5", None, "True", "NA"] * len(table))[: len(table)])
    config = first.config.replace(
        features={"categorical": ["Länge (s)"], "numeric": ["tier"]}, evaluation={"slices": ["tier"]}
    ).model_copy(update={"tasks": {"pvtr": first.config.tasks["pvtr"]}})
    outcome = runner.run(tables.write(table, tmp_path), config, first.out)
    assert runs.executed(first.out)[-1] == DATA_STEPS | MODEL_STEPS
    assert outcome.model == str(first.out / "serving/2")
    assert outcome.results["verdict"]["rival"] == "sum_of_logits"
    assert "'Länge (s)'" in outcome.results["verdict"]["notes"][0]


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
    ],
)
def test_a_mistake_ends_the_command_before_any_component_runs(first, tmp_path, capfd, task, more, message):
    (tmp_path / "c.toml").write_text(f'data.request = "request_id"\ntasks.{task} = {{}}')
    paths = ["--data", first.data, "--config", tmp_path / "c.toml", "--out", tmp_path]
    assert main(["run", "-v", *map(str, paths), *more]) == 2
    assert message in capfd.readouterr().err
    assert not (tmp_path / "pipeline").exists()
