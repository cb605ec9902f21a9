"""One step of training or validation, on any number of replicas."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from drem_tf.models import Ranker
from drem_tf.training.batches import batch_at
from drem_tf.training.objective import Objective, TrainingBatch

# Threads that compile. Each length of list takes seconds, on one core.
_COMPILERS = 4


class TrainStep:
    """Adam, and a moving average of the weights over about `horizon` steps. The average is what is kept.

    Until then it is the plain mean of all steps. Keras's `use_ema` has a fixed momentum, under which the
    untrained weights would dominate a short run.

    `samples` are stacks of each shape to come, for which the step is compiled side by side.
    """

    def __init__(
        self,
        ranker: Ranker,
        objective: Objective,
        strategy: tf.distribute.Strategy,
        horizon: int,
        samples: list[TrainingBatch],
    ) -> None:
        self._ranker, self._objective, self._strategy, self._horizon = ranker, objective, strategy, horizon
        self._weights = [weight.value for weight in ranker.trainable_weights]
        with strategy.scope():
            self._optimizer = keras.optimizers.Adam(ranker.learning_rate)
            self._optimizer.build(ranker.trainable_weights)
        self._initial_state = [variable.numpy() for variable in self._optimizer.variables]
        self._averages = [tf.Variable(weight.numpy()) for weight in self._weights]
        # XLA compiles this once per list length, and the validation steps use it too.
        self._gradients = tf.function(self._loss_and_gradients, jit_compile=True, autograph=False)
        self._update, self._average = self._apply, self._update_averages
        if strategy.num_replicas_in_sync == 1:  # Otherwise they reach across replicas, which XLA cannot.
            self._update = tf.function(self._apply, jit_compile=True, autograph=False)
            self._average = tf.function(self._update_averages, jit_compile=True, autograph=False)
        self._functions = {learn: self._traced(_any_size(samples[0]), learn) for learn in (True, False)}
        if strategy.num_replicas_in_sync == 1:  # Several must take their steps in one order.
            with ThreadPoolExecutor(_COMPILERS) as pool:
                list(pool.map(lambda stack: self(stack, 0, (0, 0), learn=False), samples))

    @property
    def variables(self) -> list[tf.Variable]:
        """All that a checkpoint must hold."""
        evolving = self._objective.evolving.variables if self._objective.evolving else []
        return [*self._ranker.weights, *self._optimizer.variables, *self._averages, *evolving]

    def restart(self, weights: list[np.ndarray]) -> None:
        """Forgets all training, and gives the ranker these weights. The next step resets the averages."""
        for variable, value in zip(self._optimizer.variables, self._initial_state, strict=True):
            variable.assign(value)
        self._ranker.set_weights(weights)
        if self._objective.evolving:
            self._objective.evolving.refresh()

    def __call__(self, stack: TrainingBatch, index: int, seed: tuple[int, int], learn: bool) -> tf.Tensor:
        """The summed loss of a batch."""
        return self._functions[learn](*tf.nest.flatten(stack), tf.constant([index, *seed]))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Gives the ranker its averaged weights for a while."""
        latest = self._ranker.get_weights()
        for weight, average in zip(self._weights, self._averages, strict=True):
            weight.assign(average)
        yield
        self._ranker.set_weights(latest)

    def _traced(self, specs: TrainingBatch, learn: bool) -> Callable[..., tf.Tensor]:
        """The step as a function of flat tensors, which is quicker to call. The last is [index, *seed]."""

        def step(*flat: tf.Tensor) -> tf.Tensor:
            return self._distributed(
                tf.nest.pack_sequence_as(specs, flat[:-1]), flat[-1][0], flat[-1][1:], learn
            )

        flat_specs = [*tf.nest.flatten(specs), tf.TensorSpec([3], tf.int32)]
        return tf.function(step, autograph=False).get_concrete_function(*flat_specs)

    def _distributed(self, stack: TrainingBatch, index: tf.Tensor, seed: tf.Tensor, learn: bool) -> tf.Tensor:
        strategy, batch = self._strategy, batch_at(stack, index)
        local = len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1

        def on_replica() -> tf.Tensor:
            own = batch
            if local > 1:
                part = tf.distribute.get_replica_context().replica_id_in_sync_group % local
                own = tf.nest.map_structure(lambda t: tf.gather(tf.split(t, local), part), batch)
            loss, gradients = self._gradients(own, seed)
            if learn:
                self._update(gradients)
            return loss

        loss = strategy.reduce("sum", strategy.run(on_replica), axis=None)
        if learn:
            self._average()
            if self._objective.evolving:
                self._objective.evolving.after_step(self._optimizer.iterations.value)
        return loss

    def _loss_and_gradients(self, batch: TrainingBatch, seed: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = self._objective.loss(batch, seed)
        scale = tf.constant(1 / self._ranker.config.training.batch_items)
        gradients = tape.gradient(loss, self._weights, scale, unconnected_gradients="zero")
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _apply(self, gradients: list[tf.Tensor]) -> None:
        self._optimizer.apply(gradients)

    def _update_averages(self) -> None:
        rate = 1 / tf.minimum(tf.cast(self._optimizer.iterations, tf.float32), self._horizon)
        for weight, average in zip(self._weights, self._averages, strict=True):
            average.assign((1 - rate) * average + rate * weight)


def _any_size(stack: TrainingBatch) -> TrainingBatch:
    """Specs under which one trace serves every stack: only a last axis of tasks or features is fixed."""
    specs = tf.nest.map_structure(
        lambda t: tf.TensorSpec([None] * (t.ndim - 1) + [t.shape[-1]], t.dtype), stack
    )
    items = specs.items._replace(mask=tf.TensorSpec([None] * 3, tf.bool))
    return specs._replace(items=items, answers=tf.TensorSpec([None] * 3))
