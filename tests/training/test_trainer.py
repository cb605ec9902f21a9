import dataclasses
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from drem_tf import training
from drem_tf.data.batching import per_row
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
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


def weights(ranker):
    return np.concatenate([w.ravel() for w in ranker.get_weights()])


@pytest.fixture(scope="module")
def trained():
    return train()


def test_a_seed_makes_training_repeatable_whatever_came_before(trained):
    config = trained[0].config
    trainer = training.NetworkTrainer(config, trained[0].statistics, noise_for(TRAIN), [TRAIN], [VALIDATION])
    tuning_set = TuningSet([VALIDATION], config, noise_for(TRAIN), trained[0].heads)
    assert not np.allclose(weights(trainer.fit(1, tuning_set)[0]), weights(trained[0]))
    np.testing.assert_array_equal(weights(trainer.fit(0, tuning_set)[0]), weights(trained[0]))


def test_validation_stops_training_and_its_feedback_picks_the_weights():
    ranker, history = train(epochs=200, learning_rate=0.03, patience=2)
    best = int(np.argmax([row["validation_gauc"] for row in history])) + 1
    assert best < len(history) < 200
    np.testing.assert_array_equal(weights(train(epochs=best, learning_rate=0.03)[0]), weights(ranker))


@pytest.mark.parametrize("backbone", ["mlp", pytest.param("emer", marks=pytest.mark.slow)])
def test_an_interrupted_run_resumes_to_the_same_weights(backbone, tmp_path, monkeypatch):
    save, arguments = checkpoint.save, {"checkpoints": str(tmp_path)}

    def save_and_die(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save", save_and_die)
        train(backbone, arguments=arguments)
    saves = []
    monkeypatch.setattr(checkpoint, "save", lambda *args: saves.append(args))
    ranker, history = train(backbone, arguments=arguments)
    assert (len(saves), len(history)) == (2, 3)
    np.testing.assert_array_equal(weights(ranker), weights(train(backbone)[0]))


def test_a_warm_start_begins_ahead(trained):
    _, history = train(arguments={"warm_start": trained[0]}, epochs=1)
    assert history[0]["training_loss"] < trained[1][0]["training_loss"]


def test_chunks_and_mixed_lengths_train_under_xla():
    chunks = (logs(30, (1, 4)), logs(30, (1, 12), first_request=30))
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
    _, history = train(backbone, arguments={"callbacks": [listener]}, epochs=2)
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
