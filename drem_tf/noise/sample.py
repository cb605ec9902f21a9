"""A bounded, mergeable sample of small groups of one request's rows.

Each group has a hash key, and those with the lowest keys are kept, so the sample is the same however the
logs were cut up. A group can serve several purposes, such as the tasks whose feedback varies within it, and
each purpose has its own quota of rows. So a rare task keeps its positives while a common one is thinned.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from drem_tf.data.hashing import mix
from drem_tf.data.requests import Requests

# Longer lists are split at random into groups of about this size, so pairs grow in step with rows. A row's
# 15 partners already tell nearly all that its whole list would.
GROUP_SIZE = 16
# Each merge costs time for every Arrow chunk, so this many are joined even if the quotas are not full.
_MAX_CHUNKS = 256


def split_into_groups(requests: Requests, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Puts ascending `rows` into groups. Returns the rows by group, and each group's size and key."""
    request_ids = requests.segment_ids[rows]
    counts = -(-np.bincount(request_ids, minlength=len(requests)) // GROUP_SIZE)
    firsts = np.cumsum(counts) - counts
    groups = firsts[request_ids]
    if counts.max(initial=0) > 1:
        slots = rows - requests.offsets[request_ids]
        draws = (mix(requests.keys[request_ids], slots) >> np.uint64(32)).astype(np.int64)
        groups += (draws * counts[request_ids]) >> 32
        rows = rows[np.argsort(groups, kind="stable")]
    sizes = np.bincount(groups, minlength=counts.sum())
    # Negative salts keep a group's key unrelated to the draws above.
    keys = mix(np.repeat(requests.keys, counts), np.repeat(firsts, counts) - np.arange(len(sizes)) - 2)
    return rows, sizes[sizes > 0], keys[sizes > 0]


def within_quota(keys: np.ndarray, sizes: np.ndarray, purposes: np.ndarray, quota: int) -> np.ndarray:
    """The groups, by key, that some purpose takes to fill its quota. `purposes` is [G, P] and boolean."""
    order = np.argsort(keys)
    keys, sizes, purposes = keys[order], sizes[order], purposes[order]
    kept = np.zeros(len(keys), bool)
    for serves in purposes.T if len(keys) else ():
        last = min(int(np.searchsorted(np.cumsum(sizes * serves), quota)), len(keys) - 1)
        kept |= serves & (keys <= keys[last])
    return order[kept]


def rows_of(sizes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The places of the rows of `groups`, where all groups lie end to end."""
    chosen = sizes[groups]
    return np.arange(chosen.sum()) + np.repeat(np.cumsum(sizes)[groups] - np.cumsum(chosen), chosen)


def to_column(matrix: np.ndarray) -> pa.Array:
    """An [M, K] matrix as one Arrow column."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """The inverse of `to_column`."""
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which always copies
    return whole.flatten().to_numpy(zero_copy_only=False).reshape(-1, column.type.list_size)


def _take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow takes a list's numbers one at a time, where NumPy copies whole rows of a matrix."""
    columns = [
        to_column(to_matrix(column).take(rows, axis=0))
        if pa.types.is_fixed_size_list(column.type) and pa.types.is_floating(column.type.value_type)
        else column.take(rows)
        for column in table.columns
    ]
    return pa.table(columns, schema=table.schema)


@dataclass(frozen=True, eq=False)
class Sample:
    """G groups of M rows in all, which lie end to end. Each purpose keeps up to `quota` rows."""

    groups: pa.Table  # key, size, purposes, user (a short hash), and centre: the whole request's mean logits
    rows: pa.Table  # logits, and whichever other columns the estimators need
    quota: int

    def merge(self, other: "Sample") -> "Sample":
        groups = pa.concat_tables([self.groups, other.groups])
        rows = pa.concat_tables([self.rows, other.rows])
        both = Sample(groups, rows, self.quota)
        # Trimming copies every row, so it waits for more rows than all quotas hold, or for many small chunks.
        most = self.quota * (groups.schema.field("purposes").type.list_size + 1)
        return both.trimmed() if rows.num_rows > most or rows["logits"].num_chunks > _MAX_CHUNKS else both

    def trimmed(self, purpose: int | None = None) -> "Sample":
        """Only the groups within the quota of `purpose`, or of any purpose."""
        wanted = self._purposes if purpose is None else self._purposes[:, [purpose]]
        return self.take(within_quota(self.groups["key"].to_numpy(), self.sizes, wanted, self.quota))

    def take(self, groups: np.ndarray) -> "Sample":
        return Sample(_take(self.groups, groups), _take(self.rows, rows_of(self.sizes, groups)), self.quota)

    def having(self, task: int) -> "Sample":
        """The rows with a prediction for `task`, and feedback if that is held, in groups of two or more."""
        present = ~np.isnan(self.logits[:, task])
        if "labels" in self.rows.column_names:
            present &= ~np.isnan(self.labels[:, task])
        if present.all():
            return self
        sizes = np.bincount(self.group_ids[present], minlength=len(self.sizes))
        groups = self.groups.set_column(self.groups.schema.get_field_index("size"), "size", pa.array(sizes))
        return Sample(groups, self.rows.filter(present), self.quota).take(np.flatnonzero(sizes > 1))

    @cached_property
    def _purposes(self) -> np.ndarray:
        return to_matrix(self.groups["purposes"])

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.groups["size"].to_numpy()

    @cached_property
    def group_ids(self) -> np.ndarray:
        """[M] each row's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def logits(self) -> np.ndarray:
        return to_matrix(self.rows["logits"])

    @cached_property
    def labels(self) -> np.ndarray:
        return to_matrix(self.rows["labels"])

    @cached_property
    def deviations(self) -> np.ndarray:
        """[M, K] logits less their request's mean; 0 where missing."""
        return np.nan_to_num(self.logits - np.repeat(to_matrix(self.groups["centre"]), self.sizes, axis=0))

    @cached_property
    def centred_logits(self) -> np.ndarray:
        """[M, K] the deviations less their group's mean."""
        return self.centred(self.deviations)

    @cached_property
    def task_covariance(self) -> np.ndarray:
        """[K, K] the covariance within requests of the logits."""
        return (self.centred_logits.T @ self.centred_logits).astype(np.float64) / self.degrees_of_freedom

    @property
    def degrees_of_freedom(self) -> int:
        """The rows less one for each group's mean, and at least 1."""
        return max(self.rows.num_rows - self.groups.num_rows, 1)

    @cached_property
    def centring_factors(self) -> np.ndarray:
        """[M] the share 1 - 1 / n of a row's variance that is left once its group's mean is taken out."""
        return np.repeat(1 - 1 / self.sizes, self.sizes).astype(np.float32)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """[G, ...] the sums of [M, ...] values by group."""
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """[M, P] values less their group's mean."""
        means = self.totals(values) / self.sizes[:, None]
        return values - np.repeat(means.astype(values.dtype), self.sizes, axis=0)

    def covariance(self, values: np.ndarray) -> np.ndarray:
        """[P, P] the covariance within requests of [M, P] values."""
        centred = self.centred(values)
        return (centred.T @ centred).astype(np.float64) / self.degrees_of_freedom

    def pairs(self, groups: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The two rows of every pair within a group, for the first so many `groups` or for all."""
        rows = np.arange(self.sizes[:groups].sum())
        later = np.cumsum(self.sizes)[self.group_ids[rows]] - rows - 1
        first = np.repeat(rows, later)
        return first, np.arange(len(first)) - np.repeat(np.cumsum(later) - later - rows - 1, later)
