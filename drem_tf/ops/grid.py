"""Sums over the N x N grid of a request's pairs. Here the item axis is last, which is what vectorises."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from drem_tf.ops.scales import floats, present

Side = Sequence[tf.Tensor]


def by_task(values: tf.Tensor) -> tf.Tensor:
    """[B, N, K] as float32 [B, K, N], and back."""
    return tf.transpose(floats(values), [0, 2, 1])


def row_sums(terms: Callable[[Side, Side], Side], items: Side) -> list[tf.Tensor]:
    """For each of `terms(i, j)`, its sum over j: [..., N]. `i` and `j` are `items` [..., N], crossed."""
    grids = terms(
        tf.nest.map_structure(lambda x: x[..., None, :], items),
        tf.nest.map_structure(lambda x: x[..., :, None], items),
    )
    return [tf.reduce_sum(grid, -2) for grid in grids]


def standings(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `values` [..., N], how many of its list are above it, and how many equal it (itself too).

    NaN is above nothing and equal to nothing.
    """
    if tf.__internal__.get_enclosing_xla_context() is not None:
        # XLA sorts slowly, and then searches by comparing every pair anyway.
        above, tied = row_sums(lambda i, j: [floats(j[0] > i[0]), floats(j[0] == i[0])], [values])
        return above, tied
    known = present(values)
    keys = tf.where(known, -values, float("inf"))
    ordered = tf.sort(keys)
    above = floats(tf.searchsorted(ordered, keys, side="left"))
    through = floats(tf.searchsorted(ordered, keys, side="right"))
    through = tf.minimum(through, tf.reduce_sum(floats(known), -1, keepdims=True))
    return tf.where(known, above, 0.0), tf.where(known, through - above, 0.0)
