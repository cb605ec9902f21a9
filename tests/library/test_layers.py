import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from drem_tf import layers

PXTRS = np.float32([[[0.5, 0.2], [0.501, np.nan], [0.1, 0.2]], [[0.3, 0.9], [0.6, 0.1], [-1, -1]]])
MASK = PXTRS[..., 0] >= 0
LAYERS = {
    "Heads": layers.Heads,
    "Mix": layers.Mix,
    "Logits": layers.Logits,
    "Ranks": layers.Ranks,
    "PaddingMask": layers.PaddingMask,
    "FlipProbability": lambda: layers.FlipProbability([0.1, 0.2]),
    "PerturbedTwin": lambda: layers.PerturbedTwin(0.1, seed=1),
}


def test_every_layer_is_listed():
    assert set(LAYERS) == set(layers.__all__)


def test_values(mixed_precision):
    with mixed_precision():
        logits, ranks, flips = (LAYERS[name]()(PXTRS) for name in ("Logits", "Ranks", "FlipProbability"))
    np.testing.assert_allclose(logits, np.nan_to_num(special.logit(PXTRS)), atol=1e-6)
    np.testing.assert_allclose(ranks[..., 0], [[2 / 3, 1 / 3, 1], [1, 0.5, 0]], atol=1e-6)
    np.testing.assert_allclose(ranks[0, :, 1], [0.75, 0, 0.75])
    flip = special.ndtr(-abs(logits[1, 0, 0] - logits[1, 1, 0]) / np.sqrt(0.2))
    np.testing.assert_allclose(flips[1, :, :, 0], [[0.5, flip, 0], [flip, 0.5, 0], [0, 0, 0]], atol=1e-6)


@pytest.mark.parametrize("name", LAYERS)
def test_ragged_lists_and_a_saved_functional_model_give_the_same(name, tmp_path):
    mask = MASK if name == "Mix" else None  # It takes logits, of which -1 is one.
    expected = LAYERS[name]()(PXTRS)
    assert LAYERS[name]().compute_output_shape(PXTRS.shape) == expected.shape
    np.testing.assert_array_equal(
        LAYERS[name]()(tf.ragged.boolean_mask(PXTRS, MASK)), LAYERS[name]()(PXTRS, mask=mask)
    )
    pxtrs = keras.Input((None, 2))
    keras.Model(pxtrs, LAYERS[name]()(pxtrs)).save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(PXTRS), expected)
    with pytest.raises(ValueError, match=r"pxtrs.shape=\(2, 3\)"):
        LAYERS[name]()(PXTRS[..., 0])


def test_a_mask_marks_padding_among_logits():
    ranks = layers.Ranks("logit")(np.float32([[[-1], [-2], [5]]]), mask=np.array([[True, True, False]]))
    np.testing.assert_array_equal(ranks[0, :, 0], [0.5, 1, 0])


def test_padding_stays_out_of_batch_normalisation(tmp_path):
    pxtrs = keras.Input((None, 2))
    features = keras.layers.Concatenate()([layers.Logits()(pxtrs), layers.Ranks()(pxtrs)])
    keras.Model(pxtrs, keras.layers.BatchNormalization()(features)).save(tmp_path / "model.keras")
    results = []
    for slots in 1, 97:
        model = keras.saving.load_model(tmp_path / "model.keras")
        outputs = model(np.pad(PXTRS, [(0, 0), (0, slots), (0, 0)], constant_values=-1), training=True)
        results.append([outputs[:, :3][MASK], *model.get_weights()])
    for narrow, wide in zip(*results, strict=True):
        np.testing.assert_allclose(narrow, wide, atol=1e-5)


def test_twin_noise_is_seeded_fresh_each_step_and_absent_at_inference():
    eager, traced = (layers.PerturbedTwin([0.1, 0], seed=7) for _ in range(2))
    tf.function(lambda: traced(PXTRS, training=True)).get_concrete_function()
    step = tf.function(lambda: traced(PXTRS, training=True), jit_compile=True)
    first, second = (eager(PXTRS, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose([step(), step()], [first, second], atol=1e-6)
    assert (first != second)[MASK][:, 0].all()
    np.testing.assert_array_equal(first[~MASK], PXTRS[~MASK])
    np.testing.assert_array_equal(first[..., 1], PXTRS[..., 1])
    np.testing.assert_array_equal(eager(PXTRS), PXTRS)


def test_twin_takes_variances_per_item():
    twin = layers.PerturbedTwin()(PXTRS, variance=np.float32([[1, 0, 0], [0, 0, 1]]), training=True)
    assert (twin != PXTRS)[..., 0].numpy().tolist() == [[True, False, False], [False] * 3]


def test_a_twin_of_tiny_pxtrs_stays_near_them_on_the_logit_scale():
    pxtrs = np.float32([[[0], [1e-20], [1e-8], [0.5]]])
    twin = layers.PerturbedTwin(1e-4, seed=0)(pxtrs, training=True)
    np.testing.assert_allclose(layers.Logits()(twin), layers.Logits()(pxtrs), atol=0.05)
