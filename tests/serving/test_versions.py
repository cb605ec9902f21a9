import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

from drem_tf import serving
from drem_tf.errors import InputError
from tests.rankers import noise_for


def test_publishers_at_once_each_get_a_whole_version(exported, tmp_path):
    folder, base = exported()[1].folder, tmp_path / "serving"
    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(lambda n: serving.publish(folder, base, {"who.json": str(n)}), range(12)))
    assert sorted(map(int, os.listdir(base))) == list(range(1, 13))
    assert [serving.read_extra(version, "who.json") for version in versions] == list(range(12))
    assert serving.find(tmp_path) == str(base / "12")
    assert os.listdir(tmp_path) == ["serving"]


def test_a_failure_midway_leaves_no_version(exported, tmp_path, monkeypatch):
    copy = tf.io.gfile.copy

    def until_the_disk_fills(source, target):
        if "variables" in source:
            raise OSError("No space left")
        copy(source, target)

    monkeypatch.setattr(tf.io.gfile, "copy", until_the_disk_fills)
    with pytest.raises(OSError, match="No space"):
        serving.publish(exported()[1].folder, tmp_path / "serving", {})
    assert list(tmp_path.rglob("*")) == [tmp_path / "serving"]


def test_a_store_without_renames_gets_numbered_versions(exported, tmp_path):
    base = f"file://{tmp_path}/serving"
    first, second = (serving.publish(exported()[1].folder, base, {}) for _ in range(2))
    assert (first, serving.latest(base)) == (f"{base}/1", second)
    assert serving.check(second) == []


def test_the_incumbent_is_the_last_accepted_version(exported, tmp_path):
    for accepted in True, False:
        metrics = json.dumps({"verdict": {"accepted": accepted}})
        serving.publish(exported()[1].folder, tmp_path / "serving", {"metrics.json": metrics})
    assert Path(serving.latest(tmp_path / "serving", accepted=True)).name == "1"


@pytest.fixture
def copy(exported, tmp_path):
    return Path(shutil.copytree(exported()[1].folder, tmp_path / "model[1]"))


def test_a_model_loads_from_a_path_with_wildcards(copy):
    assert serving.check(copy) == []


def test_a_model_without_its_variables_fails_the_check(copy):
    shutil.rmtree(copy / "variables")
    assert "does not load" in serving.check(copy)[0]


def test_a_newer_format_is_refused_by_name(copy):
    description = copy / "assets.extra" / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        serving.ServedModel(copy)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="no model in"):
        serving.ServedModel(tmp_path)


@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        (lambda scores: scores + tf.random.normal([]), "RandomStandardNormal"),
        (lambda scores: scores - tf.reduce_mean(scores), "scored differently"),
        (lambda scores: scores / 0, "no valid scores"),
        (tf.function(lambda scores: 2 * scores, jit_compile=True), "XLA"),
    ],
)
def test_the_check_finds_what_a_server_would_trip_on(
    exported, requests, tmp_path, monkeypatch, fault, sentence
):
    ranker = exported("sum", "drem_plus")[0]
    rank = ranker.rank
    monkeypatch.setitem(vars(ranker), "rank", lambda items: fault(rank(items)))
    serving.export(ranker, tmp_path, noise_for(requests))
    assert sentence in " ".join(serving.check(tmp_path))
