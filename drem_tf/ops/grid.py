"""Sums over the N x N grid of a request's pairs. Here the item axis is last, which is what vectorises."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from drem_tf.ops.scales import floats, present

# Tensors [..., N] that broadcast with each other, by name. A value may also be a list of them.
Items = dict[str, Any]

# The most cells of the grid that one tensor holds, so that memory does not grow with N squared.
TILE_CELLS = 2**21


def by_task(values: tf.Tensor) -> tf.Tensor:
    """[B, N, K] as float32 [B, K, N], and back."""
    return tf.transpose(floats(values), [0, 2, 1])


def row_sums(
    terms: Callable[[Items, Items], list[tf.Tensor]], count: int, items: Items, fold: int = 8
) -> list[tf.Tensor]:
    """The sums over j, each [..., N], of the `count` tensors `terms(i, j)`. No gradient passes.

    `i` and `j` are `items`, shaped to broadcast into a grid. `j` is padded with NaN, where terms must be 0.

    XLA writes a tensor to memory before it reduces it, which costs more than most terms do. So `fold` strips
    of the grid are first added in one fused loop, at the price of tracing `terms` that many times.
    """
    items = tf.nest.map_structure(tf.stop_gradient, items)
    zeros: tf.Tensor = sum(tf.zeros_like(x) for x in tf.nest.flatten(items))
    *outer, slots = _shape(zeros)
    if not compiling():
        fold = 1
    elif isinstance(slots, int):
        fold = _at_least_one(min(fold, slots))
    rows = _at_least_one(TILE_CELLS // _at_least_one(math.prod(outer) * slots))
    tiles = _at_least_one(-(-slots // (rows * fold)))
    rows = -(-slots // (tiles * fold))

    def cut(x: tf.Tensor) -> tf.Tensor:
        padding = [[0, 0]] * (x.shape.rank - 1) + [[0, tiles * fold * rows - slots]]
        x = tf.pad(x, padding, constant_values=math.nan)
        return tf.reshape(x, [*_shape(x)[:-1], tiles * fold, rows, 1])

    i = tf.nest.map_structure(lambda x: x[..., None, :], items)
    strips = tf.nest.map_structure(cut, items)

    def strip(index: tf.Tensor) -> Items:
        return tf.nest.map_structure(lambda x: x[..., index, :, :], strips)

    def add_tile(tile: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        grids = zip(*[terms(i, strip(tile * fold + part)) for part in range(fold)], strict=True)
        sums = [total + tf.reduce_sum(tf.add_n(parts), -2) for total, parts in zip(sums, grids, strict=True)]
        return tile + 1, [tf.ensure_shape(total, zeros.shape) for total in sums]

    # This adds 0, but XLA cannot tell, and so keeps even a loop of one tile. Without the loop it would fuse
    # the transposes that made `items` into the grid, whose strided reads then do not vectorise.
    end = tiles + tf.cast(tf.reduce_any(tf.nest.flatten(items)[0] > math.inf), tf.int32)
    _, sums = tf.while_loop(lambda tile, _: tile < end, add_tile, (0, [zeros] * count), parallel_iterations=1)
    return [tf.stop_gradient(total) for total in sums]


def standings(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `values` [..., N], how many of its list are above it, and how many equal it (itself too).

    NaN is above nothing and equal to nothing.
    """
    if compiling():
        # XLA sorts slowly, and then searches by comparing every pair anyway.
        above, tied = row_sums(
            lambda i, j: [floats(j["x"] > i["x"]), floats(j["x"] == i["x"])], 2, {"x": values}
        )
        return above, tied
    # All lists as one flat array, each sorted, in which equal values form runs. NaN sorts last.
    shape = _shape(values)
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


def compiling() -> bool:
    """Whether XLA will compile what is being traced."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def _shape(x: tf.Tensor) -> list[Any]:
    """Python integers where the sizes are known, and tensors elsewhere."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _at_least_one(size: Any) -> Any:
    return max(size, 1) if isinstance(size, int) else tf.maximum(size, 1)
