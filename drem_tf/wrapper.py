"""The whole of DrEM around any Keras scorer, for `fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from drem_tf import catalog
from drem_tf.inputs.scales import Kinds
from drem_tf.inputs.scorer_inputs import Keys, ScorerInputs
from drem_tf.inputs.targets import Packed, as_fields, read_pxtrs, read_scores
from drem_tf.inputs.tensors import check_length
from drem_tf.inputs.upstream import Upstream, Variance
from drem_tf.methods.method import Lists
from drem_tf.ops.scales import floats
from drem_tf.options import check_task_weights

# Evaluation repeats its draws, so that two epochs' validation losses differ by the model alone.
_EVALUATION_SEED = (0, 0)


@keras.saving.register_keras_serializable("drem_tf")
class DremModel(keras.Model):
    """Trains `scorer` on its own pxtr inputs with a robust method. Afterwards, serve `scorer` as it is.

    `compile()` needs no loss and `fit()` no `y`. If there is a `y`, the metrics measure against it, and a
    compiled loss on it is added; if not, they measure against the pxtrs.

    Args:
        scorer: Gives scores [B, N] or [B, N, 1]. Every input has the request as its first axis.
        variance: Of the noise on the logit scale: a number, one per task or a `NoiseModel`. Dict inputs may
            instead hold a "variance" [B, N, K], and may mark padding by a "mask" [B, N] in place of -1.
        method: A name in `catalog.METHODS`.
        method_options: Such as `{"consistency_weight": 0.6}` for "drem".
        pxtrs: Where dict or list inputs hold the pxtrs: the key of one [B, N, K], or K keys of [B, N] each.
        kind: "probability", "logit" or "amount", or one of them per task.
        task_weights: One per task.
        seed: Of the twin's noise.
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
        task_weights: Sequence[float] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # A lower precision would tie pxtrs that differ. The scorer keeps its own.
        super().__init__(**kwargs | {"dtype": "float32"})
        if not isinstance(scorer, keras.Layer):
            raise ValueError(f"`scorer` must be a Keras model or layer. Received: scorer={scorer!r}")
        self.scorer, self.upstream = scorer, Upstream(variance, kind)
        self.method_name, self.method_options = method, tuple((method_options or {}).items())
        self.method = catalog.create(catalog.METHODS, method, **dict(self.method_options))
        if self.method.needs_network:
            raise ValueError(
                f"`method` must need only scores, not a backbone of ours. Received: method={method!r}"
            )
        self.pxtrs = pxtrs if isinstance(pxtrs, str | int) else tuple(pxtrs)
        self.task_weights = check_task_weights(task_weights)
        self.seed, self.seeds = seed, keras.random.SeedGenerator(seed)
        self.built = scorer.built

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        inputs = self._read(inputs)
        return self._run_scorer(inputs, inputs.pxtrs, training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, logs = self._step(data, tf.cast(self.seeds.next(), tf.int32), training=True)
            loss = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return logs

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self._step(data, tf.constant(_EVALUATION_SEED), training=False)[1]

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, tf.Tensor]:
        return super().compute_metrics(x, *self._for_compiled(self._read(x), y, y_pred), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return self.upstream.get_config() | {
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
        inputs = self._read(x)
        losses, output = self._objective(inputs, sample_weight, seed, training)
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
        scales, requests = self.upstream.scales, tf.shape(inputs.mask)[0]
        targets = read_pxtrs(inputs.values, tf.zeros_like(inputs.mask), sample_weight, scales)
        lists, outputs = self._lists(inputs, targets.item_weights), []

        def score(logits: tf.Tensor) -> dict[str, tf.Tensor]:
            rows = tf.range(tf.shape(logits)[0]) % requests
            views = inputs.take(rows)
            pxtrs = scales.moved(views.pxtrs, tf.gather(lists.logits, rows), logits)
            outputs.append(self._run_scorer(views, pxtrs, training))
            return {"scores": read_scores("scorer(inputs)", outputs[-1], pxtrs)}

        losses = self.method.loss(lists, self.method.prepare(lists), score, seed) + targets.fault
        if targets.request_weights is not None:
            losses *= targets.request_weights
        return losses, outputs[0][:requests]  # A method's first view is the original.

    def _for_compiled(self, inputs: ScorerInputs, y: Any, output: tf.Tensor) -> tuple[Packed, tf.Tensor]:
        """The `y_true` and `y_pred` of the compiled loss and metrics."""

        def twin_scores() -> tf.Tensor:
            lists = self._lists(inputs, None)
            twin = lists.twin(tf.constant(_EVALUATION_SEED))
            return self._run_scorer(
                inputs, self.upstream.scales.moved(inputs.pxtrs, lists.logits, twin), False
            )

        fields = {"pxtrs": inputs.values, "mask": inputs.mask} if y is None else as_fields(y)
        output = tf.identity(output)
        if output.shape.rank == 3:  # Keras's own losses and metrics take a mask of one axis less.
            output._keras_mask = inputs.mask
        return Packed({**fields, "items": inputs.mask, "twin_scores": twin_scores}), output

    def _read(self, inputs: Any) -> ScorerInputs:
        return ScorerInputs.read(inputs, self.pxtrs, self.upstream.scales)

    def _lists(self, inputs: ScorerInputs, item_weights: tf.Tensor | None) -> Lists:
        logits, noise = self.upstream.scales.to_logits(inputs.values), self.upstream.noise
        check_length("task_weights", self.task_weights, logits.shape[-1])
        return Lists(
            logits=logits,
            mask=inputs.mask,
            variance=self.upstream.variance(logits, inputs.variance),
            task_weights=tf.constant(self.task_weights or [1.0] * logits.shape[-1]),
            rates=noise.rates if noise else None,
            correlation=self.upstream.correlation(),
            item_weights=item_weights,
        )

    def _run_scorer(self, inputs: ScorerInputs, pxtrs: tf.Tensor, training: bool) -> tf.Tensor:
        output = self.scorer(inputs.for_scorer(self.scorer, self.pxtrs, pxtrs), training=training)
        self.built = True  # A training step calls the scorer, and never this model.
        return output
