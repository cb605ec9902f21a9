"""Whole requests in memory: the form in which every part of the package receives data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.scales import from_logits, to_logits
from drem_tf.io.cells import to_array, to_numbers


def as_text(column: str) -> str:
    """The name under which a checked table also holds a numeric input as text, for a slice or an id."""
    return f"{column} as text"


def as_time(column: str) -> str:
    """The name under which a checked table also holds the time as a number, when its own column is text."""
    return f"{column} as time"


def to_segment_ids(offsets: np.ndarray) -> np.ndarray:
    """[M] the index of each row's request, from the [R + 1] rows at which the requests start."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


@dataclass(frozen=True, eq=False)
class Requests:
    """R requests of M rows in all, for K tasks. Request r is the rows `offsets[r]:offsets[r + 1]`.

    `table` has the config's columns under the config's names, with no nulls: a missing text is "" and a
    missing number is NaN.
    """

    table: pa.Table
    offsets: np.ndarray
    config: Config

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_rows(self) -> int:
        return self.table.num_rows

    @cached_property
    def sizes(self) -> np.ndarray:
        """[R] items per request."""
        return np.diff(self.offsets)

    @cached_property
    def segment_ids(self) -> np.ndarray:
        """[M] the index of each row's request, as in `tf.math.segment_sum`."""
        return to_segment_ids(self.offsets)

    @cached_property
    def keys(self) -> np.ndarray:
        """[R] a uint64 hash of each request's id."""
        return hash_text(self.first(self.config.data.request_id))

    @cached_property
    def row_keys(self) -> np.ndarray:
        """[M] a uint64 per row, the same however the requests are batched."""
        return mix(self.keys[self.segment_ids], np.arange(self.num_rows) - self.offsets[self.segment_ids])

    def numbers(self, column: str) -> np.ndarray:
        """[M] a column as float32."""
        values = self.table[column]
        if values.type == pa.string():
            return to_numbers(to_array(values)).astype(np.float32)
        return values.cast(pa.float32(), safe=False).to_numpy()

    def text(self, column: str) -> pa.Array:
        """[M] a column as strings."""
        return to_array(self._stored(column, as_text).cast(pa.string()))

    def first(self, column: str) -> pa.Array:
        """[R] a column as strings, from each request's first row."""
        return to_array(self._stored(column, as_text).take(self.offsets[:-1]).cast(pa.string()))

    def times(self, column: str) -> np.ndarray:
        """[M] the time column as float64, which keeps the seconds that float32 would round."""
        return self._stored(column, as_time).to_numpy()

    def _stored(self, column: str, form: Callable[[str], str]) -> pa.ChunkedArray:
        return self.table[form(column) if form(column) in self.table.column_names else column]

    @cached_property
    def logits(self) -> np.ndarray:
        """[M, K] the predictions on the logit scale; NaN where missing."""
        return np.stack([to_logits(self.numbers(n), task.kind) for n, task in self.config.tasks.items()], -1)

    @cached_property
    def shown(self) -> np.ndarray:
        """[M] whether feedback counts on the row: it is marked as shown or, failing a mark, has a label."""
        if self.config.data.shown:
            return self.numbers(self.config.data.shown) > 0
        return ~np.isnan(self._logged_labels).all(axis=1)

    @cached_property
    def shown_sizes(self) -> np.ndarray:
        """[R] shown items per request."""
        return np.bincount(self.segment_ids[self.shown], minlength=len(self))

    @cached_property
    def labels(self) -> np.ndarray:
        """[M, K] feedback; NaN where the row was not shown or the task has no label."""
        return np.where(self.shown[:, None], self._logged_labels, np.float32("nan"))

    @cached_property
    def _logged_labels(self) -> np.ndarray:
        none = np.full(self.num_rows, np.nan, np.float32)
        return np.stack([self.numbers(t.label) if t.label else none for t in self.config.tasks.values()], -1)

    def means(self, values: np.ndarray) -> np.ndarray:
        """[R, C] each request's mean of `values` [M, C], NaN left out; 0 where it has none."""
        starts, counts, missing = self.offsets[:-1], self.sizes[:, None], np.isnan(values)
        if missing.any():
            values = np.where(missing, 0, values)
            counts = np.maximum(counts - np.add.reduceat(missing, starts), 1)
        return (np.add.reduceat(values, starts) / counts).astype(np.float32)

    def with_logits(self, logits: np.ndarray) -> "Requests":
        """The same requests, had the upstream model given these [M, K] logits."""
        table = self.table
        for column, (name, task) in zip(logits.T, self.config.tasks.items(), strict=True):
            values = pa.array(from_logits(column, task.kind).astype(np.float32))
            table = table.set_column(table.schema.get_field_index(name), name, values)
        return Requests(table, self.offsets, self.config)

    def take(self, indices: np.ndarray) -> "Requests":
        """The requests at `indices`, in that order."""
        sizes = self.sizes[indices]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[indices] - offsets[:-1], sizes)
        return Requests(self.table.take(rows), offsets, self.config)

    def by_length(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Requests of like length, as their [B] indices and their [B, N] rows, with -1 for padding.

        N is a power of two, so XLA compiles for few shapes and under half of the slots are padding.
        """
        widths = 2 ** np.ceil(np.log2(np.maximum(self.sizes, 4))).astype(np.int64)
        for width in np.unique(widths):
            indices = np.flatnonzero(widths == width)
            slots = np.arange(width)
            yield (
                indices,
                np.where(slots < self.sizes[indices, None], self.offsets[indices, None] + slots, -1),
            )


def pad(values: np.ndarray, rows: np.ndarray, fill: object) -> np.ndarray:
    """Per-row `values` [M, ...] laid out as `rows` [B, N], with `fill` in the padding."""
    padded = values[rows]
    padded[rows < 0] = fill
    return padded
