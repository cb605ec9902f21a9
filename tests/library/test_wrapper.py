import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from drem_tf import DremModel, NoiseModel, layers, losses, metrics
from drem_tf.catalog import OBJECTIVES, create
from tests.library import scorers

X = scorers.data()


def trained(x, scorer=None, steps=2, mode=None, **options):
    """The scorer's weights after some steps."""
    model = DremModel(scorer or scorers.functional(), **{"variance": 0.2, "seed": 1} | options)
    model.compile(keras.optimizers.SGD(0.5), **mode or {"run_eagerly": True})
    model.fit(tf.data.Dataset.from_tensors(x).repeat(steps), verbose=0)
    return np.concatenate([weight.ravel() for weight in model.scorer.get_weights()])


@pytest.mark.parametrize("make", [scorers.sequential, scorers.functional, scorers.Subclassed])
def test_any_scorer_learns_is_saved_and_comes_back_out(make, tmp_path):
    scorer = make()
    model = DremModel(
        scorer, NoiseModel.given({"a": 0.1, "b": 0.2}), method="drem", method_options={"max_flip": 0.2}
    )
    model.compile(keras.optimizers.Adam(0.2), metrics=[metrics.GAUC(), metrics.RankStability(2)])
    history = model.fit(X, batch_size=4, epochs=8, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert history["gauc"][-1] > 0.6
    assert history["rank_stability_at_2"][-1] > 0.7
    own = X["pxtrs"] if make is scorers.sequential else {key: X[key] for key in ("pxtrs", "video")}
    np.testing.assert_array_equal(model(X), scorer(own))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.method == model.method
    np.testing.assert_array_equal(loaded(X), model(X))
    assert loaded.optimizer.iterations == 16


@pytest.mark.parametrize("jit_compile", [False, True])
def test_graph_and_xla_agree_with_eager(jit_compile):
    np.testing.assert_allclose(trained(X, mode={"jit_compile": jit_compile}), trained(X), atol=1e-5)


def test_every_form_of_input_trains_alike():
    expected = trained(X)
    forms = [
        {key: tf.ragged.boolean_mask(X[key], X["mask"]) for key in ("pxtrs", "video")},
        X | {"pxtrs": np.where(X["mask"][..., None], X["pxtrs"], np.nan)},
    ]
    for form in forms:
        np.testing.assert_allclose(trained(form), expected, atol=1e-6)
    np.testing.assert_allclose(
        trained(X | {"variance": np.full((8, 5, 2), 0.2)}, variance=None), expected, atol=1e-6
    )
    assert not np.allclose(trained(X, seed=2), expected)


def test_pxtrs_as_separate_columns_or_in_a_list():
    expected = trained(X["pxtrs"], scorers.sequential())
    columns = {"a": keras.Input((None, 1), name="a"), "b": keras.Input((None, 1), name="b")}
    by_name = keras.Model(columns, scorers.sequential()(keras.layers.Concatenate()(list(columns.values()))))
    x = {"a": X["pxtrs"][..., :1], "b": X["pxtrs"][..., 1:]}
    np.testing.assert_allclose(trained(x, by_name, pxtrs=["a", "b"]), expected, atol=1e-6)
    inputs = [keras.Input((None,)), keras.Input((None, 2))]
    by_place = keras.Model(inputs, scorers.sequential()(inputs[1]) + 0 * inputs[0][..., None])
    np.testing.assert_allclose(trained(((X["video"], X["pxtrs"]),), by_place, pxtrs=1), expected, atol=1e-6)


def test_the_scorer_runs_once_a_step_on_the_original_and_a_fresh_twin():
    seen = []

    class Spy(scorers.Subclassed):
        def call(self, inputs, training=False):
            if training and tf.executing_eagerly():
                seen.append({key: value.numpy() for key, value in inputs.items()})
            return super().call(inputs)

    trained(X, Spy())
    first, second = seen
    np.testing.assert_array_equal(first["video"], np.tile(X["video"], (2, 1)))
    np.testing.assert_array_equal(first["pxtrs"][:8], X["pxtrs"])
    np.testing.assert_array_equal(first["pxtrs"][8:] != second["pxtrs"][8:], X["pxtrs"] >= 0)


def test_the_loss_adds_regularisers_and_a_compiled_loss_under_sample_weights():
    scorer, clicks = scorers.functional(), np.float32(X["video"] % 2)
    weights = np.random.default_rng(0).random(clicks.shape)
    model = DremModel(scorer, 0, method_options={"twin_weight": 1}, task_weights=[1, 3])
    scores, plain = model(X), losses.PairwiseLogisticLoss
    alone = 2 * plain(task_weights=[1, 3])(X["pxtrs"], scores, weights) + sum(scorer.losses)
    feedback = {"labels": clicks, "mask": X["mask"]}
    errors = (scores[..., 0] - clicks).numpy()[X["mask"]]
    added = {
        None: 0,
        plain(): plain()(feedback, scores, weights),
        "mse": np.mean(errors**2 * weights[X["mask"]]),
    }
    for loss, more in added.items():
        model.compile(loss=loss, metrics=[metrics.MRR(), keras.metrics.MeanAbsoluteError()], run_eagerly=True)
        logs = model.evaluate(X, clicks[..., None], sample_weight=weights, verbose=0, return_dict=True)
        assert logs["loss"] == pytest.approx(float(alone + more), rel=1e-5)
        assert logs["mean_absolute_error"] == pytest.approx(np.abs(errors).mean())
        assert logs["mrr"] == pytest.approx(float(metrics.MRR()(feedback, scores)))


def test_evaluation_repeats_and_can_group_by_user():
    model = DremModel(scorers.sequential(), 0.3)
    model.compile(metrics=[metrics.GAUC(num_users=3)])
    y = {"labels": X["pxtrs"], "users": np.arange(8) % 3}
    first, second = (model.evaluate(X, y, verbose=0, return_dict=True) for _ in range(2))
    assert first == second
    assert first["gauc"] == pytest.approx(float(metrics.GAUC(num_users=3)(y, model(X))))


def test_rank_stability_falls_as_the_noise_grows():
    def stability(variance):
        model = DremModel(scorers.sequential(), variance)
        model.compile(metrics=[metrics.RankStability(1)], run_eagerly=True)
        return model.evaluate(scorers.data(200), batch_size=200, verbose=0)[1]

    assert 1 == stability(0) > stability(0.1) > stability(4) > 0.3


def test_mixed_precision_keeps_close_pxtrs_apart(mixed_precision):
    with mixed_precision():
        pxtrs = keras.Input((None, 1))
        scorer = keras.Model(pxtrs, keras.layers.Dense(1, kernel_initializer="zeros")(layers.Ranks()(pxtrs)))
        assert trained(np.float32([[[0.5], [0.501]]]), scorer, variance=0)[0] < 0


def test_a_sequential_scorer_without_autocast_keeps_them_apart_too(mixed_precision):
    with mixed_precision():
        scorer = keras.Sequential([layers.Ranks(), keras.layers.Dense(1, kernel_initializer="zeros")])
        scorer.autocast = False
        assert trained(np.float32([[[0.5], [0.501]]]), scorer, variance=0)[0] < 0


@pytest.mark.parametrize(
    "method", [name for name in OBJECTIVES if not create(OBJECTIVES, name).needs_network]
)
def test_every_method_that_needs_only_scores_trains(method):
    start = np.concatenate([weight.ravel() for weight in scorers.sequential().get_weights()])
    assert np.isfinite(weights := trained(X, scorers.sequential(), method=method)).all()
    assert not np.allclose(weights, start)


def test_logits_as_inputs_train_like_probabilities():
    logits = np.where(X["mask"][..., None], special.logit(X["pxtrs"]), np.nan)
    scorer = keras.Sequential([layers.Logits("logit"), scorers.sequential().layers[1]])
    np.testing.assert_allclose(
        trained(logits, scorer, kind="logit"), trained(X, scorers.sequential()), atol=1e-5
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "dream"}, "Did you mean 'drem'"),
        ({"method": "feedback"}, "layers.Heads"),
        ({"method": "uame"}, "method='uame'"),
        ({"method_options": {"twins_weight": 1}}, "Did you mean 'twin_weight'"),
        ({"pxtrs": "ctr"}, "pxtrs='ctr'"),
        ({"task_weights": [1]}, "`task_weights`.*2 tasks"),
        ({"scorer": keras.Sequential([keras.layers.Dense(2)])}, r"scorer\(inputs\).shape=\(16, 5, 2\)"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        trained(X, **options)


@pytest.mark.slow
def test_one_replica_and_two_make_the_same_update(python):
    python("""
        import keras, numpy as np, tensorflow as tf
        from drem_tf import DremModel, losses, metrics
        import scorers
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        x = {key: scorers.data()[key] for key in ("pxtrs", "video")}

        def step(strategy, wrapped):
            with strategy.scope():
                model = DremModel(scorers.functional(), 0.2, seed=1) if wrapped else scorers.functional()
                loss = None if wrapped else losses.RobustPairwiseLoss(0.2)
                model.compile(keras.optimizers.SGD(0.5), loss, metrics=[metrics.GAUC()])
            logs = model.fit(x, x["pxtrs"], batch_size=8, epochs=2, shuffle=False, verbose=0).history
            return [*logs["loss"], *logs["gauc"], *np.concatenate([w.ravel() for w in model.get_weights()])]

        mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        for wrapped in False, True:
            two = step(mirrored, wrapped)
            np.testing.assert_allclose(two, step(tf.distribute.get_strategy(), wrapped), atol=1e-5)

        with mirrored.scope():  # Each replica counts its own real items, and Keras reports the first's.
            norm = keras.layers.BatchNormalization(momentum=0)
            dense = keras.layers.Dense(1, activity_regularizer="l2")
            model = DremModel(keras.Sequential([keras.Input((None, 2)), norm, dense]), 0.2)
            model.compile("sgd")
        model.fit(x["pxtrs"], batch_size=8, shuffle=False, verbose=0)
        first = x["pxtrs"][:4]
        np.testing.assert_allclose(norm.moving_mean, first[first[..., 0] >= 0].mean(0), atol=1e-5)
    """)


def test_weights_are_not_silently_lost_on_an_unbuilt_scorer(tmp_path):
    def wrapped():
        return DremModel(keras.Sequential([keras.layers.Dense(1)]), 0.1)

    pxtrs, path = np.random.default_rng(0).uniform(size=(4, 3, 2)), tmp_path / "model.weights.h5"
    model, fresh = wrapped(), wrapped()
    model.compile("adam")
    model.fit(pxtrs, verbose=0)
    model.save_weights(path)
    with pytest.raises(ValueError, match="built"):
        fresh.load_weights(path)
    fresh(pxtrs)
    fresh.load_weights(path)
    np.testing.assert_array_equal(fresh(pxtrs), model(pxtrs))
