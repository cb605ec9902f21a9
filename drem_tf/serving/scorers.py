"""A ranker as TensorFlow ops. Its weights become constants, so the graph is the whole model.

Shapes are for B requests of L slots and K tasks. Both scorers have the same three members: `score`, `explain`
and the lookup `tables` that the SavedModel must hold.
"""

import functools
from types import SimpleNamespace
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.feedback import FittedHeads
from drem_tf.models.encoder import EncodedItems
from drem_tf.models.ranker import Ranker
from drem_tf.serving import interface
from drem_tf.serving.inputs import CheckedInputs

# The functions of `transposed.NUMPY`, in TensorFlow.
_TENSORFLOW = SimpleNamespace(
    isnan=tf.math.is_nan,
    where=tf.where,
    clip=lambda x, low, high: tf.minimum(tf.maximum(x, low), high),
    minimum=tf.minimum,
    maximum=tf.maximum,
    log=tf.math.log,
    exp=tf.exp,
    floats=lambda flags: tf.cast(flags, tf.float32),
    matmul=lambda a, w: tf.matmul(w.T, a),
    concatenate=lambda tensors, _: tf.concat(tensors, 0),
)


class Explanation(NamedTuple):
    """Scores, each split into a share for each task and a remainder."""

    scores: tf.Tensor  # [B, L]
    shares: tf.Tensor  # [B, L, K]
    remainder: tf.Tensor  # [B, L]
    batch: CheckedInputs


class HeadsScorer:
    """The default model."""

    def __init__(self, heads: FittedHeads) -> None:
        self._heads, self._lookups = heads, {}
        self.tables: list[tf.lookup.StaticHashTable] = []
        for name, effects in heads.transposed.tables.items():
            if name in heads.features.vocabularies:
                keys = ["", *heads.features.vocabularies[name]]
                entries = tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys)))
                self.tables.append(tf.lookup.StaticHashTable(entries, default_value=0))
                find_row = self.tables[-1].lookup
            else:
                # NaN is below no edge, and so lands past the last bin. The row for missing values goes there.
                find_row = functools.partial(_bins, [*heads.features.edges[name], np.inf])
                effects = np.roll(effects, -1, axis=0)
            self._lookups[name] = find_row, tf.constant(effects)

    def score(self, batch: CheckedInputs) -> tuple[tf.Tensor, CheckedInputs]:
        """[B, L] scores, and the batch as it was: every valid request has finite scores."""
        return self._mixed(self._terms(batch), batch), batch

    def explain(self, batch: CheckedInputs) -> Explanation:
        """A task's share of a score is its weighted term, and nothing remains."""
        terms = self._terms(batch)
        scores, shares = self._mixed(terms, batch), self._by_item(terms, batch) * self._heads.weight_vector
        return Explanation(scores, shares, tf.zeros_like(scores), batch)

    def item_terms(self, batch: CheckedInputs) -> tf.Tensor:
        """[B, L, K] each task's term, before it is weighted."""
        return self._by_item(self._terms(batch), batch)

    def _mixed(self, terms: tf.Tensor, batch: CheckedInputs) -> tf.Tensor:
        return tf.reshape(tf.matmul(self._heads.weight_vector[None], terms), tf.shape(batch.mask))

    def _by_item(self, terms: tf.Tensor, batch: CheckedInputs) -> tf.Tensor:
        return tf.reshape(tf.transpose(terms), tf.concat([tf.shape(batch.mask), [len(self._heads.kinds)]], 0))

    @tf.function(autograph=False)  # The signatures share one trace of it.
    def _terms(self, batch: CheckedInputs) -> tf.Tensor:
        """[K, B * L] each task's term of each slot."""
        heads, model, tasks = self._heads, self._heads.transposed, len(self._heads.kinds)
        values, *numeric = tf.split(batch.numbers, [tasks] + [1] * len(heads.features.edges))
        features = {**batch.texts, **dict(zip(heads.features.edges, numeric, strict=True))}
        rows = [
            tf.gather(effects, tf.reshape(find_row(features[name]), [-1]))
            for name, (find_row, effects) in self._lookups.items()
        ]
        effects = tf.transpose(tf.add_n(rows)) if rows else None
        logits, x = model.head_logits(_TENSORFLOW, tf.reshape(values, [tasks, -1]), effects)
        if heads.mix == "item":
            return model.item_terms(_TENSORFLOW, logits, x)

        shape, real = tf.shape(values), tf.cast(batch.mask, tf.float32)
        count = tf.reduce_sum(real, 1, keepdims=True)
        share = real / tf.maximum(count, 1)

        def mean(flat: tf.Tensor) -> tf.Tensor:
            means = tf.reduce_sum(tf.reshape(flat, shape) * share, 2, keepdims=True)
            return tf.reshape(tf.broadcast_to(means, shape), [tasks, -1])

        shown = tf.broadcast_to(tf.clip_by_value(count, 2, heads.most_shown), shape[1:])
        return model.request_terms(_TENSORFLOW, logits, x, mean, tf.reshape(shown, [1, -1]))


class NetworkScorer:
    """Any other model, through its Keras layers."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self.tables = ranker, list(ranker.encoder.tables)
        self._constants = [(weight, tf.constant(weight.numpy())) for weight in ranker.weights]

    def score(self, batch: CheckedInputs) -> tuple[tf.Tensor, CheckedInputs]:
        """[B, L] scores, and the batch less the requests that have a score which is not finite."""
        scores = self._rank(self._items(batch))
        return scores, batch.only(tf.reduce_all(tf.math.is_finite(scores) | ~batch.mask, 1))

    def explain(self, batch: CheckedInputs) -> Explanation:
        """A task's share is what the score would lose if that task gave each item its request's mean."""
        items, count = self._items(batch), len(self._ranker.config.tasks)
        logits, tasks = ops.masked(items.logits, items.mask), tf.range(count)
        means = tf.where(tf.math.is_nan(logits), logits, ops.request_mean(logits))

        def add_task(task: tf.Tensor, ablated: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            scores = self._rank(items._replace(logits=tf.where(tasks == task, means, logits)))
            return task + 1, tf.where(tasks == task, scores[..., None], ablated)

        _, ablated = tf.while_loop(
            lambda task, _: task < count, add_task, (0, tf.zeros_like(logits)), parallel_iterations=1
        )
        scores, batch = self.score(batch)
        shares = scores[..., None] - ablated
        return Explanation(scores, shares, scores - tf.reduce_sum(shares, -1), batch)

    def _items(self, batch: CheckedInputs) -> EncodedItems:
        numbers = zip(interface.ranges(self._ranker.config), tf.unstack(batch.numbers), strict=True)
        return self._ranker.encoder({**dict(numbers), **batch.texts}, batch.mask)

    @tf.function(autograph=False)  # The signatures share one trace of it.
    def _rank(self, items: EncodedItems) -> tf.Tensor:
        with keras.StatelessScope(self._constants):
            return self._ranker.rank(items)


def _bins(edges: list[float], values: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Bucketize(input=values, boundaries=edges)
