"""What holds for Keras's own losses, metrics, layers and models must hold for ours."""

import copy
import os
import pickle
import random

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special

import drem_tf
from drem_tf import DremModel, NoiseModel, layers, losses, metrics
from drem_tf.internals import with_keras_mask
from tests.library import scorers

X = scorers.data()
SCORES = np.random.default_rng(0).normal(size=X["mask"].shape).astype(np.float32)
REAL = [0.8, 0.6, 0.7]


def compiled(scorer, variance=0.3, eager=True, **options):
    model = DremModel(scorer, variance, seed=0, **options)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=eager, jit_compile=not eager)
    return model


def padded(fill):
    return np.float32([REAL + [fill] * 5])[..., None]


def test_a_noise_model_and_dicts_are_matched_to_named_inputs_by_name():
    x = {"pctr": X["pxtrs"][..., 0], "pltr": X["pxtrs"][..., 1]}

    def loss(variance, names=("pltr", "pctr"), **options):
        return compiled(scorers.sequential(), variance, pxtrs=names, **options).test_on_batch(x)

    expected = loss([2, 0.01], task_weights=[1, 3])
    named = {"pctr": 0.01, "unused": 1, "pltr": 2}
    for variance in NoiseModel.given(named), named, pd.Series(named):
        assert loss(variance, task_weights={"pctr": 3, "pltr": 1}) == expected
    assert loss(NoiseModel.given({"first": 2, "second": 0.01}), task_weights=[1, 3]) == expected
    assert loss([0.01, 2], task_weights=[1, 3]) != expected
    for variance in NoiseModel.given({"pctr": 0.01, "pltrs": 2}), {"pctr": 0.01, "pltrs": 2}:
        with pytest.raises(ValueError, match=r"no task 'pltr'\. Did you mean 'pltrs'"):
            loss(variance)
    with pytest.raises(ValueError, match="no names here"):
        losses.SoftPairwiseLoss(named)


@pytest.mark.parametrize("fill", [0, 0.99, np.nan, -1])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_mask_input_reaches_the_scorers_layers(fill):
    pxtrs = keras.Input((None, 1), name="pxtrs")
    scorer = keras.Model({"pxtrs": pxtrs}, layers.Ranks()(layers.PerturbedTwin(0)(pxtrs)))
    ranks = DremModel(scorer, 0)({"pxtrs": padded(fill), "mask": padded(-1)[..., 0] > 0})
    np.testing.assert_allclose(ranks[0, :, 0], [1 / 3, 1, 2 / 3] + [0] * 5, atol=1e-6)


def alone(norm):
    return keras.Sequential([layers.Logits(), norm, keras.layers.Dense(1)])


def with_a_side_feature(norm, side=None, merge=keras.layers.Concatenate):
    inputs = {"pxtrs": keras.Input((None, 1), name="pxtrs"), "side": keras.Input((None, 1), name="side")}
    other = side(inputs["side"]) if side else inputs["side"]
    merged = merge()([layers.Logits()(inputs["pxtrs"]), other])
    return keras.Model(inputs, keras.layers.Dense(1)(norm(merged)))


class Flattening(keras.Model):
    def __init__(self, norm):
        super().__init__()
        self.logits, self.parts = layers.Logits(), [norm]

    def build(self, _):
        self.tower = keras.Sequential([self.parts.pop(), keras.layers.Dense(1)])

    def call(self, inputs):
        rows = tf.reshape(self.logits(inputs["pxtrs"]), [-1, 1])
        return tf.reshape(self.tower(rows), tf.shape(inputs["pxtrs"]))


NORMALISED = {
    "alone": alone,
    "concatenated": with_a_side_feature,
    "added": lambda norm: with_a_side_feature(norm, merge=keras.layers.Add),
    "embedded": lambda norm: with_a_side_feature(norm, lambda x: keras.layers.Embedding(1, 2)(x[..., 0])),
    "flattened": Flattening,
}


@pytest.mark.parametrize(
    "name, fill, eager",
    [*((name, fill, True) for name in NORMALISED for fill in (0, -1)), ("concatenated", -1, False)],
)
def test_batch_statistics_are_those_of_the_real_items_once_a_step(name, fill, eager):
    norm = keras.layers.BatchNormalization(momentum=0.5)
    x = {"pxtrs": padded(fill), "side": np.zeros((1, 8, 1), np.float32)}
    x |= {"mask": padded(-1)[..., 0] > 0} if fill == 0 else {}
    compiled(NORMALISED[name](norm), eager=eager).train_on_batch(x)
    assert float(norm.moving_mean[0]) == pytest.approx(special.logit(REAL).mean() / 2, abs=1e-5)
    assert float(norm.moving_variance[0]) == pytest.approx((special.logit(REAL).var() + 1) / 2, abs=1e-5)


def test_a_scorer_normalises_as_before_once_it_is_out_of_the_wrapper(tmp_path):
    norm = keras.layers.BatchNormalization(momentum=0)
    model = compiled(alone(norm))
    model.train_on_batch(padded(-1))
    norm(np.full((1, 8, 1), 3.0), training=True)
    assert float(norm.moving_mean[0]) == 3
    model.scorer.save(tmp_path / "scorer.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "scorer.keras")(padded(-1)), model(padded(-1))
    )


class MeanPenalty(keras.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_mean(x))
        return x


@pytest.mark.parametrize("method, loss", [("base", None), ("drem", None), ("drem_plus", "mse")])
def test_penalties_count_once_and_train(method, loss):
    pxtrs = np.float32([[[0.8], [0.3]]])

    def step(*last, **penalties):
        dense = keras.layers.Dense(1, kernel_initializer="ones", use_bias=False, **penalties)
        model = DremModel(keras.Sequential([dense, *last]), 0.5, method=method, seed=0)
        model.compile(keras.optimizers.SGD(1.0), loss, run_eagerly=bool(loss))
        return np.array([model.train_on_batch(pxtrs, pxtrs), dense.kernel.numpy().item()])

    added = (
        step(MeanPenalty(), activity_regularizer=keras.regularizers.L2(1), kernel_regularizer="l1") - step()
    )
    np.testing.assert_allclose(added, [0.73 + 0.55 + 0.01, -(1.46 + 0.55 + 0.01)], atol=1e-5)


def test_callbacks_maximise_every_metric():
    model = DremModel(scorers.sequential(), 0.1)
    model.compile("sgd", metrics=[getattr(metrics, name)() for name in metrics.__all__], run_eagerly=True)
    names = [name for name in model.test_on_batch(X, return_dict=True) if name != "loss"]
    assert len(names) == len(metrics.__all__)
    for name in names:
        callback = keras.callbacks.EarlyStopping(f"val_{name}", patience=9)
        callback.set_model(model)
        for epoch, value in enumerate([0.5, 0.7, 0.6]):
            callback.on_epoch_end(epoch, {f"val_{name}": value})
        assert callback.best == 0.7


@pytest.mark.parametrize("make", [scorers.sequential, scorers.functional])
def test_a_trained_model_exports(make, tmp_path):
    model = compiled(make())
    model.train_on_batch(X)
    model.export(tmp_path, verbose=False)
    own = X["pxtrs"] if make is scorers.sequential else {"pxtrs": X["pxtrs"], "video": np.int32(X["video"])}
    exported = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(exported.serve(own), model(X), atol=1e-6)


def test_a_bare_layer_exports_too(tmp_path):
    model = compiled(keras.layers.Dense(1))
    model.train_on_batch(X["pxtrs"])
    model.export(tmp_path, verbose=False)
    exported = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(exported.serve(X["pxtrs"]), model(X["pxtrs"]), atol=1e-6)


def test_a_frozen_scorer_warns():
    scorer = scorers.sequential()
    scorer.trainable = False
    with pytest.warns(UserWarning, match="trainable weights"):
        compiled(scorer).train_on_batch(X)


def test_call_gives_each_requests_loss_and_can_be_overridden():
    class Doubled(losses.RobustPairwiseLoss):
        def call(self, y_true, y_pred):
            return 2 * super().call(y_true, y_pred)

    plain = losses.RobustPairwiseLoss(0.2, reduction=None)
    np.testing.assert_array_equal(plain.call(X["pxtrs"], SCORES), plain(X["pxtrs"], SCORES))
    for weights in None, np.arange(8), np.abs(SCORES):
        doubled = Doubled(0.2, reduction=None)(X["pxtrs"], SCORES, weights)
        np.testing.assert_allclose(doubled, 2 * plain(X["pxtrs"], SCORES, weights))


def test_reductions_and_masks_of_any_rank():
    weights, each = np.arange(8.0), losses.PairwiseLogisticLoss().call(X["pxtrs"], SCORES).numpy()
    for reduction, divisor in {"sum": 1, "mean": 8, "mean_with_sample_weight": weights.sum()}.items():
        loss = losses.PairwiseLogisticLoss(reduction=reduction)
        assert float(loss(X["pxtrs"], SCORES, weights)) == pytest.approx(each @ weights / divisor)
    kept = np.broadcast_to((weights > 3)[:, None], SCORES.shape)
    for mask in kept[:, 0], kept, kept[..., None]:
        total = losses.PairwiseLogisticLoss(reduction="sum")(X["pxtrs"], with_keras_mask(SCORES, mask))
        assert float(total) == pytest.approx(each[4:].sum())


@pytest.mark.parametrize("make", [losses.PairwiseLogisticLoss, metrics.GAUC])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_dtype_is_that_of_the_result_alone(make, dtype):
    labels, scores = [[0.5, 0.5001]], [[1, 1.0001]]
    subject = make.from_config(make(dtype=dtype).get_config())
    assert subject(labels, scores).dtype == dtype
    assert float(subject(labels, scores)) == pytest.approx(float(make()(labels, scores)), abs=1e-3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_compute_the_same(duplicate):
    metric, loss = metrics.NDCG(2), losses.SoftPairwiseLoss(NoiseModel.given({"a": 0.1, "b": 0.2}))
    assert metric(X["pxtrs"], SCORES) == duplicate(metric)(X["pxtrs"], SCORES) > 0
    assert loss(X["pxtrs"], SCORES) == duplicate(loss)(X["pxtrs"], SCORES)


def test_stateless_updates_leave_the_metric_alone():
    metric = metrics.GAUC()
    first = metric([[1, 0]], [[1, 0]])
    state = metric.stateless_update_state([v.value for v in metric.variables], [[1, 0]], [[0, 1]])
    assert (metric.result(), metric.stateless_result(state)) == (first, 0.5)


def test_the_callers_generators_and_environment_are_left_alone(monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    logs, model = drem_tf.simulate(100, 4, tasks=2), compiled(scorers.sequential())
    before = pickle.dumps((np.random.get_state(), random.getstate(), dict(os.environ)))
    drem_tf.ops.standard_normal.__wrapped__()
    noise = drem_tf.measure_noise([logs.requests], logs.config)
    x, _ = next(iter(drem_tf.make_dataset(logs.table, logs.config, noise)))
    model.train_on_batch(x)
    assert pickle.dumps((np.random.get_state(), random.getstate(), dict(os.environ))) == before
