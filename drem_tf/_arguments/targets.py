"""The `y_true`, `y_pred` and `sample_weight` of every loss and metric, in one form."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from drem_tf import ops
from drem_tf._arguments.kinds import TaskKinds
from drem_tf._arguments.tensors import check_shape, dense, ragged_mask
from drem_tf.errors import suggest
from drem_tf.internals import keras_mask

KEYS = ("labels", "pxtrs", "mask", "variance", "users", "twin", "scores", "twin_scores")


class Targets(NamedTuple):
    values: tf.Tensor  # [B, N, K], NaN where missing or padded
    scores: tf.Tensor  # [B, N]
    mask: tf.Tensor  # [B, N]
    request_weights: tf.Tensor | None  # [B]
    item_weights: tf.Tensor | None  # [B, N]
    fields: Mapping[str, Any]  # all of a dict `y_true`
    fault: tf.Tensor  # 0, or NaN under XLA for values that are refused elsewhere


class Packed:
    """A dict `y_true` that Keras hands on whole, and that other losses and metrics see as a tensor.

    It may also hold "items" [B, N], the real slots of the model's input, and "item_weights" [B, N].
    """

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = fields
        self.shape = self.__tf_tensor__().shape

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.cast(dense(_values(self.fields)), dtype or tf.float32)


def read_pxtrs(y_true: Any, y_pred: Any, sample_weight: Any, kinds: TaskKinds) -> Targets:
    message = (
        "The pxtrs (`y_true`) must be probabilities in [0, 1], or amounts from 0, with -1 for padding. "
        "For raw scores, pass kind='logit'."
    )
    return _read(y_true, y_pred, sample_weight, kinds, message)


def read_labels(y_true: Any, y_pred: Any, sample_weight: Any, signed: bool) -> Targets:
    """Labels of which only the order or size matters. Where a mask is given, it alone marks padding."""
    fields = as_fields(y_true)
    signed = signed or fields.get("mask") is not None or isinstance(_values(fields), tf.RaggedTensor)
    message = "`y_true` has negative labels other than -1, which marks padding. Pass signed=True, or a mask."
    return _read(y_true, y_pred, sample_weight, TaskKinds("logit" if signed else "amount"), message)


def as_fields(y_true: Any) -> Mapping[str, Any]:
    if isinstance(y_true, Packed):
        return y_true.fields
    if not isinstance(y_true, Mapping):
        return {"labels": y_true}
    for key in y_true.keys() - set(KEYS):
        raise ValueError(f"`y_true` has the unknown key {key!r}. {suggest(str(key), KEYS)}")
    return y_true


def require(fields: Mapping[str, Any], key: str) -> Any:
    if fields.get(key) is None:
        raise ValueError(f"`y_true` must be a dict with the key {key!r}. Received: the keys {list(fields)}")
    return fields[key]


def read_scores(name: str, scores: Any, like: tf.Tensor) -> tf.Tensor:
    """[B, N] from [B, N] or [B, N, 1], dense or ragged, with the requests and slots of `like`."""
    scores = dense(scores, 0, tf.shape(like)[1])
    if scores.shape.rank == 3 and scores.shape[-1] == 1:
        scores = scores[..., 0]
    return check_shape(name, scores, like.shape[:2], "[B, N]")


def read_weights(sample_weight: Any, mask: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor | None]:
    """Weights of requests [B] and of items [B, N], from either."""
    if sample_weight is None:
        return None, None
    weights = dense(sample_weight, 0, tf.shape(mask)[1])
    if weights.shape.rank == 0:
        return tf.fill(tf.shape(mask)[:1], weights), None
    if weights.shape.rank == 1 or weights.shape[1:] == [1]:
        return check_shape("sample_weight", tf.reshape(weights, [-1]), mask.shape[:1], "[B]"), None
    weights = tf.where(mask, read_scores("sample_weight", weights, mask), 0.0)
    # So items that all weigh w make a request of weight w, and an item of weight 0 is as good as absent.
    return tf.math.divide_no_nan(tf.reduce_sum(weights**2, -1), tf.reduce_sum(weights, -1)), weights


def _values(fields: Mapping[str, Any]) -> Any:
    return fields["pxtrs"] if "pxtrs" in fields else require(fields, "labels")


def _read(y_true: Any, y_pred: Any, sample_weight: Any, kinds: TaskKinds, message: str) -> Targets:
    fields = as_fields(y_true)
    raw, width = _values(fields), None
    if isinstance(raw, tf.RaggedTensor) and not isinstance(y_pred, tf.RaggedTensor):
        width = tf.shape(y_pred)[1]
    values = dense(raw, width=width)
    if values.shape.rank == 2:
        values = values[..., None]
    elif values.shape.rank == 4 and values.shape[-1] == 2:
        # `compile()` passes on no dict, so there per-item variances come stacked on the values.
        values, fields = values[..., 0], {**fields, "variance": values[..., 1]}
    values, mask = kinds.read("y_true", values, fields.get("mask"))
    scores = read_scores("y_pred", y_pred, values)
    if values.shape[1] == 1 and values.shape[0] != 1:
        warnings.warn("Each list has one item, so no pairs exist. Group the items by request.", stacklevel=2)
    # What else marks padding stays apart from `mask`, so that where nothing does, XLA has nothing to compute.
    kept = tf.ones_like(mask) & ragged_mask(y_pred, tf.shape(mask)[1])
    if (items := fields.get("items", keras_mask(y_pred))) is not None:
        items = tf.cast(items, tf.bool)  # of requests [B], or of items [B, N] or [B, N, 1]
        kept &= items[:, None] if items.shape.rank == 1 else items[..., 0] if items.shape.rank == 3 else items
    request_weights, item_weights = read_weights(fields.get("item_weights", sample_weight), mask & kept)
    if item_weights is not None:
        kept &= item_weights != 0
    values, mask = ops.masked(values, kept), mask & kept
    return Targets(values, scores, mask, request_weights, item_weights, fields, kinds.check(values, message))
