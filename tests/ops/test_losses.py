import numpy as np
import pytest
import tensorflow as tf

from drem_tf import ops
from tests.ops import literal
from tests.ops.modes import compiled, every_mode, with_gradient


def twin_of(scores, logits):
    return scores[:, ::-1], logits + logits[:, :, ::-1] * 0.75


def consistency(s, z, v, teacher, twin, *w):
    return ops.consistency_loss(teacher, s, z, twin, ops.count_pairs(z, *w[1:]), *w)


def general(s, z, v, teacher, twin, *w):
    if w:
        sums = ops.pair_sums(lambda i, j, a, b: a * b * tf.nn.softplus(j - i), z, s, w[1])
    else:
        sums = ops.pair_sums(lambda i, j: tf.nn.softplus(j - i), z, s)
    return ops.task_mean(tf.reduce_sum(sums, 1), ops.count_pairs(z, *w[1:]), *w[:1])


FORMS = {
    "hard": (
        lambda s, z, v, teacher, twin, *w: ops.pair_loss(s, z, ops.hard_wins(z, *w[1:]), *w),
        lambda s, z, v, teacher, twin, *w: literal.robust(s, z, v, 0, *w),
    ),
    "robust": (
        lambda s, z, v, teacher, twin, *w: ops.pair_loss(s, z, ops.robust_wins(z, v, 0.35, *w[1:]), *w),
        lambda s, z, v, teacher, twin, *w: literal.robust(s, z, v, 0.35, *w),
    ),
    "soft": (
        lambda s, z, v, teacher, twin, *w: ops.pair_loss(s, z, ops.soft_wins(z, v, *w[1:]), *w),
        lambda s, z, v, teacher, twin, *w: literal.soft(s, z, v, *w),
    ),
    "consistency": (
        consistency,
        lambda s, z, v, teacher, twin, *w: literal.consistency(teacher, s, z, twin, *w),
    ),
    "general": (general, lambda s, z, v, teacher, twin, *w: literal.robust(s, z, v, 0, *w)),
}


def arguments(b, weighted):
    weights = (b.task_weights, b.item_weights) if weighted else ()
    return b.logits, b.variance, *twin_of(b.scores, b.logits), *weights


@pytest.mark.parametrize(
    "mode, weighted", [("eager", False), ("graph", True), ("graph of fixed shapes", True), ("xla", False)]
)
@pytest.mark.parametrize("form", FORMS)
def test_value_and_gradient_match_the_literal_formula(form, mode, weighted):
    fast, slow = FORMS[form]
    first = literal.batch(0)
    run = compiled(with_gradient(fast), mode, first.scores, *arguments(first, weighted))
    for seed in range(2):
        b = literal.batch(seed)
        rest = arguments(b, weighted)
        value, gradient = run(np.where(b.mask, b.scores, np.float32("nan")), *rest)
        np.testing.assert_allclose(value, slow(b.scores, *rest), atol=2e-5)
        expected = literal.gradient(lambda s, rest=rest: slow(s, *rest), b.scores)
        np.testing.assert_allclose(gradient, expected, atol=2e-5)


@every_mode
def test_wins_follow_the_flip_probability_of_tfp(mode):
    b = literal.batch(5)
    wins = compiled(lambda z, v: ops.soft_wins(z, v).wins, mode, b.logits, b.variance)(b.logits, b.variance)
    flips = compiled(ops.flip_probability, mode, b.logits, b.variance)(b.logits, b.variance).numpy()
    signs = np.sign(b.logits[:, :, None] - b.logits[:, None])
    np.testing.assert_allclose(wins, np.nansum(signs * (0.5 - flips), 2), atol=1e-5)


@every_mode
def test_long_lists_are_summed_tile_by_tile_to_the_same_result(mode, monkeypatch):
    b = literal.batch(7, requests=2, slots=37, tasks=2)
    rest = arguments(b, weighted=True)
    fast, slow = FORMS["robust"]
    _, whole_gradient = compiled(with_gradient(fast), "eager")(b.scores, *rest)
    monkeypatch.setattr("drem_tf.ops.grid.TILE_CELLS", 300)
    value, gradient = compiled(with_gradient(fast), mode, b.scores, *rest)(b.scores, *rest)
    np.testing.assert_allclose(value, slow(b.scores, *rest), atol=2e-5)
    np.testing.assert_allclose(gradient, whole_gradient, atol=1e-6)
