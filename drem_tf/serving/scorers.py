"""A ranker as ops in the default graph. Its weights become constants, so the graph is the whole model."""

import functools
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.feedback import FittedHeads
from drem_tf.models.encoder import EncodedItems, Encoder, Lookup
from drem_tf.models.ranker import Ranker
from drem_tf.serving import contract
from drem_tf.serving.admission import Batch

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


class HeadsScorer:
    """The default model."""

    def __init__(self, heads: FittedHeads) -> None:
        self._heads, self._lookups = heads, {}
        for name, table in heads.transposed.tables.items():
            if name in heads.features.vocabularies:
                find = _graph_lookup(["", *heads.features.vocabularies[name]], 0)
            else:
                # NaN is below no edge, and so lands past the last bin. The row for missing values goes there.
                find = functools.partial(_bins, [*heads.features.edges[name], np.inf])
                table = np.roll(table, -1, axis=0)
            self._lookups[name] = find, tf.constant(table)

    def terms(self, batch: Batch) -> tf.Tensor:
        """[K, B * L] each task's term of each slot."""
        heads, model, tasks = self._heads, self._heads.transposed, len(self._heads.kinds)
        values, *numeric = tf.split(batch.numbers, [tasks] + [1] * len(heads.features.edges))
        features = {**batch.texts, **dict(zip(heads.features.edges, numeric, strict=True))}
        rows = [
            tf.gather(table, tf.reshape(find(features[name]), [-1]))
            for name, (find, table) in self._lookups.items()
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


class BackboneScorer:
    """Any other model, through its Keras layers."""

    def __init__(self, ranker: Ranker, weights: list[np.ndarray]) -> None:
        self._ranker, self._encoder = (
            ranker,
            Encoder(ranker.config, ranker.statistics, make_lookup=_graph_lookup),
        )
        self._constants = list(zip(ranker.weights, map(tf.constant, weights), strict=True))

    def items(self, batch: Batch) -> EncodedItems:
        numbers = zip(contract.ranges(self._ranker.config), tf.unstack(batch.numbers), strict=True)
        return self._encoder({**dict(numbers), **batch.texts}, batch.mask)

    def scores(self, items: EncodedItems) -> tf.Tensor:
        """[B, L]"""
        with keras.StatelessScope(self._constants):
            return self._ranker.rank(items)

    def levelled_scores(self, items: EncodedItems) -> tf.Tensor:
        """[B, L, K] the scores, had each task in turn given every item the request's mean logit."""
        logits = ops.masked(items.logits, items.mask)
        level = tf.where(tf.math.is_nan(logits), logits, ops.request_mean(logits))
        tasks = tf.range(len(self._ranker.config.tasks))

        def without(task: tf.Tensor) -> tf.Tensor:
            return self.scores(items._replace(logits=tf.where(tasks == task, level, logits)))

        levelled = tf.while_loop(
            lambda task, _: task < len(self._ranker.config.tasks),
            lambda task, done: (task + 1, tf.where(tasks == task, without(task)[..., None], done)),
            (0, tf.zeros_like(logits)),
            parallel_iterations=1,
        )
        return levelled[1]


def _graph_lookup(keys: list[str], first: int) -> Lookup:
    """A table that the graph itself holds, and that `tables_initializer` fills."""
    table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32, use_node_name_sharing=True)
    rows = np.arange(first, first + len(keys), dtype=np.int32)
    filling = tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys, values=rows)
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, filling)

    def lookup(texts: tf.Tensor) -> tf.Tensor:
        found = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=texts, default_value=first)
        found.set_shape(texts.shape)
        return found

    return lookup


def _bins(edges: list[float], values: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Bucketize(input=values, boundaries=edges)
