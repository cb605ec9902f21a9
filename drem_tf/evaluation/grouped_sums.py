"""Sums per user or per item that merge across batches and stay bounded in size."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_MAX_KEY = 2**64 - 1


@dataclass(frozen=True, eq=False)
class GroupedSums:
    """U rows of sums, one for each pair of a key (the hash of a user or an item) and a group within it.

    Past `limit` rows, only keys up to `ceiling` are kept. As keys are hashes, that is a fair sample of
    whole users, and the same one however the rows were batched or merged.
    """

    keys: np.ndarray
    groups: np.ndarray
    sums: Mapping[Hashable, np.ndarray]
    # [U, C] text that is the same throughout a group.
    labels: np.ndarray
    limit: int
    ceiling: int = _MAX_KEY

    @property
    def share(self) -> float:
        """The share of all keys that the sample is expected to hold."""
        return self.ceiling / _MAX_KEY

    def take(self, rows: np.ndarray) -> "GroupedSums":
        sums = {name: values[rows] for name, values in self.sums.items()}
        return GroupedSums(
            self.keys[rows], self.groups[rows], sums, self.labels[rows], self.limit, self.ceiling
        )

    def compact(self) -> "GroupedSums":
        """Adds up the rows of each key and group, sorts them, and applies the limit."""
        order = np.lexsort((self.groups, self.keys))
        order = order[self.keys[order] <= np.uint64(self.ceiling)]
        starts = run_starts(self.keys[order], self.groups[order])
        ceiling = self.ceiling
        if len(starts) > self.limit:
            ceiling = int(self.keys[order[starts[self.limit]]]) - 1
            order = order[self.keys[order] <= np.uint64(ceiling)]
            starts = starts[starts < len(order)]
        add, first = adder(order, starts, len(self.keys)), order[starts]
        sums = {name: add @ values for name, values in self.sums.items()}
        return GroupedSums(
            self.keys[first], self.groups[first], sums, self.labels[first], self.limit, ceiling
        )

    def merge(self, other: "GroupedSums") -> "GroupedSums":
        return GroupedSums(
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.groups, other.groups]),
            {name: np.concatenate([values, other.sums[name]]) for name, values in self.sums.items()},
            np.concatenate([self.labels, other.labels]),
            self.limit,
            min(self.ceiling, other.ceiling),
        ).compact()


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal rows begins in sorted `columns`."""
    new = np.ones(len(columns[0]), bool)
    new[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(new)


def adder(rows: np.ndarray, starts: np.ndarray, total: int) -> sparse.csr_array:
    """The matrix that adds up each run of `rows`, out of `total` rows. Far faster than `np.add.reduceat`."""
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, rows, np.append(starts, len(rows))), shape=(len(starts), total))
