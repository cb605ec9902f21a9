"""Properties of every loss and metric. A new one joins by being listed in LOSSES or METRICS."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from drem_tf import NoiseModel, losses, metrics
from drem_tf.internals import with_keras_mask
from tests.ops import literal
from tests.ops.modes import compiled, with_gradient

NOISE = NoiseModel.given({"a": 0.1, "b": 0.5})
LOSSES = {
    "logistic": losses.PairwiseLogisticLoss,
    "robust": lambda **options: losses.RobustPairwiseLoss(0.2, max_flip=0.3, **options),
    "soft": lambda **options: losses.SoftPairwiseLoss(NOISE, **options),
    "consistency": losses.ConsistencyLoss,
}
METRICS = {
    "gauc": metrics.GAUC,
    "user_gauc": lambda **options: metrics.GAUC(num_users=2, **options),
    "pair_accuracy": metrics.PairAccuracy,
    "ndcg": lambda **options: metrics.NDCG(3, **options),
    "hit_rate": lambda **options: metrics.HitRate(1, **options),
    "mrr": metrics.MRR,
    "rank_stability": lambda **options: metrics.RankStability(2, **options),
}
EVERYTHING = LOSSES | METRICS
ORDER_ONLY = ["logistic", "gauc", "user_gauc", "pair_accuracy"]

each = pytest.mark.parametrize("name", EVERYTHING)
each_loss = pytest.mark.parametrize("name", LOSSES)
each_metric = pytest.mark.parametrize("name", METRICS)


def seeded(test):
    return settings(max_examples=3)(given(seed=st.integers(0, 2**31))(test))


def case(seed):
    """Scores and pxtrs with ties, zeros, missing values and padding of -1; and the mask."""
    b = literal.batch(seed, tasks=2)
    pxtrs = np.where(b.logits < -0.5, 0, special.expit(b.logits))
    return b.scores, np.float32(np.where(b.mask[..., None], pxtrs, -1)), b.mask


def y_true(pxtrs, **more):
    """With what some of them need beside the pxtrs, derived item by item to follow any reordering."""
    first = tf.cast(pxtrs[:, :, 0], tf.float32)
    other = tf.ragged.map_flat_values(lambda x: tf.where(tf.math.is_finite(x), tf.sin(9 * x), 0.0), first)
    twin = tf.cast(pxtrs, tf.float32)
    users = tf.zeros(tf.shape(first)[0], tf.int32)
    return {
        "labels": pxtrs,
        "twin": twin * twin,
        "scores": other,
        "twin_scores": other,
        "users": users,
        **more,
    }


def run(name, scores, pxtrs, weights=None, options=None, **more):
    """The value, and a loss's gradient or else zeros."""
    subject = EVERYTHING[name](**options or {})
    scores = tf.constant(scores, tf.float32)
    value, gradient = with_gradient(lambda s: subject(y_true(pxtrs, **more), s, weights))(scores)
    assert value.dtype == tf.float32
    return value.numpy(), gradient.numpy() if name in LOSSES else np.zeros(scores.shape)


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5, equal_nan=False)


def widened(values, slots, fill):
    return np.pad(values, [(0, 0), (0, slots), (0, 0)][: values.ndim], constant_values=fill)


def test_every_public_loss_and_metric_is_listed():
    listed = {type(make()).__name__ for make in EVERYTHING.values()}
    # It takes a head for each task in place of scores, and test_heads.py covers it.
    assert listed | {"FeedbackLoss"} == {*losses.__all__, *metrics.__all__}


@each
@seeded
def test_padding_width_changes_nothing(name, seed):
    scores, pxtrs, _ = case(seed)
    value, gradient = run(name, scores, pxtrs)
    assert_same(run(name, widened(scores, 6, 99), widened(pxtrs, 6, -1)), (value, widened(gradient, 6, 0)))


@each
@seeded
def test_item_order_changes_nothing(name, seed):
    scores, pxtrs, _ = case(seed)
    order = np.random.default_rng(seed).permutation(scores.shape[1])
    value, gradient = run(name, scores, pxtrs)
    assert_same(run(name, scores[:, order], pxtrs[:, order]), (value, gradient[:, order]))


@each
@pytest.mark.parametrize("junk", [np.nan, np.inf, 0.7])
def test_what_is_under_a_mask_does_not_leak(name, junk):
    scores, pxtrs, mask = case(1)
    spoiled = np.where(mask, scores, junk), np.where(mask[..., None], pxtrs, np.float32(junk))
    assert_same(run(name, *spoiled, mask=mask), run(name, scores, pxtrs))


@each
def test_ragged_lists_and_keras_masks_equal_padding(name):
    scores, pxtrs, mask = case(1)
    ragged_scores, ragged_pxtrs = (tf.ragged.boolean_mask(x, mask) for x in (scores, pxtrs))
    masked_scores = with_keras_mask(scores[..., None], tf.constant(mask))
    forms = [
        (ragged_pxtrs, ragged_scores),
        (ragged_pxtrs, widened(scores, 2, 5)),
        (np.abs(pxtrs), masked_scores),
    ]
    assert_same([EVERYTHING[name]()(y_true(y), s) for y, s in forms], [run(name, scores, pxtrs)[0]] * 3)


@each
@pytest.mark.parametrize("mode", ["graph", "xla"])
def test_graph_and_xla_agree_with_eager(name, mode):
    scores, pxtrs, _ = case(2)
    subject = EVERYTHING[name]()
    function = (
        with_gradient(lambda s, y: subject(y_true(y), s))
        if name in LOSSES
        else lambda s, y: [subject(y_true(y), s)]
    )
    result = compiled(function, mode, scores, pxtrs)(scores, pxtrs)
    assert_same(result, run(name, scores, pxtrs)[: len(result)])


@each
@seeded
def test_an_item_of_weight_zero_is_absent(name, seed):
    scores, pxtrs, mask = case(seed)
    kept = np.random.default_rng(seed).random(mask.shape) < 0.7
    assert_same(run(name, scores, pxtrs, np.float32(kept)), run(name, scores, pxtrs, mask=mask & kept))


@each
def test_a_request_weight_repeats_the_request(name):
    scores, pxtrs, mask = case(3)
    weights = np.array([2, 0, 1])
    repeated = run(name, scores.repeat(weights, 0), pxtrs.repeat(weights, 0))[0]
    forms = weights, weights[:, None], np.broadcast_to(weights[:, None], mask.shape)
    assert_same([run(name, scores, pxtrs, form)[0] for form in forms], [repeated] * 3)


@pytest.mark.parametrize("name", [name for name in EVERYTHING if name != "rank_stability"])
def test_task_weights_average_the_tasks(name):
    scores, pxtrs, _ = case(3)
    first, second, both = (
        run(name, scores, pxtrs, options={"task_weights": w})[0] for w in ([1, 0], [0, 1], [3, 1])
    )
    assert first != second
    assert both == pytest.approx(0.75 * first + 0.25 * second, abs=1e-6)


@each
def test_extreme_scores_and_an_offset_are_harmless(name):
    scores, pxtrs, _ = case(4)
    assert all(np.isfinite(x).all() for x in run(name, scores * 1e4, pxtrs))
    assert_same(run(name, scores + 1e4, pxtrs), run(name, scores, pxtrs))


@each
def test_integer_labels_equal_floats(name):
    scores, pxtrs, _ = case(5)
    labels = np.round(np.nan_to_num(pxtrs))
    assert_same(run(name, scores, labels.astype(np.int64)), run(name, scores, labels))


@each
def test_mixed_precision_invents_no_ties(name, mixed_precision):
    scores, pxtrs = np.float32([[1, 1.001, 1.002]]), np.float32([[[0.5] * 2, [0.501] * 2, [0.502] * 2]])
    expected = run(name, scores, pxtrs)
    with mixed_precision():
        assert_same(run(name, scores, pxtrs), expected)
        assert EVERYTHING[name]()(y_true(pxtrs), tf.cast(scores, tf.bfloat16)).dtype == tf.float32


@each
def test_the_config_round_trips_through_json(name):
    scores, pxtrs, _ = case(6)
    subject = EVERYTHING[name](
        name="mine", task_weights=None if name == "rank_stability" else np.array([2, 1])
    )
    copy = keras.saving.deserialize_keras_object(
        json.loads(json.dumps(keras.saving.serialize_keras_object(subject)))
    )
    assert copy.get_config() == subject.get_config()
    assert copy(y_true(pxtrs), scores) == subject(y_true(pxtrs), scores)


@each
def test_wrong_shapes_and_values_are_named(name):
    scores, pxtrs, mask = case(1)
    with pytest.raises(ValueError, match=r"y_pred.shape=\(3, 5\)"):
        run(name, scores[:, :5], pxtrs)
    with pytest.raises(ValueError, match=r"mask.shape=\(3, 1\)"):
        run(name, scores, pxtrs, mask=mask[:, :1])
    with pytest.raises(ValueError, match=r"sample_weight.shape=\(4,\)"):
        run(name, scores, pxtrs, np.ones(4))
    with pytest.raises(ValueError, match=r"y_true.shape=\(6,\)"):
        EVERYTHING[name]()(pxtrs[0, :, 0], scores[0])
    with pytest.raises(ValueError, match=r"`task_weights`.*3 entries"):
        run(name, scores, pxtrs, options={"task_weights": [1, 1, 1]})
    with pytest.raises(ValueError, match=r"`y_true`.*Received: -3"):
        run(name, scores, pxtrs - 3 * (pxtrs == 0))
    with pytest.raises(ValueError, match="Did you mean 'mask'"):
        run(name, scores, pxtrs, masks=mask)


@pytest.mark.parametrize("name", ORDER_ONLY)
@seeded
def test_only_the_order_of_labels_matters(name, seed):
    scores, pxtrs, mask = case(seed)
    labels = np.where(mask[..., None], np.round(pxtrs * 4), np.nan)
    expected = run(name, scores, labels)
    assert_same(run(name, scores, labels * 100), expected)
    assert_same(run(name, scores, labels - 3, mask=mask), expected)
    assert_same(run(name, scores, labels - 3, options={"signed": True}), expected)


@each_loss
@seeded
def test_gradients_match_finite_differences(name, seed):
    scores, pxtrs, mask = case(seed)
    weights = np.random.default_rng(seed).random(mask.shape)
    direction = np.random.default_rng(seed + 1).normal(size=mask.shape)
    ahead, behind = (run(name, scores + step * direction, pxtrs, weights)[0] for step in (0.01, -0.01))
    slope = np.sum(run(name, scores, pxtrs, weights)[1] * direction)
    assert (ahead - behind) / 0.02 == pytest.approx(slope, abs=2e-4)


@each_loss
def test_tied_scores_have_a_gradient(name):
    value, gradient = run(name, [[0, 0]], np.float32([[[0.9] * 2, [0.01] * 2]]))
    assert_same((value, gradient), (np.log(2), [[-0.5, 0.5]]))


@each_loss
@pytest.mark.parametrize("labels", [[1, 1, 1], [1], [-1, -1], []])
def test_no_pairs_give_zero_loss_and_gradient(name, labels):
    pxtrs = np.float32(labels).reshape(1, -1, 1).repeat(2, -1)
    assert_same(run(name, [np.arange(len(labels))], pxtrs), (0, np.zeros((1, len(labels)))))


@each_metric
@seeded
def test_the_batch_size_changes_nothing(name, seed):
    scores, pxtrs, _ = case(seed)
    metric = METRICS[name]()
    metric.update_state(y_true(pxtrs), -scores)
    metric.reset_state()
    for row in range(len(scores)):
        metric.update_state(y_true(pxtrs[[row]]), scores[[row]])
    assert_same([metric.result()], [run(name, scores, pxtrs)[0]])


@each_metric
def test_equal_scores_get_the_mean_of_all_orders(name):
    pxtrs = np.float32([[[1, 0.2], [0, 0.4], [0, 0]]])
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
    assert_same(
        [run(name, [[0, 0, 0]], pxtrs)[0]], [np.mean([run(name, [order], pxtrs)[0] for order in orders])]
    )
