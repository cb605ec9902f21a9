import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import drem_tf
from drem_tf.data.requests import pad
from drem_tf.losses import ConsistencyLoss, PairwiseLogisticLoss, RobustPairwiseLoss, SoftPairwiseLoss
from tests.ops import literal

B = literal.batch(8)
PXTRS = np.where(B.mask[..., None], special.expit(B.logits), np.float32(-1))


def test_the_plain_term_of_one_pair():
    assert PairwiseLogisticLoss()([[2, 1, -1]], [[1.5, 0.3, 0.0]]).numpy() == pytest.approx(0.2633, abs=1e-4)


@pytest.mark.parametrize("variance", [0, 0.3, [0.1, 0, 0.7], np.float32([1, 2, 3])])
def test_variance_as_a_number_or_per_task(variance):
    each = np.broadcast_to(variance, B.logits.shape)
    robust, soft = (
        loss(variance, reduction=None)(PXTRS, B.scores) for loss in (RobustPairwiseLoss, SoftPairwiseLoss)
    )
    np.testing.assert_allclose(robust, literal.robust(B.scores, B.logits, each, 0.4), atol=1e-5)
    np.testing.assert_allclose(soft, literal.soft(B.scores, B.logits, each), atol=1e-5)


def test_variance_per_item_in_a_dict_or_stacked():
    expected = literal.robust(B.scores, B.logits, B.variance, 0.4)
    for y_true in {"pxtrs": PXTRS, "variance": B.variance}, np.stack([PXTRS, B.variance], -1):
        np.testing.assert_allclose(RobustPairwiseLoss(reduction=None)(y_true, B.scores), expected, atol=1e-5)
    with pytest.raises(ValueError, match="`variance` must be at least 0"):
        RobustPairwiseLoss()({"pxtrs": PXTRS, "variance": -B.variance}, B.scores)


def test_a_noise_model_gives_each_item_its_bucket_and_each_task_its_kind():
    logs = drem_tf.simulate(1500, 8, tasks=3, kinds=["probability", "logit", "amount"], noise_slope=0.5)
    noise = drem_tf.measure_noise([logs.requests], logs.config)
    few = logs.requests.take(np.arange(3))
    rows = np.pad(np.arange(24).reshape(3, 8), [(0, 0), (0, 2)], constant_values=-1)
    raw = np.stack([few.numbers(name) for name in logs.config.tasks], -1)
    scores = np.random.default_rng(0).normal(size=rows.shape)
    variances = noise.item_variances(few)
    assert len(np.unique(variances)) > 3
    expected = literal.soft(scores, pad(few.logits, rows, np.nan), pad(variances, rows, 0))
    np.testing.assert_allclose(
        SoftPairwiseLoss(noise, reduction=None)(pad(raw, rows, -1), scores), expected, atol=1e-5
    )


def test_a_logit_of_minus_one_is_not_padding():
    loss = RobustPairwiseLoss(0.2, kind="logit")
    assert loss([[-2, -1, 0]], [[1, 3, 2]]) == loss([[0, 1, 2]], [[1, 3, 2]])


def test_consistency_matches_equation_5():
    twin = B.logits + np.random.default_rng(0).normal(size=B.logits.shape)
    y_true = {"pxtrs": PXTRS, "twin": special.expit(twin), "scores": B.scores[:, ::-1]}
    expected = literal.consistency(y_true["scores"], B.scores, B.logits, twin)
    np.testing.assert_allclose(ConsistencyLoss(reduction=None)(y_true, B.scores), expected, atol=1e-5)


def test_logits_passed_for_probabilities_are_never_silently_used():
    loss = RobustPairwiseLoss(0.2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="For raw scores, pass kind="):
        tf.function(loss)(B.logits, B.scores)
    assert np.isnan(tf.function(loss, jit_compile=True)(B.logits, B.scores))


def test_lists_of_one_item_point_to_the_grouping():
    with pytest.warns(UserWarning, match="Group the items by request"):
        RobustPairwiseLoss(0.2)(PXTRS[:, :1], B.scores[:, :1])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"variance": -1}, "variance=-1"),
        ({"variance": "much"}, "variance='much'"),
        ({"variance": [0.1, float("nan"), 0.1]}, "variance=nan"),
        ({"variance": B.variance}, r"variance.shape=\(3, 6, 3\)"),
        ({"variance": [0.1, 0.2]}, "`variance`.*3 tasks.*2 entries"),
        ({"variance": drem_tf.NoiseModel.given({"a": 1})}, "`variance`.*3 tasks.*1 entries"),
        ({"variance": None}, "variance=None"),
        ({"max_flip": 0.5}, "max_flip=0.5"),
        ({"kind": "logits"}, "kind='logits'"),
        ({"kind": ["logit"]}, "`kind`.*3 tasks"),
        ({"task_weights": [0, 0, 0]}, r"task_weights=\[0, 0, 0\]"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        RobustPairwiseLoss(**{"variance": 0.1} | options)(PXTRS, B.scores)


@pytest.mark.parametrize("ragged", [False, True])
def test_a_model_that_starts_at_zero_learns_in_fit(ragged):
    pxtrs = np.nan_to_num(PXTRS, nan=0.5)
    y = tf.ragged.boolean_mask(pxtrs, B.mask) if ragged else pxtrs
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(
        keras.optimizers.SGD(1.0),
        RobustPairwiseLoss(0.1),
        metrics=[drem_tf.metrics.GAUC()],
        jit_compile=not ragged,
    )
    history = model.fit(tf.data.Dataset.from_tensors((pxtrs, y)), epochs=3, verbose=0).history
    assert history["gauc"][0] == 0.5 < 0.6 < history["gauc"][-1]
