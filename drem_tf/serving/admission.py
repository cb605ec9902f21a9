"""From a call's raw tensors to a batch in which each request is marked as valid or not.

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
from drem_tf.serving import contract

Tensors = Mapping[str, tf.Tensor]


class Batch(NamedTuple):
    """B requests, cut to the L slots of the longest."""

    numbers: tf.Tensor  # [C, B, L] the tasks and then the numeric features, NaN where missing
    texts: Tensors  # [B, L] each categorical feature
    mask: tf.Tensor  # [B, L] the items of the valid requests
    valid: tf.Tensor  # [B]
    width: tf.Tensor  # the slots of the widest column, which the reply has too


def admit(config: Config, inputs: Tensors) -> Batch:
    """The batch in `inputs`, which has a [B, N] tensor for each column, and "num_items" [B]."""
    count, ranges, texts = inputs["num_items"], contract.ranges(config), config.features.categorical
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
    # Cutting to the longest request lines up columns of unequal width, and spares work on padding.
    longest = tf.maximum(tf.reduce_max(count), 0)
    mask, size = tf.range(longest) < count[:, None], tf.stack([-1, longest])
    columns = {name: tf.slice(inputs[name], [0, 0], size) for name in config.inputs}

    numbers = tf.stack([columns[name] for name in ranges])
    numbers = tf.where(numbers == contract.MISSING, np.nan, numbers)
    low, high = np.array(list(ranges.values()), np.float32).T[..., None, None]
    valid &= ~tf.reduce_any(tf.reduce_any((numbers < low) | (numbers > high), 0) & mask, 1)
    return Batch(
        numbers, {name: columns[name] for name in texts}, mask & valid[:, None], valid, tf.reduce_max(widths)
    )


def admit_weights(config: Config, weights: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, Batch]:
    """[B, K] task weights, and the batch with the requests marked whose weights cannot be used."""
    tasks = len(config.tasks)
    message = (
        f"{contract.weights_input(config)} must have the shape [requests, {tasks}], "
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
    return own, batch._replace(mask=batch.mask & usable[:, None], valid=batch.valid & usable)


def parse_examples(config: Config, examples: tf.Tensor) -> Tensors:
    """The inputs of `admit` from [B] serialized tf.Examples, each a request with a list for each column."""
    text = config.features.categorical
    features = {
        name: tf.io.RaggedFeature(tf.string if name in text else tf.float32) for name in config.inputs
    }
    is_list = tf.raw_ops.Size(input=tf.raw_ops.Shape(input=examples)) == 1
    examples = _require(is_list, "examples must have the shape [requests].", examples)

    # Parsing raises on corrupt bytes or a list of the wrong type. Only tf.data can catch that in a graph.
    places = tf.range(tf.size(examples))
    trials = tf.data.Dataset.from_tensor_slices((places, examples[:, None]))
    as_is = tf.autograph.experimental.do_not_convert  # They have no control flow to convert.
    attempt = as_is(lambda place, one: (place, tf.io.parse_example(one, features)))
    mark = as_is(lambda found, success: found | (places == success[0]))
    readable = trials.map(attempt).ignore_errors().reduce(tf.zeros_like(places, tf.bool), mark)

    parsed = tf.io.parse_example(tf.where(readable, examples, ""), features)
    lengths = tf.cast(tf.stack([lists.row_lengths() for lists in parsed.values()]), tf.int32)
    count = tf.reduce_max(lengths, 0)
    whole = (count > 0) & (count == tf.reduce_min(lengths, 0))
    columns = {name: lists.to_tensor() for name, lists in parsed.items()}
    return columns | {"num_items": tf.where(whole, count, -1)}


def _require(condition: tf.Tensor, message: str, tensor: tf.Tensor) -> tf.Tensor:
    """`tensor`, once the call has not failed with `message`."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(tensor)
