"""How many items rank above each item, and how many tie with it, by the quickest of three ways."""

import math

import tensorflow as tf

from drem_tf.internals import compiling
from drem_tf.ops.grid import Sums, row_sums, shape_of
from drem_tf.ops.scales import floats, present

# Each maximum is a pass over the list, which beats sorting only for a short top of a long list.
_MOST_MAXIMA, _LEAST_SLOTS_A_MAXIMUM = 10, 8


def rank_counts(values: tf.Tensor, top: int | None = None) -> Sums:
    """For each of `values` [..., N], how many of its list are above it, and how many equal it (itself too).

    NaN is above nothing and equal to nothing. With `top`, a value that has that many above it may get any
    first count from `top` up, and any second.
    """
    if top and top <= _MOST_MAXIMA and (values.shape[-1] or 0) > _LEAST_SLOTS_A_MAXIMUM * top:
        return _by_repeated_maximum(values, top)
    if compiling():  # XLA sorts slowly, and then searches by comparing every pair anyway.
        return row_sums(lambda i, j: (floats(j["x"] > i["x"]), floats(j["x"] == i["x"])), {"x": values})
    return _by_sorting(values)


def _by_repeated_maximum(values: tf.Tensor, top: int) -> Sums:
    """Takes off the highest value, with its equals, `top` times."""
    above = tied = tf.zeros_like(values)
    left = present(values)
    for _ in range(top):
        level = tf.reduce_max(tf.where(left, values, -math.inf), -1, keepdims=True)
        taken, left = floats(left & (values == level)), values < level
        count = tf.reduce_sum(taken, -1, keepdims=True)
        above, tied = above + count * floats(left), tied + count * taken
    return above, tied


def _by_sorting(values: tf.Tensor) -> Sums:
    """All lists as one flat array, each sorted, in which equal values form runs. NaN sorts last."""
    shape = shape_of(values)
    slots, known = shape[-1], present(values)
    keys, order = tf.math.top_k(tf.where(known, values, -math.inf), slots)
    starts = tf.concat([tf.ones_like(known[..., :1]), keys[..., 1:] != keys[..., :-1]], -1)
    runs = tf.cumsum(tf.cast(tf.reshape(starts, [-1]), tf.int32)) - 1
    offsets = tf.reshape(tf.range(tf.size(values)), shape)[..., :1]
    run_of = tf.gather(runs, tf.math.invert_permutation(tf.reshape(order + offsets, [-1])))
    run_of = tf.reshape(run_of, shape)
    above = tf.gather(tf.cast(tf.where(tf.reshape(starts, [-1]))[:, 0], tf.int32), run_of) - offsets
    # A present -inf shares a run with the missing values, so only known members count.
    tied = tf.gather(tf.math.unsorted_segment_sum(floats(known), run_of, tf.size(values)), run_of)
    return tf.where(known, floats(above), 0.0), tf.where(known, tied, 0.0)
