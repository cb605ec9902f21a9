import errno
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from drem_tf import serving
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.serving.samples import sample_request
from tests.rankers import noise_for


def test_a_failure_midway_leaves_no_version(exported, tmp_path, monkeypatch):
    write = files.write

    def until_the_disk_fills(path, content):
        if "noise" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "write", until_the_disk_fills)
    with pytest.raises(InputError, match="no space left"):
        serving.publish(exported()[1].folder, tmp_path / "serving", {})
    assert list(tmp_path.rglob("*")) == [tmp_path / "serving"]


@pytest.mark.slow
def test_the_servers_loader_takes_the_graph_of_a_version_on_a_store_with_no_other_file(
    exported, copy, tmp_path
):
    served = exported()[1]
    files.copy(copy / "saved_model.pb", alone := tmp_path / "alone/saved_model.pb")
    request, signature = sample_request(served.config, 5), served.signatures["serving_default"]
    feeds = {tensor.name: request[name] for name, tensor in signature.inputs.items()}
    jobs = [(str(alone.parent), feeds, [(signature.outputs["scores"].name, "float32")])]
    client = [sys.executable, Path(__file__).with_name("c_api.py")]
    [[scores]] = pickle.loads(subprocess.run(client, input=pickle.dumps(jobs), capture_output=True).stdout)
    np.testing.assert_allclose(scores, served.run("serving_default", request)["scores"], atol=1e-6)


@pytest.fixture
def copy(exported, tmp_path):
    return Path(shutil.copytree(exported()[1].folder, tmp_path / "model[1]"))


def test_a_model_loads_from_a_path_with_wildcards(copy):
    assert serving.check(copy) == []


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
