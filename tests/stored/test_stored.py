"""What users stored with release 0.1.1 opens whole, and gives the scores that it gave then. See make.py."""

import contextlib
import json
import re
import sqlite3
import tarfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import drem_tf
from drem_tf import serving
from drem_tf.cli.main import main
from drem_tf.data.batching import per_row
from drem_tf.errors import InputError
from tests.stored.make import ROOT


def contents():
    with tarfile.open(Path(__file__).with_name("0.1.1.tar.xz")) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


@pytest.fixture
def stored(tmp_path):
    for name, content in contents().items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.replace(ROOT, bytes(tmp_path)))
    dump = tmp_path / "run/pipeline/metadata.sql"
    with contextlib.closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as database:
        database.executescript(dump.read_text())
    return tmp_path


def drem(*arguments):
    return main([str(argument) for argument in arguments])


def includes(now, then):
    """Whether every value that was stored is still there. Later releases may add others."""
    if isinstance(then, dict):
        return all(key in now and includes(now[key], value) for key, value in then.items())
    return now == then


def test_the_archive_holds_no_path_of_the_machine_that_made_it():
    assert not [
        name
        for name, content in contents().items()
        if re.search(rb"/(tmp|home|root|usr)/|site-packages", content)
    ]


def test_the_config_opens_with_its_settings_and_the_saved_model_keeps_its_method(stored):
    then = json.loads((stored / "facts.json").read_text())["config"]
    assert includes(serving.read_config(stored / "run/serving/1").model_dump(mode="json"), then)
    del then["model"]  # A config that names no model gets today's default.
    assert includes(drem_tf.Config.load(stored / "config.toml").model_dump(mode="json"), then)


def test_the_noise_file_opens_whole(stored):
    then = json.loads((stored / "noise.json").read_text())
    del then["version"]
    assert includes(json.loads(json.dumps(drem_tf.NoiseModel.load(stored / "noise.json").to_dict())), then)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_the_saved_model_scores_and_explains_as_it_did(stored, ending):
    then, new = pd.read_parquet(stored / "scored.parquet"), pd.read_parquet(stored / "new.parquet")
    assert new[["pvtr", "category", "duration"]].isna().any().all()
    new.to_csv(stored / "new.csv", index=False)
    assert not drem(
        "score",
        "--model",
        stored / "run",
        "--data",
        stored / f"new.{ending}",
        "--out",
        stored / "now.parquet",
        "--explain",
    )
    added = then.columns.difference(new.columns)
    np.testing.assert_allclose(pd.read_parquet(stored / "now.parquet")[added], then[added], atol=1e-5)


def test_the_keras_ranker_scores_as_it_did_and_can_be_exported_again(stored):
    then, ranker = (
        pd.read_parquet(stored / "scored.parquet"),
        drem_tf.Ranker.load(stored / "run/pipeline/Trainer/model/7/ranker.keras"),
    )
    requests = drem_tf.load_requests(then, ranker.config)
    expected = then.set_index(["request_id", "pctr"])["score"]
    expected = expected[
        list(zip(requests.text("request_id").to_pylist(), requests.numbers("pctr"), strict=True))
    ]
    [scores] = per_row(ranker.on_arrays, requests, ranker.config, {"scores": ()})
    np.testing.assert_allclose(scores, expected, atol=1e-5)

    serving.export(ranker, stored / "again", drem_tf.NoiseModel.load(stored / "noise.json"))
    again, old = serving.ServedModel(stored / "again"), serving.ServedModel(stored / "run")
    np.testing.assert_allclose(again(requests), expected, atol=1e-5)
    assert old.vocabularies == again.vocabularies == ranker.statistics.vocabularies
    assert serving.check(old) == []


def test_a_wrapped_keras_model_scores_as_it_did(stored):
    then = json.loads((stored / "facts.json").read_text())["wrapped"]
    model = keras.saving.load_model(stored / "wrapped.keras")
    np.testing.assert_allclose(model(np.float32(then["pxtrs"])), then["scores"], atol=1e-5)


def test_a_damaged_checkpoint_is_named(stored):
    (stored / "run/serving/1/variables/variables.index").write_bytes(b"")
    with pytest.raises(InputError, match="is damaged"):
        serving.ServedModel(stored / "run")


def test_the_old_model_can_be_evaluated(stored):
    assert not drem(
        "evaluate",
        "--model",
        stored / "run",
        "--data",
        stored / "logs/2026-01-02",
        "--out",
        stored / "judged",
    )
    assert "forecast" in json.loads((stored / "judged/metrics.json").read_text())["evaluation"]
    assert (stored / "judged/report.html").exists()


@pytest.mark.slow
def test_the_pipeline_folder_takes_another_day_with_its_model_as_the_incumbent(stored):
    from tfx_pipeline.runner import run

    first = (stored / "run/serving/1/saved_model.pb").read_bytes()
    outcome = run(stored / "logs", stored / "config.toml", stored / "run", window=7, force=True)
    lineage = serving.read_extra(stored / "run/serving/2", "lineage.json")
    assert lineage["incumbent"].startswith("1")
    assert sorted(lineage["days"]) == ["2026-01-01", "2026-01-02"]
    assert "incumbent" in outcome.results["evaluation"]["scorers"]
    assert (stored / "run/serving/1/saved_model.pb").read_bytes() == first
