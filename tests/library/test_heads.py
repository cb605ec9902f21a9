"""The Heads and Mix layers and their loss, against plain NumPy and a planted truth."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import drem_tf
from drem_tf import feedback, layers
from drem_tf.losses import FeedbackLoss
from tests.ops.modes import compiled, every_mode, with_gradient

RANDOM = np.random.default_rng(0)
MASK = np.arange(5) < np.array([[5], [3], [1], [4]])
LOGITS = np.where(MASK[..., None], RANDOM.normal(-1, 1, (4, 5, 2)), np.nan).astype(np.float32)
LOGITS[0, 1, 0] = np.nan
PXTRS = np.where(MASK[..., None], special.expit(LOGITS), np.float32(-1))
LABELS = np.float32(np.where(RANDOM.random(LOGITS.shape) < 0.3, np.nan, RANDOM.random(LOGITS.shape) < 0.5))
HEADS = RANDOM.normal(size=(4, 5, 2, 2)).astype(np.float32)
VARIANCE = [0.3, 0.0]


def plain_loss(heads, weights):
    """[B] with a twin weight of 0.25 and a pair weight of 2."""
    losses = np.zeros((4, 2))
    for b, k in np.ndindex(losses.shape):
        rows = np.flatnonzero(MASK[b] & ~np.isnan(LABELS[b, :, k]))
        y, q = LABELS[b, rows, k, None], special.expit(heads[b, rows, k].astype(float))
        entropies = -(y * np.log(q) + (1 - y) * np.log(1 - q)) @ [0.75, 0.25]
        losses[b, k] = np.average(entropies, weights=weights[b, rows]) if len(rows) else 0
        rows = np.flatnonzero(~np.isnan(LOGITS[b, :, k]))
        z, twin, w = LOGITS[b, rows, k], heads[b, rows, k, 1].astype(float), weights[b, rows]
        if len(rows) > 1:
            v = max(VARIANCE[k], 0.05 * z.var())
            s = 1.702 * twin * np.sqrt(z.var() / (2 * v) / (twin.var() + 1e-3))
            i, j = np.transpose(list(itertools.combinations(range(len(rows)), 2)))
            right = special.ndtr((z[i] - z[j]) / np.sqrt(2 * v))
            terms = right * np.logaddexp(0, s[j] - s[i]) + (1 - right) * np.logaddexp(0, s[i] - s[j])
            losses[b, k] += 2 * np.average(terms, weights=w[i] * w[j])
    return losses @ [0.25, 0.75]


def loss():
    return FeedbackLoss(VARIANCE, twin_share=0.25, pair_weight=2, task_weights=[1, 3], reduction=None)


@every_mode
def test_the_loss_and_its_gradient_match_the_formula(mode):
    y, ones = np.stack([LABELS, PXTRS], -1), np.ones(MASK.shape)
    spoiled = np.where(MASK[..., None, None], HEADS, np.float32("nan"))
    value, gradient = compiled(with_gradient(lambda h, y: loss()(y, h)), mode, HEADS, y)(spoiled, y)
    np.testing.assert_allclose(value, plain_loss(HEADS, ones), atol=1e-4)
    step = 1e-4 * np.random.default_rng(1).normal(size=HEADS.shape)
    change = (plain_loss(HEADS + step, ones) - plain_loss(HEADS - step, ones)).sum() / 2
    assert np.sum(gradient * step) == pytest.approx(change, rel=1e-3)


def test_every_form_of_y_true_and_item_weights():
    weights = RANDOM.uniform(0.5, 2, MASK.shape) * MASK
    expected = plain_loss(HEADS, weights) * (weights**2).sum(1) / weights.sum(1)
    variances = np.broadcast_to(np.float32(VARIANCE), PXTRS.shape)
    forms = [
        {"labels": np.nan_to_num(LABELS, nan=-1), "pxtrs": np.abs(PXTRS), "mask": MASK},
        np.stack([LABELS, PXTRS, variances], -1),
        tf.ragged.boolean_mask(np.stack([LABELS, PXTRS], -1), MASK),
    ]
    copy = FeedbackLoss.from_config(loss().get_config())
    for y_true in forms:
        np.testing.assert_allclose(copy(y_true, HEADS, weights), expected, atol=1e-4)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: loss()({"labels": 5 * LABELS, "pxtrs": PXTRS}, HEADS), "from 0 to 1.*Received: 5"),
        (lambda: loss()(LABELS, HEADS), "'pxtrs'"),
        (lambda: FeedbackLoss()(LABELS, HEADS[..., 0, 0]), r"y_pred.shape=\(4, 5\)"),
        (lambda: FeedbackLoss(twin_share=2), "twin_share=2"),
        (lambda: layers.Heads(directions=[1, 0]), r"directions=\[1, 0\]"),
        (lambda: layers.Heads(directions=[1])(PXTRS), "`directions`.*2 tasks"),
        (lambda: layers.Heads().adapt(-np.ones((1, 2, 2))), "no items"),
        (lambda: layers.Mix(shown=1), "shown=1"),
        (lambda: layers.Mix(mix="list"), "mix='list'"),
        (lambda: layers.Mix()(LOGITS, task_weights=np.ones(3)), r"task_weights.shape=\(3,\)"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("adapted", [False, True])
def test_heads_start_as_the_upstream(adapted):
    heads, known = layers.Heads(), ~np.isnan(LOGITS)
    if adapted:
        heads.adapt(tf.data.Dataset.from_tensor_slices(PXTRS).batch(2))
    np.testing.assert_allclose(heads(PXTRS)[known], LOGITS[known], atol=1e-5)
    assert not heads(PXTRS).numpy()[~MASK].any()


def test_adapted_heads_ignore_the_units_of_a_raw_score():
    outputs = []
    for values in LOGITS, 1000 * LOGITS + 5000:
        heads = layers.Heads("logit")
        heads.adapt(values)
        outputs.append(heads(values))
    np.testing.assert_allclose(*outputs, atol=1e-4)


@pytest.mark.parametrize("form", ["item", "request"])
def test_the_mix_matches_its_formula_and_takes_other_weights(form):
    logits, mix = (
        np.where(MASK[..., None], np.nan_to_num(LOGITS), np.nan),
        layers.Mix([1, -2], shown=4, mix=form),
    )
    mix.adapt(logits)

    def term(q, n=4):
        return np.log((1 + n * q / (1 - q)) / (1 + q / (1 - q) / n))

    q = special.expit(logits.astype(float))
    scale = 2e-4 / np.nanmean(term(special.expit(logits + 1e-4)) - term(special.expit(logits - 1e-4)), (0, 1))
    mean, shown = np.nanmean(q, 1, keepdims=True), np.clip(MASK.sum(1), 2, 4)[:, None, None]
    slope = (term(mean + 1e-6, shown) - term(mean - 1e-6, shown)) / 2e-6
    terms, weights = np.nan_to_num(scale * (term(q) if form == "item" else q * slope)), RANDOM.random((4, 2))
    np.testing.assert_allclose(mix(logits), terms @ [1, -2], rtol=2e-3, atol=1e-3)
    found = mix(np.nan_to_num(logits, nan=9), task_weights=weights, mask=MASK)
    np.testing.assert_allclose(found, np.einsum("bnk,bk->bn", terms, weights), rtol=2e-3, atol=1e-3)


def test_trained_heads_find_the_truth_stay_monotone_and_are_saved(tmp_path):
    random = np.random.default_rng(0)
    z = random.normal(-1, 1.5, (600, 8, 3))
    # The second task would like to fall with the first, and the third, to be avoided, has no labels.
    truth = np.stack([0.5 * z[..., 0] + 0.3 * z[..., 1] + 1, z[..., 1] - z[..., 0], np.nan * z[..., 2]], -1)
    labels = np.where(np.isnan(truth), np.nan, random.random(z.shape) < special.expit(truth))
    x, pxtrs = np.float32(special.expit(z)), keras.Input((None, 3))
    heads = layers.Heads(directions=[1, 1, -1], segments=2, regularizer=keras.regularizers.L2(1e-4))
    heads.adapt(x)
    stacked = keras.ops.stack([heads(pxtrs), heads(layers.PerturbedTwin(0.01, seed=0)(pxtrs))], -1)
    model = keras.Model(pxtrs, stacked)
    model.compile(keras.optimizers.Adam(0.03), FeedbackLoss(0.5, pair_weight=0.001))
    model.fit(x, np.stack([labels, x], -1), batch_size=200, epochs=40, verbose=0)
    found = heads(x).numpy()
    assert np.abs(found - truth)[..., 0].mean() < 0.1
    assert np.corrcoef(found[..., 2].ravel(), z[..., 2].ravel())[0, 1] > 0.99

    mix = layers.Mix([1, 1, -1])
    mix.adapt(heads(x))
    scorer = keras.Model(pxtrs, mix(heads(pxtrs)))
    for change in 0.5 * np.diag([1, 1, -1]):
        assert np.min(scorer(np.float32(special.expit(z + change))) - scorer(x)) > -1e-5
    for each in model, scorer:
        each.save(tmp_path / "model.keras")
        np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), each(x))


def test_a_dataset_stacks_what_the_loss_takes_with_amounts_as_ranks():
    logs = drem_tf.simulate(50, (2, 8), tasks=2, kinds=["probability", "amount"])
    noise = drem_tf.NoiseModel.given(dict.fromkeys(logs.config.tasks, 0.25))
    both, labels = (
        drem_tf.make_dataset(logs.table, logs.config, noise, target=target, shuffle=False)
        for target in ("both", "labels")
    )
    for (x, y), (_, raw) in zip(both.as_numpy_iterator(), labels.as_numpy_iterator(), strict=True):
        np.testing.assert_array_equal(y[..., 0, 0], raw[..., 0])
        np.testing.assert_array_equal(y[x["mask"]][..., 1], x["pxtrs"][x["mask"]])
        shown = ~np.isnan(raw[..., 1])
        assert (np.diff(y[..., 1, 0][shown][np.argsort(raw[..., 1][shown])]) >= 0).all()
        kinds = ["probability", "amount"]
        assert np.isfinite(FeedbackLoss(kind=kinds)(y, layers.Heads(kinds)(x["pxtrs"])))


def test_layers_from_a_fitted_model_give_its_scores_when_saved_and_exported(tmp_path):
    logs = drem_tf.simulate(300, 8, tasks=3, kinds=["probability", "logit", "amount"])
    config, requests = logs.config, logs.requests
    noise = drem_tf.NoiseModel.given(dict.fromkeys(config.tasks, 0.1))
    fitted = feedback.fit_heads([requests], config, noise)
    assert fitted.features.vocabularies and fitted.features.edges and fitted.coefficients.table.any()
    x, _ = next(iter(drem_tf.make_dataset(requests, config, batch_size=300, shuffle=False)))
    x = {name: values for name, values in x.items() if name != "mask"}
    inputs = {name: keras.Input((None, *v.shape[2:]), dtype=v.dtype.name, name=name) for name, v in x.items()}
    heads = layers.Heads.from_fitted(fitted)
    logits = heads(inputs["pxtrs"], {name: inputs[name] for name in x if name != "pxtrs"})
    keras.Model(inputs, layers.Mix.from_fitted(fitted)(logits)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.export(tmp_path / "export", verbose=False)
    exported = tf.saved_model.load(tmp_path / "export")
    tie_break = feedback.arithmetic.TIE_BREAK * fitted.item_logits(requests)[1] @ fitted.weight_vector
    for scores in model(x), exported.serve(x):
        np.testing.assert_allclose(np.ravel(scores), fitted(requests) - tie_break, atol=1e-4)
    assert heads.monotone
    with pytest.raises(ValueError, match="`features` must be a dict with the key"):
        heads(x["pxtrs"])


def test_the_layers_build_inside_a_subclassed_model_under_mixed_precision(mixed_precision):
    class Ranker(keras.Model):
        def __init__(self):
            super().__init__(dtype="float32")
            self.heads, self.mix = layers.Heads(), layers.Mix()

        def call(self, pxtrs):
            return self.mix(self.heads(pxtrs))

    with mixed_precision():
        scores = Ranker()(PXTRS)
    np.testing.assert_allclose(scores, layers.Mix()(layers.Heads()(PXTRS)), atol=1e-6)
    assert not scores.numpy()[~MASK].any()
