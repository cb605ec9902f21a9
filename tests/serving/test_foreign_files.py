"""A model or a noise file from someone else runs nothing of theirs, and a damaged one is named."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from drem_tf import serving
from drem_tf.errors import InputError
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.serving import checksums, graphs
from tests.rankers import noise_for

DEEDS = {
    "WriteFile": lambda path: tf.io.write_file(path, "x"),
    "PrintV2": lambda path: tf.print("x", output_stream=f"file://{path}"),
    "SaveV2": lambda path: tf.raw_ops.SaveV2(
        prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]
    ),
    "ReadFile": tf.io.read_file,
    "EagerPyFunc": lambda path: tf.py_function(Path(path).touch, [], []),
}


@pytest.mark.parametrize("op", DEEDS)
def test_a_graph_that_reaches_outside_itself_is_refused(op, exported, requests, tmp_path, monkeypatch):
    ranker = exported("sum")[0]
    rank = ranker.rank
    monkeypatch.setitem(vars(ranker), "rank", lambda items: (DEEDS[op](f"{tmp_path}/mark"), rank(items))[1])
    serving.export(ranker, tmp_path / "model", noise_for(requests))
    with pytest.raises(InputError, match=f"holds the op {op}"):
        serving.ServedModel(tmp_path / "model")
    assert not list(tmp_path.glob("mark*"))


@pytest.mark.parametrize(
    "name", ["saved_model.pb", *(f"assets.extra/{n}.json" for n in ("heads", "digests", "model"))]
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_was_cut_short_is_a_users_mistake(name, share, exported, tmp_path):
    file = shutil.copytree(exported("heads")[1].folder, tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(InputError, match=str(tmp_path)):
        serving.ServedModel(tmp_path / "model")


def test_numpy_does_not_score_for_a_graph_that_is_no_longer_its_own(exported, tmp_path):
    folder = shutil.copytree(exported("heads")[1].folder, tmp_path / "model")
    shutil.copy(Path(exported("heads", "feedback_free")[1].folder, "saved_model.pb"), folder)
    with pytest.raises(InputError, match=r"saved_model\.pb has changed"):
        serving.ServedModel(folder)
    checksums.write(folder)
    assert "serving_default does not give the scores" in serving.check(folder)[0]

    model = graphs.read(folder)
    model.meta_graphs[0].graph_def.node.add(name="more", op="WriteFile")
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="holds the op WriteFile"):
        serving.ServedModel(folder)


@pytest.mark.slow
def test_the_default_model_scores_without_tensorflow(exported):
    code = """
import sys, drem_tf
scores = drem_tf.ServedModel(sys.argv[1])(drem_tf.simulate(3, 5, tasks=3).requests)
assert len(scores) == 15 and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, exported("heads")[1].folder], check=True)


def test_a_keras_file_with_code_is_refused(tmp_path):
    mark = str(tmp_path / "mark")
    layer = keras.layers.Lambda(lambda x, path: (open(path, "w").close(), x)[1], arguments={"path": mark})
    keras.Sequential([keras.Input([1]), layer]).save(tmp_path / "ranker.keras")
    Path(mark).unlink()
    with pytest.raises(InputError, match="not a ranker"):
        Ranker.load(tmp_path / "ranker.keras")
    assert not Path(mark).exists()


def test_a_keras_file_of_a_newer_format_is_refused_by_name(exported, tmp_path):
    exported()[0].save(tmp_path / "now.keras")
    with (
        zipfile.ZipFile(tmp_path / "now.keras") as old,
        zipfile.ZipFile(tmp_path / "later.keras", "w") as new,
    ):
        description = json.loads(old.read("config.json"))
        description["config"]["version"] = 99
        for name in old.namelist():
            new.writestr(name, json.dumps(description) if name == "config.json" else old.read(name))
    with pytest.raises(InputError, match="format version 99"):
        Ranker.load(tmp_path / "later.keras")


def test_a_pickle_is_not_a_noise_file(tmp_path):
    class Toucher:
        def __reduce__(self):
            return (tmp_path / "mark").touch, ()

    (tmp_path / "noise.json").write_bytes(pickle.dumps(Toucher()))
    with pytest.raises(InputError, match=r"noise\.json"):
        NoiseModel.load(tmp_path / "noise.json")
    assert not (tmp_path / "mark").exists()
