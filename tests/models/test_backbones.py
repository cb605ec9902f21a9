import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from drem_tf.catalog import BACKBONES, OBJECTIVES
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.evaluation import formulas
from drem_tf.models import Ranker
from drem_tf.noise import measure_noise
from drem_tf.training.evolving import EvolvingWeights
from tests.rankers import configured, dense, first_batch, logs, ranker_for, scores_of

REQUESTS = logs()
SEED = tf.constant([1, 2])


@pytest.mark.parametrize("backbone", BACKBONES)
def test_scores_ignore_padding_and_item_order(backbone):
    ranker, one = ranker_for(REQUESTS, backbone), REQUESTS.take(np.array([3]))
    alone = scores_of(ranker, dense(one))[0]
    assert np.ptp(alone) > 0
    np.testing.assert_allclose(scores_of(ranker, dense(one, 40))[0, : len(alone)], alone, atol=1e-5)
    backwards = {name: values[..., ::-1] for name, values in dense(one).items()}
    np.testing.assert_allclose(scores_of(ranker, backwards)[0, ::-1], alone, atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "method"),
    [("mlp", method) for method in OBJECTIVES]
    + [(backbone, method) for backbone in ("emer", "easq") for method in ("drem", "uame_drem", "gauss_aug")]
    + [("sum_tuned", "drem_plus"), ("product_tuned", "psl")],
)
def test_a_step_downhill_lowers_the_loss_with_values_missing(backbone, method):
    logits = REQUESTS.logits.copy()
    logits[::5, 1] = np.nan
    requests = REQUESTS.with_logits(logits)
    ranker = ranker_for(requests, backbone, method)
    objective, batch = first_batch(ranker, requests)
    with tf.GradientTape() as tape:
        before = objective.loss(batch, SEED)
    weights = [weight.value for weight in ranker.trainable_weights]
    gradients = [
        tf.convert_to_tensor(g) for g in tape.gradient(before, weights, unconnected_gradients="zero")
    ]
    norm = tf.linalg.global_norm(gradients)
    assert np.isfinite(norm)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.assign_sub(0.003 * gradient / norm)
    assert objective.loss(batch, SEED) < before


def test_formulas_are_their_formulas():
    one = REQUESTS.take(np.array([0]))
    p, z = special.expit(one.logits), one.logits
    ranks = stats.rankdata(-z, axis=0)
    expected = {
        "sum": z.sum(1),
        "product": np.log((1 + p / special.expit(REQUESTS.logits).mean(0)).prod(1)),
        "borda": (1 - ranks / len(z)).sum(1),
        "rrf": (60 / (60 + ranks)).sum(1),
    }
    for name, scores in expected.items():
        ranker = ranker_for(REQUESTS, name)
        assert not ranker.trainable_weights
        np.testing.assert_allclose(scores_of(ranker, dense(one))[0] * 3 / 2, scores, rtol=1e-4)


def test_the_product_backbone_is_the_reports_product_for_every_kind():
    kinds = dict(zip(REQUESTS.config.tasks, ["probability", "logit", "amount"], strict=True))
    config = REQUESTS.config.replace(tasks={name: {"kind": kind} for name, kind in kinds.items()})
    requests = dataclasses.replace(REQUESTS, config=config)
    one = requests.take(np.array([0]))
    expected = formulas.built_in(config, measure_noise([requests], config))["product"](one)
    np.testing.assert_allclose(
        scores_of(ranker_for(requests, "product"), dense(one))[0] * 3 / 2, expected, rtol=1e-4
    )


def test_the_default_starts_as_a_weighted_sum_of_logits():
    one = REQUESTS.take(np.array([0]))
    scores = scores_of(ranker_for(REQUESTS, scrambled=False), dense(one))[0]
    assert np.corrcoef(scores, (one.logits / REQUESTS.logits.std(0)).sum(1))[0, 1] == pytest.approx(1)


def test_only_emer_lets_one_candidates_features_move_anothers_score():
    inputs = dense(REQUESTS.take(np.array([0])))
    changed = inputs | {"duration": inputs["duration"].copy()}
    changed["duration"][0, 1] *= 50
    for backbone, moves in ("mlp", False), ("emer", True):
        ranker = ranker_for(REQUESTS, backbone)
        assert (abs(scores_of(ranker, changed) - scores_of(ranker, inputs))[0, 0] > 1e-5) == moves


def test_emer_ranks_several_feedbacks_over_one_over_none():
    scores = np.array([[0.3, -0.2, 0.9, 0.1, 5.0]], np.float32)
    labels = np.array([[[1, 1, 0], [1, 1, 1], [0, 1, 0], [0, 0, 0], [np.nan] * 3]], np.float32)
    pairs = [(0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
    expected = np.mean([np.logaddexp(0, scores[0, j] - scores[0, i]) for i, j in pairs])
    loss = ranker_for(REQUESTS, "emer").backbone.auxiliary_loss({"scores": scores}, tf.constant(labels), None)
    assert float(loss[0]) == pytest.approx(expected, rel=1e-5)


def test_iput_orders_pairs_per_unit_of_time_and_leaves_the_inputs_alone():
    requests = logs(kinds=["probability", "probability", "amount"])
    options = {"per_time": ["pvtr"], "watch_time": "plvtr"}
    ranker = ranker_for(requests, "emer", "base", backbone_options=options)
    objective, batch = first_batch(ranker, requests)
    z = batch.items.logits.numpy()
    expected = np.stack([z[..., 0], np.log(special.expit(z[..., 1]) / np.exp(z[..., 2])), z[..., 2]], -1)
    np.testing.assert_allclose(ranker.backbone.pair_logits(batch.items), expected, atol=1e-5)

    seen, call = [], ranker.backbone.call
    ranker.backbone.call = lambda items, **rest: seen.append(items.logits) or call(items, **rest)
    objective.loss(batch, SEED)
    np.testing.assert_allclose(seen[-1], z, atol=1e-5)


def test_a_task_that_regresses_gains_weight():
    ranker = ranker_for(REQUESTS, "emer", scrambled=False)
    items = first_batch(ranker, REQUESTS)[1].items
    evolving = EvolvingWeights(ranker)
    evolving.refresh()
    np.testing.assert_allclose(evolving(items), 1)
    ranker.backbone.sum_weights.assign([-1.0, 2.0, 0.0])
    worse, better, _ = np.mean(evolving(items), 0)
    assert worse > 1 > better
    evolving.after_step(tf.constant(100))
    np.testing.assert_allclose(evolving(items), 1)


def test_easq_keeps_its_pathways_apart_and_needs_no_answers():
    ranker = ranker_for(REQUESTS, "easq", backbone_options={"posterior_weight": 0})
    easq, batch = ranker.backbone, first_batch(ranker, REQUESTS)[1]
    main, lora = easq.projection.kernel.value, easq.lora_up.kernel.value
    with tf.GradientTape(persistent=True) as tape:
        outputs = easq(batch.items)
    assert [g is None for g in tape.gradient(outputs["scores"], [main, lora])] == [False, True]
    assert [g is None for g in tape.gradient(outputs["satisfaction"], [main, lora])] == [True, False]
    assert not easq.auxiliary_loss(outputs, batch.labels, batch.answers * np.nan).numpy().any()

    s, q = np.array([[0.5, 1.5]], np.float32), np.array([[1.0, -1.0]], np.float32)
    reward = np.log(np.logaddexp(0, s) / np.logaddexp(0, q))[0]
    expected = 0.5 * np.logaddexp(0, -2) - 0.1 * np.log(special.expit(0.1 * (reward[0] - reward[1])))
    loss = easq.auxiliary_loss(
        {"scores": s, "satisfaction": q}, tf.zeros([1, 2, 3]), tf.constant([[2.0, 0.0]])
    )
    assert float(loss[0]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"backbone": "sum", "method": "uame"}, "needs a neural backbone"),
        ({"backbone": "easq", "backbone_options": {"layer": 1}}, "Did you mean 'layers'"),
        ({"method_options": {"twin_weight": -1}}, "twin_weight"),
        ({"backbone": "emer", "backbone_options": {"per_time": ["pctr"]}}, "watch_time"),
    ],
)
def test_a_senseless_model_is_refused(choice, message):
    with pytest.raises(InputError, match=message):
        ranker_for(REQUESTS, **choice)


@pytest.mark.parametrize("backbone", ["mlp", "easq", "product_tuned"])
def test_a_keras_file_gives_the_same_scores(backbone, tmp_path):
    ranker = ranker_for(REQUESTS, backbone)
    ranker.save(tmp_path / "ranker.keras")
    loaded = Ranker.load(tmp_path / "ranker.keras")
    assert loaded.config == ranker.config
    np.testing.assert_array_equal(scores_of(loaded, dense(REQUESTS)), scores_of(ranker, dense(REQUESTS)))


def test_a_warm_start_follows_values_through_a_new_vocabulary():
    earlier = ranker_for(REQUESTS)
    vocabularies = {
        name: ["fresh", *values[::-1]] for name, values in earlier.statistics.vocabularies.items()
    }
    later = Ranker(earlier.config, dataclasses.replace(earlier.statistics, vocabularies=vocabularies))
    assert later.warm_start(earlier)
    inputs = dense(REQUESTS)
    inputs["item_id"][:, 0] = "fresh"
    np.testing.assert_allclose(scores_of(later, inputs), scores_of(earlier, inputs), atol=1e-6)
    assert not ranker_for(logs(tasks=2)).warm_start(earlier)


def test_statistics_leave_out_missing_values_however_the_data_is_chunked():
    logits = REQUESTS.logits.copy()
    logits[::3, 0] = np.nan
    requests = REQUESTS.with_logits(logits)
    config = configured(requests).replace(features={"min_count": 2, "max_vocabulary": 5})
    chunks = [requests.take(indices) for indices in np.array_split(np.arange(40), 13)]
    statistics = FeatureStatistics.of(chunks, config)
    assert statistics.means["pctr"] == pytest.approx(np.nanmean(logits[:, 0]), abs=1e-4)
    assert statistics.variances["pctr"] == pytest.approx(np.nanvar(logits[:, 0]), abs=1e-4)
    values, counts = np.unique(requests.text("category").to_pylist(), return_counts=True)
    kept = np.isin(values, statistics.vocabularies["category"])
    assert kept.sum() == 5
    assert counts[kept].min() >= counts[~kept].max()
