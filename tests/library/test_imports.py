import importlib.util

import keras
import numpy as np
import pytest

import drem_tf
from drem_tf import registry
from tests.library import scorers


def test_every_public_name_resolves():
    assert all(getattr(drem_tf, name) for name in dir(drem_tf))
    assert not hasattr(drem_tf, "loss")


def test_the_registry_lists_every_class_that_keras_knows():
    listed = {
        f"drem_tf>{name}": getattr(importlib.import_module(module), name)
        for module, names in registry.CLASSES.items()
        for name in names
    }
    known = keras.saving.get_custom_objects()
    assert {name: known[name] for name in known if name.startswith("drem_tf>")} == listed


@pytest.mark.slow
def test_importing_is_light_and_silent(python):
    assert not python("""
        import sys
        import drem_tf.cli.main
        drem_tf.Config, drem_tf.NoiseModel
        assert not {"tensorflow", "keras"} & set(sys.modules)
        drem_tf.losses.RobustPairwiseLoss(0.1)([[0.1, 0.2]], [[0, 1]]), drem_tf.DremModel, drem_tf.fit
        assert not {"apache_beam", "tfx", "tensorflow_probability"} & set(sys.modules)
    """)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A file with layers, a loss and metrics of ours inside the wrapper, and the logs that it should give."""
    model = drem_tf.DremModel(scorers.functional(), drem_tf.NoiseModel.given({"a": 0.1, "b": 0.2}))
    loss = drem_tf.losses.RobustPairwiseLoss([0.3, 0.1], max_flip=0.2)
    model.compile("sgd", loss, metrics=[drem_tf.metrics.NDCG(2, task_weights=[1, 2])], run_eagerly=True)
    x, folder = scorers.data(), tmp_path_factory.mktemp("saved")
    model.fit(x, x["pxtrs"], verbose=0)
    model.save(folder / "model.keras")
    np.savez(folder / "x.npz", **x)
    return folder, model.evaluate(x, x["pxtrs"], verbose=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "drem_tf, keras",
        "drem_tf, tensorflow, keras",
        "keras, drem_tf",
        "drem_tf, tfx.v1, keras",
        "tfx.v1, drem_tf, keras",
    ],
)
def test_a_keras_file_loads_in_a_new_process(imports, saved, python):
    if "tfx" in imports and not importlib.util.find_spec("tfx"):
        pytest.skip("TFX is not installed")
    folder, logs = saved
    python(f"""
        import {imports}, numpy as np
        model, x = keras.saving.load_model("{folder}/model.keras"), dict(np.load("{folder}/x.npz"))
        np.testing.assert_allclose(model.evaluate(x, x["pxtrs"], verbose=0), {logs}, rtol=1e-6)
        if "tfx" in "{imports}":  # which changes the environment so that TFP would not load
            assert drem_tf.ops.standard_normal().cdf(0.0) == 0.5
    """)
