"""The whole of DrEM around any Keras scorer, for `fit`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from drem_tf import catalog
from drem_tf._arguments import batch_statistics
from drem_tf._arguments.kinds import Kinds
from drem_tf._arguments.scorer_inputs import Keys, ScorerInputs
from drem_tf._arguments.targets import Packed, as_fields, read_pxtrs, read_scores
from drem_tf._arguments.tensors import check_length
from drem_tf._arguments.variances import Variance, Variances, by_name
from drem_tf.internals import with_keras_mask
from drem_tf.methods.method import Lists
from drem_tf.ops.scales import floats
from drem_tf.options import check_task_weights

# Evaluation repeats its draws, so that two epochs' validation losses differ by the model alone.
_EVALUATION_SEED = (0, 0)


@keras.saving.register_keras_serializable("drem_tf")
class DremModel(keras.Model):
    """Trains a scorer of your own on its pxtr inputs, with a robust loss and a perturbed twin.

    `compile()` needs no loss and `fit()` no `y`. If there is a `y`, the metrics measure against it, and a
    compiled loss on it is added; if not, they measure against the pxtrs. Afterwards, serve `scorer` as it is.

    Args:
        scorer: A Keras model or layer that gives scores [B, N] or [B, N, 1]. Each of its inputs has the
            request as its first axis.
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`.
            Dict inputs may instead hold a "variance" [B, N, K].
        method: The training objective, such as "drem_plus", "drem" (as published) or "base".
        method_options: The method's options, such as `{"consistency_weight": 0.6}` for "drem".
        pxtrs: Where dict or list inputs hold the pxtrs: the key of one [B, N, K], or K keys of [B, N] each.
            K string keys name the tasks. A `NoiseModel` is then matched to them by name, and `variance`,
            `kind` and `task_weights` may be dicts. Padding is -1, or marked by an input "mask" [B, N].
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        task_weights: The weight of each task in the loss. They are equal by default.
        seed: The seed of the twin's noise.
        **kwargs: The arguments of every Keras model, such as `name`.

    Returns:
        When called, the output of `scorer`, with no noise added.

    >>> pxtrs = np.float32([[[0.3, 0.02], [0.2, 0.05], [-1, -1]]])
    >>> scorer = keras.Sequential([drem_tf.layers.Logits(), keras.layers.Dense(1)])
    >>> model = drem_tf.DremModel(scorer, variance=[0.1, 0.3])
    >>> model.compile("adam", metrics=[drem_tf.metrics.GAUC()], run_eagerly=True)
    >>> sorted(model.fit(pxtrs, verbose=0).history)
    ['gauc', 'loss']
    >>> tuple(scorer(pxtrs).shape)
    (1, 3, 1)
    """

    def __init__(
        self,
        scorer: keras.Layer,
        variance: Variance = None,
        *,
        method: str = "drem_plus",
        method_options: Mapping[str, Any] | None = None,
        pxtrs: Keys = "pxtrs",
        kind: Kinds | None = None,
        task_weights: Sequence[float] | Mapping[str, float] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # A lower precision would tie pxtrs that differ. The scorer keeps its own.
        super().__init__(**kwargs | {"dtype": "float32"})
        if not isinstance(scorer, keras.Layer):
            raise ValueError(f"`scorer` must be a Keras model or layer. Received: scorer={scorer!r}")
        self.pxtrs = pxtrs if isinstance(pxtrs, str | int) else tuple(pxtrs)
        named = isinstance(self.pxtrs, tuple) and all(isinstance(key, str) for key in self.pxtrs)
        names: Any = self.pxtrs if named else None
        self.scorer, self.variances = scorer, Variances(variance, kind, names)
        self.method_name, self.method_options = method, tuple((method_options or {}).items())
        if method in catalog.FEEDBACK_METHODS:
            raise ValueError(
                f"The method {method!r} fits heads and a mix, not a scorer of your own. To put those in your "
                "model, use drem_tf.layers.Heads and Mix with drem_tf.losses.FeedbackLoss."
            )
        self.method = catalog.create(catalog.OBJECTIVES, method, **dict(self.method_options))
        if self.method.needs_network:
            raise ValueError(
                f"`method` must need only scores, not a backbone of ours. Received: method={method!r}"
            )
        self.task_weights = check_task_weights(by_name("task_weights", task_weights, names))
        self.seed, self.seeds = seed, keras.random.SeedGenerator(seed)
        self.built = scorer.built

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        inputs = self._read(inputs)
        return self._run_scorer(inputs, inputs.pxtrs, training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, logs = self._step(data, tf.cast(self.seeds.next(), tf.int32), training=True)
            loss = self.optimizer.scale_loss(loss)
        if self.trainable_weights:
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
        return logs

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self._step(data, tf.constant(_EVALUATION_SEED), training=False)[1]

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, tf.Tensor]:
        return super().compute_metrics(x, *self._for_compiled(self._read(x), y, y_pred), sample_weight)

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Exports the trained scorer for inference, with the arguments of `keras.Model.export`.

        The export takes what the scorer takes, unless `input_signature` describes this model's own inputs.
        """
        alone = input_signature is None and isinstance(self.scorer, keras.Model)
        export = self.scorer.export if alone else super().export
        export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return self.variances.get_config() | {
            "name": self.name,
            "trainable": self.trainable,
            "scorer": keras.saving.serialize_keras_object(self.scorer),
            "method": self.method_name,
            "method_options": dict(self.method_options),
            "pxtrs": self.pxtrs,
            "task_weights": self.task_weights,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "DremModel":
        model = cls(**{key: keras.saving.deserialize_keras_object(value) for key, value in config.items()})
        model.built = True  # Keras restores the optimizer's state only for a built model.
        return model

    def _step(self, data: Any, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """This replica's share of the loss, and the logs."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not self.built:  # The scorer may make layers as it builds, which must exist before it trains.
            self(x)
        inputs = self._read(x)
        losses, output = self._objective(inputs, sample_weight, seed, training)
        self._penalise_the_original_only(inputs, training)
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        loss = tf.math.divide_no_nan(tf.reduce_sum(losses), floats(tf.size(losses)))
        if self.loss is None:
            loss += sum(tf.reduce_sum(floats(term)) for term in self.losses)
        else:  # Keras adds the regularisers, and divides by the replicas.
            compiled = self._for_compiled(inputs, y, output)
            loss += replicas * self.compute_loss(x, *compiled, sample_weight, training=training)
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(loss, sample_weight=tf.size(losses))
        return loss / replicas, self.compute_metrics(x, y, output, sample_weight)

    def _objective(
        self, inputs: ScorerInputs, sample_weight: Any, seed: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[B] the method's weighted losses, and the scorer's output for the original."""
        kinds, requests = self.variances.kinds, tf.shape(inputs.mask)[0]
        targets = read_pxtrs(inputs.values, tf.zeros_like(inputs.mask), sample_weight, kinds)
        lists, outputs = self._lists(inputs, targets.item_weights), []

        def score(logits: tf.Tensor) -> dict[str, tf.Tensor]:
            rows = tf.range(tf.shape(logits)[0]) % requests
            copies = inputs.take(rows)
            pxtrs = kinds.moved(copies.pxtrs, tf.gather(lists.logits, rows), logits)
            original = tf.range(tf.size(rows)) < requests
            with batch_statistics.counting(self.scorer, copies.mask & original[:, None]):
                outputs.append(self._run_scorer(copies, pxtrs, training))
            return {"scores": read_scores("scorer(inputs)", outputs[-1], pxtrs)}

        losses = self.method.loss(lists, self.method.prepare(lists), score, seed) + targets.fault
        if targets.request_weights is not None:
            losses *= targets.request_weights
        return losses, outputs[0][:requests]  # A method scores the original first.

    def _penalise_the_original_only(self, inputs: ScorerInputs, training: bool) -> None:
        """Makes the scorer's activity penalties and `add_loss` terms those of the batch without its twin.

        Each may be a sum or a mean, so no factor would undo the twin's part, and the scorer runs once more.
        """
        regularised = sum(weight.regularizer is not None for weight in self.scorer.trainable_weights)
        if len(self.scorer.losses) > regularised:
            scope = keras.StatelessScope(collect_losses=True)
            with scope, batch_statistics.counting(self.scorer, inputs.mask):
                self._run_scorer(inputs, inputs.pxtrs, training)
            self.scorer.add_loss(scope.losses)

    def _for_compiled(self, inputs: ScorerInputs, y: Any, output: tf.Tensor) -> tuple[Packed, tf.Tensor]:
        """The `y_true` and `y_pred` of the compiled loss and metrics."""

        def twin_scores() -> tf.Tensor:
            lists = self._lists(inputs, None)
            twin = lists.twin(tf.constant(_EVALUATION_SEED))
            return self._run_scorer(
                inputs, self.variances.kinds.moved(inputs.pxtrs, lists.logits, twin), False
            )

        fields = {"pxtrs": inputs.values, "mask": inputs.mask} if y is None else as_fields(y)
        # Keras's own losses and metrics take a mask of one axis less than the output.
        output = with_keras_mask(output, inputs.mask) if output.shape.rank == 3 else tf.identity(output)
        return Packed({**fields, "items": inputs.mask, "twin_scores": twin_scores}), output

    def _read(self, inputs: Any) -> ScorerInputs:
        return ScorerInputs.read(inputs, self.pxtrs, self.variances.kinds)

    def _lists(self, inputs: ScorerInputs, item_weights: tf.Tensor | None) -> Lists:
        logits, noise = self.variances.kinds.to_logits(inputs.values), self.variances.noise
        check_length("task_weights", self.task_weights, logits.shape[-1])
        return Lists(
            logits=logits,
            mask=inputs.mask,
            variance=self.variances.of(logits, inputs.variance),
            task_weights=tf.constant(self.task_weights or [1.0] * logits.shape[-1]),
            rates=noise.rates if noise else None,
            correlation=self.variances.correlation(),
            item_weights=item_weights,
        )

    def _run_scorer(self, inputs: ScorerInputs, pxtrs: tf.Tensor, training: bool) -> tf.Tensor:
        with warnings.catch_warnings():
            # Keras says this of every model that is handed a mask, though the layers inside do receive it.
            warnings.filterwarnings("ignore", ".*was passed an input with a mask attached")
            return self.scorer(inputs.for_scorer(self.scorer, self.pxtrs, pxtrs), training=training)
