import dataclasses
import functools
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from drem_tf import training
from drem_tf.data import columns
from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.feedback import fit_heads
from drem_tf.noise import measure_noise
from drem_tf.steering import TuningSet
from drem_tf.training import checkpoint
from drem_tf.training.objective import Objective
from tests.rankers import configured, first_batch, logs, noise_for, ranker_for

TRAIN, VALIDATION = logs(60), logs(20, first_request=60)


def train(*names, chunks=(TRAIN,), arguments=None, **settings):
    config = configured(TRAIN, *names, **{"epochs": 3, **settings})
    statistics = FeatureStatistics.of(chunks, config)
    return training.train(config, statistics, noise_for(TRAIN), chunks, [VALIDATION], **(arguments or {}))


@functools.cache
def compiled(backbone):
    """A trainer and its tuning set. Tests share them, as compiling takes longer than training."""
    config, noise = configured(TRAIN, backbone, epochs=3), noise_for(TRAIN)
    statistics = FeatureStatistics.of([TRAIN], config)
    trainer = training.NetworkTrainer(config, statistics, noise, [TRAIN], [VALIDATION])
    return trainer, TuningSet([VALIDATION], config, noise, fit_heads([TRAIN], config, noise))


def refit(backbone="mlp", seed=0, **arguments):
    trainer, tuning_set = compiled(backbone)
    return trainer.fit(seed, tuning_set, **arguments)


def weights(ranker):
    return np.concatenate([w.ravel() for w in ranker.get_weights()])


@pytest.fixture(scope="module")
def trained():
    return train()


def test_a_seed_makes_training_repeatable_whatever_came_before(trained):
    assert not np.allclose(weights(refit(seed=1)[0]), weights(trained[0]))
    np.testing.assert_array_equal(weights(refit(seed=0)[0]), weights(trained[0]))


def test_validation_stops_training_and_its_feedback_picks_the_weights():
    by_epoch = []
    listener = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: by_epoch.append(weights(listener.model))
    )
    ranker, history = train(arguments={"callbacks": [listener]}, epochs=200, learning_rate=0.03, patience=2)
    best = int(np.argmax([row["validation_gauc"] for row in history]))
    assert best + 1 < len(history) < 200
    np.testing.assert_array_equal(weights(ranker), by_epoch[best])


@pytest.mark.parametrize("backbone", ["mlp", pytest.param("emer", marks=pytest.mark.slow)])
def test_an_interrupted_run_resumes_to_the_same_weights(backbone, tmp_path, monkeypatch):
    save, saves = checkpoint.save, []

    def save_and_die(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save", save_and_die)
        refit(backbone, checkpoints=str(tmp_path))
    # This also changes every variable that the checkpoint must restore.
    whole, whole_history = refit(backbone)
    monkeypatch.setattr(checkpoint, "save", lambda *args: saves.append(args))
    ranker, history = refit(backbone, checkpoints=str(tmp_path))
    assert len(saves) == 2
    assert [row["validation_loss"] for row in history] == [row["validation_loss"] for row in whole_history]
    np.testing.assert_array_equal(weights(ranker), weights(whole))


def test_a_warm_start_begins_ahead(trained):
    _, history = refit(warm_start=trained[0])
    assert history[0]["training_loss"] < trained[1][0]["training_loss"]


def test_training_needs_no_column_that_only_the_split_or_the_report_reads():
    config = configured(TRAIN, "heads").replace(evaluation={"slices": ["user_id"]})
    narrow = training.without_unused_columns(config)
    kept = columns.schema(narrow).names
    assert len(kept) < len(columns.schema(config))
    chunks = [[Requests(part.table.select(kept), part.offsets, narrow)] for part in (TRAIN, VALIDATION)]
    ranker, _ = training.train(config, FeatureStatistics.of([TRAIN], config), noise_for(TRAIN), *chunks)
    np.testing.assert_array_equal(ranker.heads(TRAIN), train("heads")[0].heads(TRAIN))


def test_chunks_and_mixed_lengths_train_under_xla():
    chunks = (logs(30, (1, 4)), logs(30, (1, 8), first_request=30))
    _, history = train("mlp", "uame_drem", chunks=chunks, learning_rate=0.01)
    assert history[-1]["validation_loss"] < history[0]["validation_loss"]


def test_a_run_that_diverges_is_marked_for_refusal(trained):
    assert trained[0].metadata.tuning["faults"] == []
    [fault] = train(learning_rate=30)[0].metadata.tuning["faults"]
    assert "diverged" in fault


def test_a_formula_needs_no_training():
    assert train("borda")[1] == []


def test_requests_of_one_item_are_refused():
    with pytest.raises(InputError, match=r"no pairs. Check data.request"):
        train(chunks=(logs(10, 1),))


@pytest.mark.parametrize("backbone", ["mlp", pytest.param("emer", marks=pytest.mark.slow)])
def test_the_compiled_objective_equals_the_eager_one_on_padding(backbone):
    noise = measure_noise([TRAIN], TRAIN.config)
    assert noise.rates.all()
    ranker = ranker_for(TRAIN, backbone)
    objective, batch = Objective(ranker, noise), first_batch(ranker, TRAIN)[1]

    def loss(batch):
        return objective.loss(batch._replace(prepared=objective.prepare(batch)), tf.constant([0, 1]))

    if objective.evolving:
        objective.evolving.refresh()
    np.testing.assert_allclose(
        tf.function(loss, jit_compile=True, autograph=False)(batch), loss(batch), rtol=1e-4
    )


@pytest.mark.parametrize("backbone", ["heads", "mlp"])
def test_callbacks_hear_of_every_epoch_and_the_callers_generators_are_left_alone(backbone):
    heard, states = [], (random.getstate(), np.random.get_state()[1].copy())
    listener = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: heard.append(logs["val_loss"]))
    arguments = {"callbacks": [listener]}
    _, history = train(backbone, arguments=arguments) if backbone == "heads" else refit(**arguments)
    assert heard == [row["validation_loss"] for row in history]
    assert random.getstate() == states[0] and (np.random.get_state()[1] == states[1]).all()


@pytest.mark.parametrize("backbone", ["mlp", "sum_tuned"])
def test_a_network_learns_to_avoid_a_task_with_a_weight_below_0(backbone):
    tasks = {name: {"weight": weight} for name, weight in zip(TRAIN.config.tasks, (0, -1, 0), strict=True)}
    config = configured(TRAIN, backbone, "base", epochs=4).replace(tasks=tasks)
    chunks = [dataclasses.replace(part, config=config) for part in (TRAIN, VALIDATION)]
    ranker, _ = training.train(
        config, FeatureStatistics.of(chunks[:1], config), noise_for(TRAIN), chunks[:1], chunks[1:]
    )
    [scores] = per_row(ranker.on_arrays, TRAIN, config, {"scores": ()})
    assert np.corrcoef(scores, TRAIN.logits[:, 1])[0, 1] < -0.6
