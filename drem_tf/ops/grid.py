"""Sums over the N x N grid of a request's pairs. Here the item axis is last, which is what vectorises."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from drem_tf.internals import compiling
from drem_tf.ops.scales import floats

# Tensors [..., N] with a value for each item, by name. A value may also be a list of them.
Operands = dict[str, Any]
Sums = tuple[tf.Tensor, tf.Tensor]

# The most cells of the grid in one turn of the loop, so that memory does not grow with N squared.
TILE_CELLS = 2**21
# XLA adds up a longer axis with a kernel that does not vectorise.
_TILE_ROWS = 32
# Floats in the widest vector. What is left of a row after its whole vectors is computed one by one.
_LANES = 16
_NO_LIMIT = 2**31 - 1


def by_task(values: tf.Tensor) -> tf.Tensor:
    """[B, N, K] as float32 [B, K, N], and back."""
    return tf.transpose(floats(values), [0, 2, 1])


def row_sums(terms: Callable[[Operands, Operands], Sums], items: Operands, fold: int = 8) -> Sums:
    """The sums over j, each [..., N], of the two tensors `terms(i, j)`. No gradient passes.

    `i` and `j` are `items`, shaped to broadcast into a grid. Both are padded with NaN, where terms must be 0.

    XLA's loops on a CPU have one output each, and write it to memory. So the two terms travel as one complex
    number, which computes what they share once, and `fold` strips of the grid are added in one loop, at the
    price of tracing `terms` that many times. A loop that reads many arrays may not vectorise, so give the
    tasks as one array, and take it apart within `terms`.
    """
    items = tf.nest.map_structure(tf.stop_gradient, items)
    first = tf.nest.flatten(items)[0]
    slots, fused = shape_of(first)[-1], compiling()
    if not fused and _worth_compiling(slots):
        compiled = tf.function(lambda items: row_sums(terms, items, fold), jit_compile=True, autograph=False)
        return compiled(items)
    corner = tf.nest.map_structure(lambda x: x[..., None, :1], items)
    outer = shape_of(terms(corner, corner)[0])[:-2]
    fold, most_rows, lanes = (fold, _TILE_ROWS, _LANES) if fused else (1, _NO_LIMIT, 1)
    fold = _clip(slots, fold) if isinstance(slots, int) else fold
    width = slots + -slots % _clip(slots, lanes)
    rows = _clip(TILE_CELLS // _clip(math.prod(outer) * width * fold), most_rows)
    tiles = _clip(-(-slots // (rows * fold)))
    rows = -(-slots // (tiles * fold))
    spare = _clip(tiles * fold * rows, least=width) - slots

    def padded(x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x, [[0, 0]] * (x.shape.rank - 1) + [[0, spare]], constant_values=math.nan)

    items = tf.nest.map_structure(padded, items)

    def strip(index: tf.Tensor) -> Operands:
        def cut(x: tf.Tensor) -> tf.Tensor:
            leading = shape_of(x)[:-1]
            return tf.slice(x, [0] * len(leading) + [index * rows], [*leading, rows])[..., None]

        return tf.nest.map_structure(cut, items)

    def add_tile(tile: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        i = tf.nest.map_structure(lambda x: x[..., None, :width], items)
        parts = zip(*[terms(i, strip(tile * fold + part)) for part in range(fold)], strict=True)
        grids = [tf.add_n(part) if fused else tf.reduce_sum(part[0], -2, keepdims=True) for part in parts]
        return tile + 1, tf.ensure_shape(sums + tf.complex(*grids), sums.shape)

    # This adds 0, but XLA cannot tell, and so keeps even a loop of one tile. Without the loop it would fuse
    # the transposes that made `items` into the grid, whose strided reads then do not vectorise.
    end = tiles + tf.cast(tf.reduce_any(tf.reshape(first, [-1])[:1] > math.inf), tf.int32)
    start = 0, tf.zeros([*outer, rows if fused else 1, width], tf.complex64)
    _, sums = tf.while_loop(lambda tile, _: tile < end, add_tile, start, parallel_iterations=1)
    sums = tf.stop_gradient(sums)[..., :slots]
    return tf.reduce_sum(tf.math.real(sums), -2), tf.reduce_sum(tf.math.imag(sums), -2)


def shape_of(x: tf.Tensor) -> list[Any]:
    """Python integers where the sizes are known, and tensors elsewhere."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _worth_compiling(slots: Any) -> bool:
    """Keras leaves XLA off on a CPU, where it is several times as fast. But it compiles for each length."""
    return tf.inside_function() and isinstance(slots, int) and not tf.config.get_visible_devices("GPU")


def _clip(size: Any, most: int = _NO_LIMIT, least: Any = 1) -> Any:
    """`size`, from `least` to `most`. It stays a Python integer if it can, so that shapes stay known."""
    known = isinstance(size, int) and isinstance(least, int)
    return min(max(size, least), most) if known else tf.clip_by_value(size, least, most)
