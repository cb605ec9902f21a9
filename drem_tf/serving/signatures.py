"""What an exported model computes.

The server joins strangers' requests into one batch and gives them all one error status. So nothing here
may raise on a value, and a malformed request is only marked as not valid.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.config import MAX_ITEMS, Config
from drem_tf.models.encoder import Items
from drem_tf.models.ranker import Ranker, input_specs

Tensors = Mapping[str, tf.Tensor]

# The score of padding and of every item of an invalid request. It sorts last, and JSON can hold it.
NO_SCORE = -1e30

_LARGEST = float(np.finfo(np.float32).max)
_RANGES = {"probability": (0.0, 1.0), "amount": (0.0, _LARGEST), "logit": (-_LARGEST, _LARGEST)}


def score(ranker: Ranker, inputs: Tensors) -> dict[str, tf.Tensor]:
    """ "scores" [B, N] and "valid" [B]."""
    items, valid, width = _admit(ranker, inputs)
    return _answer(ranker.rank(items), items, valid, width)


def explain(ranker: Ranker, inputs: Tensors) -> dict[str, tf.Tensor]:
    """`score`, and its split into "shares" [B, N, K] and "remainder" [B, N].

    In the default model, a task's share is its weighted term, and nothing remains. In another, it is what the
    score would lose if that task gave every item the request's mean logit.
    """
    items, valid, width = _admit(ranker, inputs)
    if ranker.steerable:
        shares = ranker.backbone.terms(items) * ranker.backbone.heads.weight_vector
        scores = tf.reduce_sum(shares, -1)
    else:
        scores, shares = _by_levelling(ranker, items)
    answer = _answer(scores, items, valid, width)
    shares = tf.where((items.mask & answer["valid"][:, None])[..., None], shares, 0.0)
    shares = tf.pad(shares, [[0, 0], [0, width - tf.shape(scores)[1]], [0, 0]])
    return answer | {"shares": shares, "remainder": answer["scores"] - tf.reduce_sum(shares, -1)}


def _by_levelling(ranker: Ranker, items: Items) -> tuple[tf.Tensor, tf.Tensor]:
    logits = tf.where(items.mask[..., None], items.logits, np.nan)
    level = tf.where(tf.math.is_nan(logits), logits, ops.request_mean(logits))
    tasks = len(ranker.config.tasks)

    def without(task: tf.Tensor) -> tf.Tensor:
        return ranker.rank(items._replace(logits=tf.where(tf.range(tasks) == task, level, logits)))

    scores = ranker.rank(items)
    levelled = tf.map_fn(without, tf.range(tasks), parallel_iterations=1, fn_output_signature=tf.float32)
    return scores, scores[..., None] - tf.transpose(levelled, [1, 2, 0])


def score_examples(ranker: Ranker, examples: tf.Tensor) -> dict[str, tf.Tensor]:
    """`score` for serialized tf.Examples, each a request with a list per column."""
    specs = input_specs(ranker.config)
    features = {n: tf.io.RaggedFeature(specs[n].dtype) for n in ranker.config.inputs}

    # Parsing raises on corrupt bytes or a list of the wrong type. Only tf.data can catch that in a graph.
    places = tf.range(tf.size(examples))
    trials = tf.data.Dataset.from_tensor_slices((places, examples[:, None]))
    parsable = trials.map(lambda place, one: (place, tf.io.parse_example(one, features))).ignore_errors()
    readable = parsable.reduce(tf.zeros_like(places, tf.bool), lambda found, it: found | (places == it[0]))

    parsed = tf.io.parse_example(tf.where(readable, examples, ""), features)
    lengths = tf.cast(tf.stack([lists.row_lengths() for lists in parsed.values()]), tf.int32)
    count = tf.reduce_max(lengths, 0)
    whole = (count > 0) & (count == tf.reduce_min(lengths, 0))
    columns = {name: lists.to_tensor() for name, lists in parsed.items()}
    return score(ranker, columns | {"num_items": tf.where(whole, count, -1)})


def _admit(ranker: Ranker, inputs: Tensors) -> tuple[Items, tf.Tensor, tf.Tensor]:
    """The well-formed requests' items, which requests those are, and the width N of the reply."""
    config, count = ranker.config, inputs["num_items"]
    widths = tf.stack([tf.shape(inputs[name]) for name in config.inputs])[:, 1]
    valid = (count >= 0) & (count <= tf.minimum(tf.reduce_min(widths), MAX_ITEMS))
    count = tf.where(valid, count, 0)
    # Cutting to the longest request lines up columns of unequal width, and spares work on padding.
    longest = tf.maximum(tf.reduce_max(count), 0)
    columns = {name: inputs[name][:, :longest] for name in config.inputs}
    items = ranker.encoder(columns, tf.sequence_mask(count, longest))
    valid &= ~tf.reduce_any(_out_of_range(config, columns) & items.mask[..., None], [1, 2])
    return items._replace(mask=items.mask & valid[:, None]), valid, tf.reduce_max(widths)


def _out_of_range(config: Config, columns: Tensors) -> tf.Tensor:
    """[B, N, columns]. NaN is in range: it means missing."""
    ranges = {name: _RANGES[task.kind] for name, task in config.tasks.items()}
    ranges |= dict.fromkeys(config.features.numeric, _RANGES["logit"])
    values = tf.stack([columns[name] for name in ranges], -1)
    low, high = zip(*ranges.values(), strict=True)
    return (values < low) | (values > high)


def _answer(scores: tf.Tensor, items: Items, valid: tf.Tensor, width: tf.Tensor) -> dict[str, tf.Tensor]:
    valid &= tf.reduce_all(tf.math.is_finite(scores) | ~items.mask, 1)
    scores = tf.where(items.mask & valid[:, None], scores, NO_SCORE)
    padding = [[0, 0], [0, width - tf.shape(scores)[1]]]
    return {"scores": tf.pad(scores, padding, constant_values=NO_SCORE), "valid": valid}
