"""Checks a call's raw tensors inside the graph, and marks each of its requests as valid or not.

A server may join several callers' requests into one batch, and gives them all one error status. So the graph
raises only where every request of the batch must be wrong. Any other fault only marks its own request.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drem_tf.config import MAX_ITEMS, Config
from drem_tf.feedback.heads import LARGEST_WEIGHT
from drem_tf.serving import interface

Tensors = Mapping[str, tf.Tensor]


class CheckedInputs(NamedTuple):
    """B requests, cut to the L slots of the longest."""

    numbers: tf.Tensor  # [C, B, L] the tasks and then the numeric features, NaN where missing
    texts: Tensors  # [B, L] each categorical feature
    mask: tf.Tensor  # [B, L] the items of the valid requests
    valid: tf.Tensor  # [B]
    width: tf.Tensor  # the slots of the widest column, which the reply has too

    def only(self, keep: tf.Tensor) -> "CheckedInputs":
        """The same inputs, with the requests marked as invalid for which `keep` [B] is false."""
        return self._replace(mask=self.mask & keep[:, None], valid=self.valid & keep)


def check_inputs(config: Config, inputs: Tensors) -> CheckedInputs:
    """Checks `inputs`, which has a [B, N] tensor for each column, and "num_items" [B]."""
    count, ranges, texts = inputs["num_items"], interface.ranges(config), config.features.categorical
    # The shapes in one row: B, N, B, N, ..., B. The raw op Size is not folded into the declared rank.
    shapes = [tf.shape_n([inputs[name] for name in names]) for names in (ranges, texts) if names]
    sizes = tf.concat([*itertools.chain(*shapes), tf.shape(count)], 0)
    sizes = _require(
        (tf.raw_ops.Size(input=sizes) == 2 * len(config.inputs) + 1) & tf.reduce_all(sizes[::2] == sizes[-1]),
        "Each column must have the shape [requests, items], and num_items the shape [requests].",
        sizes,
    )
    with tf.control_dependencies([sizes]):
        count, widths = tf.identity(count), sizes[1::2]
    valid = (count >= 0) & (count <= tf.minimum(tf.reduce_min(widths), MAX_ITEMS))
    count *= tf.cast(valid, tf.int32)
    # Cutting to the longest request gives columns of unequal width one shape, and spares work on padding.
    longest = tf.maximum(tf.reduce_max(count), 0)
    mask, size = tf.range(longest) < count[:, None], tf.stack([-1, longest])
    columns = {name: tf.slice(inputs[name], [0, 0], size) for name in config.inputs}

    numbers = tf.stack([columns[name] for name in ranges])
    numbers = tf.where(numbers == interface.MISSING, np.nan, numbers)
    low, high = np.array(list(ranges.values()), np.float32).T[..., None, None]
    valid &= ~tf.reduce_any(tf.reduce_any((numbers < low) | (numbers > high), 0) & mask, 1)
    return CheckedInputs(
        numbers, {name: columns[name] for name in texts}, mask & valid[:, None], valid, tf.reduce_max(widths)
    )


def check_weights(
    config: Config, weights: tf.Tensor, batch: CheckedInputs
) -> tuple[tf.Tensor, CheckedInputs]:
    """[B, K] task weights, and the batch with the requests marked whose weights cannot be used."""
    tasks = len(config.tasks)
    message = (
        f"{interface.weights_input(config)} must have the shape [requests, {tasks}], "
        f"with a weight for each of {', '.join(config.tasks)}."
    )
    sizes, requests = tf.raw_ops.Shape(input=weights), tf.shape(batch.valid)[0]
    fits = (tf.raw_ops.Size(input=sizes) == 2) & (sizes[0] == requests) & (sizes[-1] >= tasks)
    weights = _require(fits, message, weights)
    # One call with too many weights makes the server pad all the others, each with its own first weight.
    own, extra = weights[:, :tasks], weights[:, tasks:]
    padded = tf.reduce_all(tf.reduce_any(extra[..., None] == weights[:, 0], 2), 1)
    own = _require((sizes[-1] == tasks) | ((requests > 1) & tf.reduce_any(padded)), message, own)
    usable = padded & tf.reduce_all(tf.abs(own) <= LARGEST_WEIGHT, 1) & tf.reduce_any(own != 0, 1)
    return own, batch.only(usable)


def parse_examples(config: Config, examples: tf.Tensor) -> Tensors:
    """The input of `check_inputs` from [B] serialized tf.Examples, which have a list for each column."""
    text = config.features.categorical
    features = {
        name: tf.io.RaggedFeature(tf.string if name in text else tf.float32) for name in config.inputs
    }
    is_list = tf.raw_ops.Size(input=tf.raw_ops.Shape(input=examples)) == 1
    examples = _require(is_list, "examples must have the shape [requests].", examples)

    # Parsing raises on corrupt bytes or a list of the wrong type. Only tf.data can catch that in a graph.
    indices = tf.range(tf.size(examples))
    trials = tf.data.Dataset.from_tensor_slices((indices, examples[:, None]))
    as_is = tf.autograph.experimental.do_not_convert  # They have no control flow to convert.
    attempt = as_is(lambda index, one: (index, tf.io.parse_example(one, features)))
    mark = as_is(lambda found, success: found | (indices == success[0]))
    readable = trials.map(attempt).ignore_errors().reduce(tf.zeros_like(indices, tf.bool), mark)

    parsed = tf.io.parse_example(tf.where(readable, examples, ""), features)
    lengths = tf.cast(tf.stack([lists.row_lengths() for lists in parsed.values()]), tf.int32)
    count = tf.reduce_max(lengths, 0)
    whole = (count > 0) & (count == tf.reduce_min(lengths, 0))
    columns = {name: lists.to_tensor() for name, lists in parsed.items()}
    return columns | {"num_items": tf.where(whole, count, -1)}


def _require(condition: tf.Tensor, message: str, tensor: tf.Tensor) -> tf.Tensor:
    """Gives `tensor` if `condition` holds, and else fails the call with `message`."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(tensor)
