"""Keras layers on raw pxtrs.

A pxtr is an upstream model's prediction for one task, such as the chance of a click. The layers take them as
[B, N, K]: B requests of N item slots, for K tasks. Spare slots hold -1, or are marked by the call's `mask`
[B, N], or the lists are ragged. NaN is a missing prediction. The layers compute in float32 under any
precision policy, as a lower precision would tie pxtrs that differ.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from drem_tf import feedback, ops
from drem_tf._arguments.kinds import Kinds, TaskKinds
from drem_tf._arguments.tensors import check_length, check_shape, dense
from drem_tf._arguments.variances import Variance, Variances
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.feedback import arithmetic, design
from drem_tf.internals import keras_mask
from drem_tf.ops.scales import floats, present
from drem_tf.options import check_count, check_number, check_task_weights

__all__ = ["FlipProbability", "Heads", "Logits", "Mix", "PaddingMask", "PerturbedTwin", "Ranks"]

_ADAPT_ROWS = 200_000  # `adapt` reads no more of a dataset, as they fix any quantile that it needs
_LEAST_SLOPE = 1e-6  # keeps the scale of a task finite where its action never happens


class _PxtrLayer(keras.layers.Layer):
    """Takes pxtrs of some `kind`, and tells the layers after it which slots are padding by a Keras mask."""

    def __init__(self, kind: Kinds = "probability", **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.kinds = TaskKinds(kind)

    def _logits(self, pxtrs: Any, mask: Any) -> tf.Tensor:
        # Keras fills in `mask` only for a call with one tensor.
        mask = keras_mask(pxtrs) if mask is None else mask
        return self.kinds.to_logits(self.kinds.read("pxtrs", pxtrs, mask)[0])

    def compute_output_spec(self, pxtrs: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(pxtrs.shape), "float32")

    def compute_output_shape(self, shape: tuple) -> tuple:
        if len(shape) != 3:
            raise ValueError(f"`pxtrs` must have shape [B, N, K]. Received: pxtrs.shape={shape}")
        return shape

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> Any:
        if isinstance(pxtrs, keras.KerasTensor):
            # A functional model can only replay what a layer did.
            return PaddingMask(self.kinds.kind)(pxtrs, mask=mask)
        return self.kinds.read("pxtrs", pxtrs, mask)[1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kind": self.kinds.kind}


@keras.saving.register_keras_serializable("drem_tf")
class PaddingMask(_PxtrLayer):
    """Tells the slots that hold an item from the padding.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task. A logit can be -1, so only NaN
            or a mask marks padding among logits.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], a boolean [B, N] that is true on the items.

    >>> PaddingMask()(np.float32([[[0.8], [0.3], [-1]]])).numpy().tolist()
    [[True, True, False]]
    """

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        return self.kinds.read("pxtrs", pxtrs, mask)[1]

    def compute_output_spec(self, pxtrs: Any, mask: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(pxtrs.shape), "bool")

    def compute_output_shape(self, shape: tuple) -> tuple:
        return super().compute_output_shape(shape)[:2]

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> None:
        return None


@keras.saving.register_keras_serializable("drem_tf")
class Logits(_PxtrLayer):
    """Puts pxtrs on the scale where noise adds to them: log(p / (1 - p)), or the log of an amount.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], their logits [B, N, K], with 0 where a pxtr is missing or padded. A
        Keras mask marks the padding.

    >>> Logits()(np.float32([[[0.8], [0.5], [-1]]]))[0, :, 0].numpy().round(3)
    array([1.386, 0.   , 0.   ], dtype=float32)
    """

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        logits = self._logits(pxtrs, mask)
        return tf.where(present(logits), logits, 0.0)


@keras.saving.register_keras_serializable("drem_tf")
class Ranks(_PxtrLayer):
    """Gives each item's rank within its request, for each task, divided by the number n of ranked items.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], ranks [B, N, K] from 1 / n for the highest pxtr to 1 for the lowest.
        Ties share their mean rank, and a missing or padded pxtr gets 0. A Keras mask marks the padding.

    >>> Ranks()(np.float32([[[0.3], [0.8], [-1]]]))[0, :, 0].numpy().tolist()
    [1.0, 0.5, 0.0]
    """

    def call(self, pxtrs: Any, mask: Any = None) -> tf.Tensor:
        return ops.ranks(self._logits(pxtrs, mask))


class _NoiseLayer(_PxtrLayer):
    def __init__(self, variance: Variance = None, kind: Kinds | None = None, **kwargs: Any) -> None:
        variances = Variances(variance, kind)
        super().__init__(variances.kinds.kind, **kwargs)
        self.variances = variances

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.variances.get_config()


@keras.saving.register_keras_serializable("drem_tf")
class FlipProbability(_NoiseLayer):
    """Gives the chance that noise reversed each pair of items: Eq. 10 of the DrEM paper.

    With logits z and noise variances v, it is Phi(-|z_i - z_j| / sqrt(v_i + v_j)), where Phi is the
    distribution function of TensorFlow Probability's standard Normal.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`.
            Variances per item, [B, N, K], go to the call's `variance` instead.
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], probabilities [B, N, N, K]: 0.5 for a tie, and 0 where either pxtr
        is missing or padded.

    >>> FlipProbability(0.5)(np.float32([[[0.8], [0.5]]]))[0, :, :, 0].numpy().round(3)
    array([[0.5  , 0.083],
           [0.083, 0.5  ]], dtype=float32)
    """

    def call(self, pxtrs: Any, variance: Any = None, mask: Any = None) -> tf.Tensor:
        logits = self._logits(pxtrs, mask)
        flips = ops.flip_probability(logits, self.variances.of(logits, variance))
        return tf.where(present(logits[:, :, None] - logits[:, None]), flips, 0.0)

    def compute_output_shape(self, shape: tuple) -> tuple:
        requests, slots, tasks = super().compute_output_shape(shape)
        return requests, slots, slots, tasks

    def compute_mask(self, pxtrs: Any, mask: Any = None) -> None:
        return None


@keras.saving.register_keras_serializable("drem_tf")
class PerturbedTwin(_NoiseLayer):
    """Adds fresh Gaussian noise to the logits of the pxtrs in training: Eq. 4 of the DrEM paper.

    The result, the twin, is what the upstream model might as well have predicted.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`,
            which may also correlate the tasks. Variances per item go to the call's `variance` instead.
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        seed: The seed of the noise.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K] with `training=True`, the twin's pxtrs [B, N, K], and otherwise the
        pxtrs themselves. Padding stays as it is.

    >>> pxtrs = np.float32([[[0.8], [0.5], [-1]]])
    >>> twin = PerturbedTwin(0.1, seed=0)(pxtrs, training=True)
    >>> (twin == pxtrs)[0, :, 0].numpy().tolist()
    [False, False, True]
    """

    def __init__(
        self, variance: Variance = None, kind: Kinds | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(variance, kind, **kwargs)
        self.seed = seed
        self.seeds = keras.random.SeedGenerator(seed)

    def call(self, pxtrs: Any, variance: Any = None, mask: Any = None, training: bool = False) -> tf.Tensor:
        pxtrs = self.kinds.padded(pxtrs)
        if not training:
            return tf.identity(pxtrs)
        logits = self._logits(pxtrs, mask)
        seed = tf.cast(self.seeds.next(), tf.int32)
        twin = ops.perturb(logits, self.variances.of(logits, variance), seed, self.variances.correlation())
        return self.kinds.moved(pxtrs, logits, twin)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"seed": self.seed}


class _AdaptedLayer(_PxtrLayer):
    """Has weights that are set from data by `adapt`, as Keras's Normalization does, and are not trained."""

    def _fixed(self, name: str, values: np.ndarray) -> keras.Variable:
        return self.add_weight(values.shape, keras.initializers.Constant(values), trainable=False, name=name)

    def _sample(self, data: Any, mask: Any) -> np.ndarray:
        """[M, K] the logits of the items in an array or a dataset of arrays. It builds the layer."""
        parts, rows = [], 0
        for batch in data if isinstance(data, tf.data.Dataset) else [data]:
            logits = self._logits(batch, mask).numpy()
            parts.append(logits[~np.isnan(logits).all(-1)])
            if (rows := rows + len(parts[-1])) >= _ADAPT_ROWS:
                break
        if not rows:
            raise InputError("`data` holds no items to adapt to.")
        if not self.built:
            self.build((None, None, logits.shape[-1]))
        return np.concatenate(parts)

    @staticmethod
    def _coefficients(**known: Any) -> arithmetic.Coefficients:
        return arithmetic.Coefficients(**dict.fromkeys(arithmetic.Coefficients._fields) | known)


@keras.saving.register_keras_serializable("drem_tf")
class Heads(_AdaptedLayer):
    """The heads of the default model: each task's prediction, corrected against feedback.

    With z the logits of an item's pxtrs, task k's head is a_k + sum over tasks j of f_kj(z_j), where each f
    is a piecewise linear function. It starts as z_k itself. Train it with `losses.FeedbackLoss`, and turn
    its output into one score with `Mix`. You can add terms [B, N, K] of your own to the output.
    `Heads.from_fitted` starts from a model that `drem_tf.fit` has trained.

    Call `adapt(pxtrs)` before training. It centres the logits, scales raw scores and amounts to a spread of
    1, and puts the bends of f at quantiles. Without it, they lie between probabilities of 0.0003 and 0.98.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        directions: For each task, 1 if it is wanted, or -1 if it is to be avoided. All are 1 by default.
        monotone: Whether a head may never fall as the pxtr of a task of its own direction rises, nor rise
            with one of the other direction. The item mix of such heads is monotone in every pxtr.
        segments: The number of straight pieces in each f.
        vocabularies: The known values of each categorical feature, by its name. Each value adds a learned
            effect to each head. The call's `features` is then a dict with strings [B, N] under these names.
        edges: The same for numeric features: the ascending edges of the bins that each have an effect.
        regularizer: A Keras regularizer on those effects and on how far the slopes move from their start,
            which keeps a rare task or value near its upstream prediction.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on pxtrs [B, N, K], the corrected logits [B, N, K], with 0 on padding. Their sigmoid is
        the corrected probability. A Keras mask marks the padding.

    >>> pxtrs = np.float32([[[0.3, 0.02], [0.1, 0.05]]])
    >>> heads = Heads()
    >>> heads.adapt(pxtrs)
    >>> tf.sigmoid(heads(pxtrs)).numpy().round(3)  # not yet trained
    array([[[0.3 , 0.02],
            [0.1 , 0.05]]], dtype=float32)
    """

    def __init__(
        self,
        kind: Kinds = "probability",
        *,
        directions: Sequence[int] | None = None,
        monotone: bool = True,
        segments: int = 4,
        vocabularies: Mapping[str, Sequence[str]] | None = None,
        edges: Mapping[str, Sequence[float]] | None = None,
        regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(kind, **kwargs)
        if directions is not None and (np.ndim(directions) != 1 or not np.isin(directions, [-1, 1]).all()):
            raise InputError(
                f"`directions` must be 1 or -1 for each task. Received: directions={directions!r}"
            )
        self.directions = None if directions is None else tuple(map(int, directions))
        self.monotone, self.segments = monotone, check_count("segments", segments)
        self.regularizer = keras.regularizers.get(regularizer)
        self._features = FeatureStatistics(
            {name: list(map(str, values)) for name, values in dict(vocabularies or {}).items()},
            edges={name: list(map(float, values)) for name, values in dict(edges or {}).items()},
        )
        for index, values in enumerate(self._features.vocabularies.values()):
            # Each is an attribute, as Keras's export does not find the tables in a list or a dict.
            if values:
                setattr(self, f"lookup_{index}", keras.layers.StringLookup(vocabulary=values))

    @classmethod
    def from_fitted(cls, fitted: feedback.FittedHeads, **kwargs: Any) -> "Heads":
        """Trainable heads that start as those of a fitted model, `ServedModel(path).heads`.

        Args:
            fitted: That model's heads.
            **kwargs: Any arguments of `Heads` that are to differ, such as `regularizer` or `name`.

        Returns:
            A layer that takes the pxtrs in the order of the model's tasks, and its features. Do not adapt it.
        """
        c, tasks = _checked(fitted).coefficients, len(fitted.kinds)
        directions = np.where(fitted.weight_vector < 0, -1, 1)
        options: dict[str, Any] = {
            "directions": directions,
            "monotone": bool(
                (c.slopes.reshape(-1, tasks, tasks) * np.outer(directions, directions) >= 0).all()
            ),
            "segments": len(c.low) // tasks,
            "vocabularies": fitted.features.vocabularies,
            "edges": fitted.features.edges,
        }
        heads = cls(list(fitted.kinds.values()), **options | kwargs)
        heads.build((None, None, tasks))
        for name in "centre", "unit", "low", "high", "missing", "table":
            getattr(heads, name).assign(getattr(c, name))
        heads.slopes.assign(c.slopes - heads._start)
        heads.intercept.assign(c.intercept - heads._offset(c.slopes))
        return heads

    def build(self, shape: tuple) -> None:
        tasks = self.compute_output_shape(shape)[-1]
        check_length("directions", self.directions, tasks)
        self._raw = np.broadcast_to(np.array(self.kinds.kind) != "probability", tasks)
        bounds = np.linspace(-8.0, 4.0, self.segments + 1)
        bounds[[0, -1]] = -arithmetic.LARGEST_INPUT, arithmetic.LARGEST_INPUT
        self.centre, self.unit = self._fixed("centre", np.zeros(tasks)), self._fixed("unit", np.ones(tasks))
        self.low = self._fixed("low", np.repeat(bounds[:-1], tasks))
        self.high = self._fixed("high", np.repeat(bounds[1:], tasks))

        # What is trained is the change from the upstream, so that weight decay also pulls toward it.
        self._start = np.tile(np.eye(tasks, dtype=np.float32), (self.segments, 1))
        directions = np.array(self.directions or [1] * tasks, np.float32)
        signs = np.tile(np.outer(directions, directions), (self.segments, 1))
        constraint = _KeepSigns(self._start, signs) if self.monotone else None
        self.slopes = self.add_weight(
            self._start.shape, "zeros", regularizer=self.regularizer, constraint=constraint, name="slopes"
        )
        self.missing = self.add_weight((tasks, tasks), "zeros", name="missing")
        self.intercept = self.add_weight((tasks,), "zeros", name="intercept")
        rows = int(self._features.starts[-1])
        self.table = self.add_weight(
            (rows, tasks), "zeros", regularizer=self.regularizer, trainable=rows > 0, name="table"
        )

    def adapt(self, data: Any, mask: Any = None) -> None:
        """Sets the scales and the bends from pxtrs [B, N, K], or from a dataset of such batches."""
        logits = self._sample(data, mask)
        scales = design.standardisation(logits, self._raw, self.segments)
        for name in "centre", "unit", "low", "high":
            getattr(self, name).assign(getattr(scales, name))

    def call(self, pxtrs: Any, features: Mapping[str, Any] | None = None, mask: Any = None) -> tf.Tensor:
        logits, slopes = self._logits(pxtrs, mask), self.slopes + self._start
        weights = "centre", "unit", "low", "high", "missing", "table"
        coefficients = self._coefficients(
            **{name: tf.convert_to_tensor(getattr(self, name)) for name in weights},
            slopes=slopes,
            intercept=self.intercept + self._offset(slopes),
        )
        heads = arithmetic.head_logits(keras.ops, coefficients, logits, self._codes(features or {}, logits))
        return tf.where(tf.reduce_any(present(logits), -1, keepdims=True), heads, 0.0)

    def _offset(self, slopes: Any) -> tf.Tensor:
        """[K] what makes each head, at the usual predictions, its own usual logit whatever the slopes."""
        at_centre = tf.linalg.matvec(
            slopes, tf.minimum(tf.maximum(0.0, self.low), self.high), transpose_a=True
        )
        return tf.where(self._raw, 0.0, self.centre) - at_centre

    def _codes(self, features: Mapping[str, Any], logits: tf.Tensor) -> Any:
        """[B, N, F] each item's rows of the table. A feature's first row is for missing and unseen values."""
        codes = []
        for index, name in enumerate([*self._features.vocabularies, *self._features.edges]):
            if name not in features:
                raise InputError(
                    f"`features` must be a dict with the key {name!r}. Received: {list(features)}"
                )
            values = features[name]
            values = values.to_tensor() if isinstance(values, tf.RaggedTensor) else values
            check_shape(name, values, logits.shape[:2], "[B, N]")
            if name in self._features.edges:
                bins = tf.raw_ops.Bucketize(input=floats(values), boundaries=self._features.edges[name])
                codes.append(tf.where(present(floats(values)), bins + 1, 0))
            else:
                lookup = getattr(self, f"lookup_{index}", None)
                codes.append(tf.cast(lookup(values) if lookup else tf.zeros(tf.shape(values)), tf.int32))
        return tf.stack(codes, -1) + self._features.starts[:-1].astype(np.int32) if codes else np.empty(0)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "directions": self.directions,
            "monotone": self.monotone,
            "segments": self.segments,
            # As lists, because the rows of the table follow their order.
            "vocabularies": [list(entry) for entry in self._features.vocabularies.items()],
            "edges": [list(entry) for entry in self._features.edges.items()],
            "regularizer": keras.regularizers.serialize(self.regularizer),
        }


def _checked(fitted: Any) -> feedback.FittedHeads:
    if not isinstance(fitted, feedback.FittedHeads):
        raise InputError(f"`fitted` must be a model's heads, `ServedModel(path).heads`. Received: {fitted!r}")
    return fitted


class _KeepSigns(keras.constraints.Constraint):
    """Limits a change so that `start` plus the change has the `signs`, or is 0."""

    def __init__(self, start: np.ndarray, signs: np.ndarray) -> None:
        self._start, self._signs = start, signs

    def __call__(self, change: tf.Tensor) -> tf.Tensor:
        return tf.where((change + self._start) * self._signs < 0, -self._start, change)


@keras.saving.register_keras_serializable("drem_tf")
class Mix(_AdaptedLayer):
    """The mix of the default model: one score from each task's corrected logit, in closed form.

    With o a head's odds and n the number of items shown, the item mix is the weighted sum over tasks of
    log((1 + n o) / (1 + o / n)). A term follows the probability where an action is rare, and the logit
    where a list is likely to hold one, which is what raises the expected GAUC most. Nothing here is trained.

    Call `adapt(logits)` on the trained heads' output. It scales each term to a mean slope of 1, so that equal
    weights mean equal care. Without it, a rare task counts for little.

    Args:
        task_weights: The weight of each task, below 0 for a task to avoid. All are 1 by default. The call's
            own `task_weights`, [K] or [B, K], replace them.
        shown: The usual number n of items that a request shows, at least 2.
        mix: "item" scores each item alone. "request" weighs each task by how likely its action is in the
            request, which ranks a little better but is not monotone.
        **kwargs: The arguments of every Keras layer, such as `name`.

    Returns:
        When called on logits [B, N, K], the scores [B, N], with 0 where NaN or a mask marks padding.

    >>> logits = Heads()(np.float32([[[0.3, 0.02], [0.1, 0.05]]]))
    >>> mix = Mix(task_weights=[1, 0.5])
    >>> mix.adapt(logits)
    >>> [int(np.argmax(mix(logits, task_weights=weights))) for weights in (None, np.float32([1, 3]))]
    [0, 1]
    """

    def __init__(
        self,
        task_weights: Sequence[float] | None = None,
        *,
        shown: float = 6,
        mix: str = "item",
        **kwargs: Any,
    ) -> None:
        super().__init__("logit", **kwargs)
        if check_number("shown", shown) < 2:
            raise InputError(f"`shown` must be at least 2. Received: shown={shown!r}")
        if mix not in ("item", "request"):
            raise InputError(f"`mix` must be 'item' or 'request'. Received: mix={mix!r}")
        self.task_weights, self.shown, self.mix = check_task_weights(task_weights, signed=True), shown, mix

    def build(self, logits_shape: tuple) -> None:
        tasks = super().compute_output_shape(logits_shape)[-1]
        check_length("task_weights", self.task_weights, tasks)
        self.scale = self._fixed("scale", np.ones(tasks))
        self.floor = self._fixed("floor", np.full(tasks, 1 / self.shown))

    @classmethod
    def from_fitted(cls, fitted: feedback.FittedHeads, **kwargs: Any) -> "Mix":
        """The mix of a fitted model, `ServedModel(path).heads`, with its weights and scales.

        Args:
            fitted: That model's heads.
            **kwargs: Any arguments of `Mix` that are to differ, such as `task_weights` or `name`.

        Returns:
            A layer whose scores are the model's, but for the faint term by which the model breaks ties.
        """
        c = _checked(fitted).coefficients
        if fitted.mix != "item":
            raise InputError("Only an item mix can be copied. Make a Mix(mix='request'), and adapt it.")
        shown = 1 / float(c.floor.max()) if c.floor.any() else 2
        options: dict[str, Any] = {"task_weights": fitted.weight_vector, "shown": shown}
        mix = cls(**options | kwargs)
        mix.build((None, None, len(c.floor)))
        mix.scale.assign(c.scale)
        mix.floor.assign(c.floor)
        return mix

    def adapt(self, data: Any, mask: Any = None) -> None:
        """Sets the scale of each task's term from logits [B, N, K], or from a dataset of such batches."""
        chances = np.ma.masked_invalid(arithmetic.sigmoid(np, self._sample(data, mask)))
        slopes = (chances * (1 - chances) * arithmetic.term_slope(chances, self.shown)).mean(axis=0)
        self.scale.assign(1 / np.maximum(slopes.filled(1), _LEAST_SLOPE))

    def terms(self, logits: Any, mask: Any = None) -> tf.Tensor:
        """[B, N, K] each task's term, or 0 where its logit is missing. A score is their weighted sum."""
        logits = self._logits(logits, mask)
        known, zeros = present(logits), tf.zeros_like(self.scale)
        heads, x = tf.where(known, logits, 0.0), tf.zeros_like(logits)
        c = self._coefficients(floor=self.floor.value, scale=self.scale.value)
        if self.mix == "item":
            return tf.where(known, arithmetic.item_terms(keras.ops, c, heads, x), 0.0)
        # The heads are taken as they are, with no correction by the request's mean predictions.
        c = c._replace(
            gain=1.0, shift=0.0, context=tf.linalg.diag(zeros), centre=zeros, low=zeros, high=zeros
        )
        shown = tf.clip_by_value(tf.reduce_sum(floats(known), 1, keepdims=True), 2, self.shown)
        terms = arithmetic.request_terms(
            keras.ops, c, heads, x, lambda values: ops.request_mean(tf.where(known, values, np.nan)), shown
        )
        return tf.where(known, terms, 0.0)

    def call(self, logits: Any, task_weights: Any = None, mask: Any = None) -> tf.Tensor:
        terms = self.terms(logits, mask)
        if task_weights is None:
            return tf.reduce_sum(terms * floats(self.task_weights or 1), -1)
        weights = dense(task_weights)
        if weights.shape.rank not in (1, 2) or weights.shape[-1] != terms.shape[-1]:
            raise InputError(
                f"`task_weights` must have shape [K] or [B, K], with K = {terms.shape[-1]}. "
                f"Received: task_weights.shape={weights.shape}"
            )
        return tf.reduce_sum(terms * weights[..., None, :], -1)

    def compute_output_shape(self, logits_shape: tuple) -> tuple:
        return super().compute_output_shape(logits_shape)[:2]

    def compute_mask(self, logits: Any, mask: Any = None) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        config = {name: value for name, value in super().get_config().items() if name != "kind"}
        return config | {"task_weights": self.task_weights, "shown": self.shown, "mix": self.mix}
