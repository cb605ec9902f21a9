import errno
import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from drem_tf import serving
from drem_tf.errors import InputError
from drem_tf.io import files
from tests.rankers import noise_for


def test_a_failure_midway_leaves_no_version(exported, tmp_path, monkeypatch):
    folder, write = exported()[1].folder, files.write

    def until_the_disk_fills(path, content):
        if "noise" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "write", until_the_disk_fills)
    with pytest.raises(InputError, match="no space left"):
        serving.publish(folder, tmp_path / "serving", {})
    assert list(tmp_path.rglob("*")) == [tmp_path / "serving"]


@pytest.fixture
def copy(exported, tmp_path):
    return Path(shutil.copytree(exported()[1].folder, tmp_path / "model[1]"))


def test_a_model_loads_from_a_path_with_wildcards(copy):
    assert serving.check(copy) == []


def test_a_server_that_runs_as_another_user_can_read_every_file(exported, tmp_path):
    (tmp_path / "usual").touch()
    for folder in exported()[1].folder, serving.publish(exported()[1].folder, tmp_path / "serving", {}):
        modes = {path.stat().st_mode for path in Path(folder).rglob("*") if path.is_file()}
        assert modes == {(tmp_path / "usual").stat().st_mode}


def test_a_damaged_model_fails_the_check(copy):
    (copy / "saved_model.pb").write_bytes(b"")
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
    ranker = exported("sum")[0]
    rank = ranker.rank
    monkeypatch.setitem(vars(ranker), "rank", lambda items: fault(rank(items)))
    serving.export(ranker, tmp_path, noise_for(requests))
    assert sentence in " ".join(serving.check(tmp_path))
