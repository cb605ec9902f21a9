import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from drem_tf.catalog import METHODS, create
from drem_tf.errors import InputError
from drem_tf.methods import DremPlus, Lists
from tests.ops import literal

SEED = np.int32([1, 2])
B = literal.batch(1)
WEIGHTS = B.task_weights, B.item_weights
LISTS = Lists(
    # The mask alone marks padding.
    logits=np.where(B.mask[..., None], B.logits, np.float32(7)),
    mask=B.mask,
    variance=B.variance,
    task_weights=B.task_weights,
    item_weights=B.item_weights,
)


def score(logits):
    return {"scores": tf.reduce_sum(tf.where(tf.math.is_nan(logits), 0.0, logits) * [1.0, 2.3, -0.57], -1)}


def loss(method):
    return tf.function(lambda: method.loss(LISTS, method.prepare(LISTS), score, SEED))()


@pytest.mark.parametrize(
    "name, max_flip, weight", [("base", 0, 0), ("drem", 0.4, 0.3), ("drem_s", 0.4, 0), ("drem_f", 0, 0.3)]
)
def test_published_methods_match_equation_6(name, max_flip, weight):
    twin = LISTS.twin(SEED).numpy()
    scores, twin_scores = (5 * np.tanh(score(z)["scores"] / 5) for z in (B.logits, twin))
    expected = literal.robust(scores, B.logits, B.variance, max_flip, *WEIGHTS)
    expected += weight * literal.consistency(scores, twin_scores, B.logits, twin, *WEIGHTS)
    np.testing.assert_allclose(loss(create(METHODS, name)), expected, atol=1e-5)


def test_drem_s_runs_no_twin():
    method, seen = create(METHODS, "drem_s"), []
    method.loss(LISTS, method.prepare(LISTS), lambda z: seen.append(len(z)) or score(z), SEED)
    assert seen == [len(B.mask)]


def test_drem_plus_trains_the_original_and_the_twin_on_soft_labels():
    original, twin = (
        literal.soft(score(z)["scores"].numpy(), B.logits, B.variance, *WEIGHTS)
        for z in (B.logits, LISTS._replace(variance=np.minimum(4 * B.variance, B.variance + 0.15)).twin(SEED))
    )
    np.testing.assert_allclose(loss(DremPlus(twin_weight=2)), original + 2 * twin, atol=1e-5)


def test_drem_plus_stresses_a_task_where_its_action_is_likely():
    rates = np.float32([0.2, 0.7, 0])
    likelihood = np.nanmean(special.expit(B.logits), 1) / np.where(rates > 0, rates, np.nan)
    weights = B.task_weights * (0.6 + 0.4 * np.nan_to_num(likelihood, nan=1))
    expected = literal.soft(score(B.logits)["scores"].numpy(), B.logits, B.variance, weights, B.item_weights)
    method, lists = DremPlus(twin_weight=0, focus=0.4), LISTS._replace(rates=rates)
    found = method.loss(lists, method.prepare(lists), score, SEED)
    np.testing.assert_allclose(found, expected * weights.sum(-1) / B.task_weights.sum(-1), atol=1e-5)


@pytest.mark.parametrize(
    "option, value", [("max_flip", 0.5), ("max_flip", "0.1"), ("consistency_weight", -1)]
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(InputError, match=f"{option}={value!r}"):
        create(METHODS, "drem", **{option: value})
