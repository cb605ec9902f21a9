"""What a model must know about the training data before it is built: vocabularies, bins and scales."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import Config, Kind
from drem_tf.data.hashing import hash_text
from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits

_BINS = 256
# Rows from which the bins' edges are taken: 200 for each bin.
_SAMPLE = 200 * _BINS


@dataclass(frozen=True)
class FeatureStatistics:
    """The statistics of a model's inputs.

    Attributes:
        vocabularies: The known values of each categorical feature, the commonest first.
        means: Of each task's logits and, under `level_name`, of its values.
        variances: Of each task's logits.
        edges: Between the quantile bins of each numeric feature. A value's bin is the number of edges that
            are at or below it. Version 1 of the Keras model has none, and moments of a signed log instead.
    """

    vocabularies: dict[str, list[str]]
    means: dict[str, float] = field(default_factory=dict)
    variances: dict[str, float] = field(default_factory=dict)
    edges: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, chunks: Iterable[Requests], config: Config) -> "FeatureStatistics":
        counts = (FeatureCounts.of(requests, config) for requests in chunks)
        return functools.reduce(FeatureCounts.merge, counts).statistics()

    @property
    def starts(self) -> np.ndarray:
        """[F + 1] where each feature's rows start in a lookup table that all of them share.

        A feature's first row is for missing and unseen values. One for each value, or each bin, follows.
        """
        sizes = [
            *(len(v) + 1 for v in self.vocabularies.values()),
            *(len(e) + 2 for e in self.edges.values()),
        ]
        return np.cumsum([0, *sizes])

    def codes(self, requests: Requests) -> np.ndarray:
        """[M, F] each row's place in that table, for each feature."""
        codes = np.empty((len(self.vocabularies) + len(self.edges), requests.num_rows), np.int32)
        for f, (name, known) in enumerate(self._value_sets.items()):
            codes[f] = pc.index_in(requests.text(name), value_set=known).fill_null(-1).to_numpy() + 1
        for f, (name, edges) in enumerate(self.edges.items(), len(self.vocabularies)):
            values = requests.numbers(name)
            codes[f] = np.where(
                np.isnan(values), 0, np.searchsorted(np.array(edges, np.float32), values, "right") + 1
            )
        return codes.T + self.starts[:-1].astype(np.int32)

    def with_bins(self, most: int) -> "FeatureStatistics":
        """The features alone, with neighbouring bins joined until each has at most `most`."""

        def thinned(edges: list[float]) -> list[float]:
            step = -(-(len(edges) + 1) // most)
            return edges[step - 1 :: step]

        return FeatureStatistics(self.vocabularies, edges={n: thinned(e) for n, e in self.edges.items()})

    @functools.cached_property
    def _value_sets(self) -> dict[str, pa.Array]:
        return {name: pa.array(values, pa.string()) for name, values in self.vocabularies.items()}


def level_name(task: str) -> str:
    """The key of the mean of a task's values, by which the product formula divides them."""
    return f"level of {task}"


def level_kind(kind: Kind) -> Kind:
    """The scale of those values. A raw score counts as the probability that it stands for."""
    return "amount" if kind == "amount" else "probability"


@dataclass(frozen=True, eq=False)
class FeatureCounts:
    """What `FeatureStatistics` are made from. Those of separate chunks merge, in any order."""

    config: Config
    # For each categorical feature, tables of (value, user, rows). A value's `rows` add up to its count.
    category_users: dict[str, list[pa.Table]]
    sums: np.ndarray  # [3, 2 K] the count, sum and sum of squares of the logits, then of the values
    keys: np.ndarray  # [S] the lowest hashes of rows, which make a fair sample
    sample: np.ndarray  # [S, F] the numeric features of those rows

    @classmethod
    def of(cls, requests: Requests, config: Config) -> "FeatureCounts":
        features, category_users = config.features, {}
        by_request = requests.keys[requests.segment_ids]
        by_user = hash_text(requests.text(config.data.user)) if config.data.user else by_request
        for name in features.categorical:
            users = (by_request if name == config.data.user else by_user).astype(np.uint32)
            table = pa.table({"value": requests.text(name), "user": users, "rows": np.ones(len(users))})
            category_users[name] = [_compact([table], _least_users(config, name))]

        logits = list(requests.logits.T.astype(np.float64))
        levels = [
            from_logits(z, level_kind(t.kind)) for z, t in zip(logits, config.tasks.values(), strict=True)
        ]
        known = [column[~np.isnan(column)] for column in logits + levels]
        sums = np.array([[len(x), x.sum(), np.square(x).sum()] for x in known]).T
        rows = _lowest(requests.row_keys)
        sample = np.array([requests.numbers(name)[rows] for name in features.numeric], np.float32)
        return cls(
            config, category_users, sums, requests.row_keys[rows], sample.reshape(len(sample), len(rows)).T
        )

    def merge(self, other: "FeatureCounts") -> "FeatureCounts":
        category_users = {
            name: parts + other.category_users[name] for name, parts in self.category_users.items()
        }
        for name, parts in category_users.items():
            # Waiting until the new parts outweigh the first keeps the work linear in the rows.
            if sum(map(len, parts)) > 3 * len(parts[0]):
                category_users[name] = [_compact(parts, _least_users(self.config, name))]
        keys, sample = np.concatenate([self.keys, other.keys]), np.concatenate([self.sample, other.sample])
        rows = _lowest(keys)
        return replace(
            self,
            category_users=category_users,
            sums=self.sums + other.sums,
            keys=keys[rows],
            sample=sample[rows],
        )

    def statistics(self) -> FeatureStatistics:
        """The statistics of all the rows that were counted."""
        config = self.config
        _, means, squares = self.sums / np.maximum(self.sums[0], 1)

        def rounded(names: Iterable[str], values: np.ndarray) -> dict[str, float]:
            """So that the order of the sums leaves no trace."""
            return {name: float(f"{value:.7g}") for name, value in zip(names, values, strict=False)}

        return FeatureStatistics(
            {name: self._vocabulary(name) for name in self.category_users},
            rounded([*config.tasks, *map(level_name, config.tasks)], means),
            rounded(config.tasks, np.maximum(squares - means**2, 0)),
            {
                name: _edges(values)
                for name, values in zip(config.features.numeric, self.sample.T, strict=True)
            },
        )

    def _vocabulary(self, name: str) -> list[str]:
        least = _least_users(self.config, name)
        totals = (
            _compact(self.category_users[name], least)
            .group_by("value")
            .aggregate([("user", "count"), ("rows", "sum")])
        )
        common = totals.filter(
            pc.and_(pc.greater_equal(totals["user_count"], least), pc.not_equal(totals["value"], ""))
        )
        ordered = common.sort_by([("rows_sum", "descending"), ("value", "descending")])
        return ordered["value"][: self.config.features.max_vocabulary].to_pylist()


def _least_users(config: Config, name: str) -> int:
    """A vocabulary ships with the model, so it must hold no value that only one user had."""
    least = config.features.min_count
    return max(least, 2) if config.data.user not in (None, name) else least


def _compact(parts: list[pa.Table], most: int) -> pa.Table:
    """The same counts of rows, with at most `most` different users for each value."""
    table = pa.concat_tables(parts)
    values = table["value"].combine_chunks().dictionary_encode()
    codes = values.indices.to_numpy().astype(np.int64)
    pairs = np.unique(codes << 32 | table["user"].to_numpy())
    places = np.arange(len(pairs)) - np.searchsorted(pairs >> 32, pairs >> 32)
    pairs, first = pairs[places < most], places[places < most] == 0
    rows = np.bincount(codes, table["rows"].to_numpy())[pairs >> 32] * first
    return pa.table(
        {"value": values.dictionary.take(pairs >> 32), "user": pairs.astype(np.uint32), "rows": rows}
    )


def _lowest(keys: np.ndarray) -> np.ndarray:
    """The indices of the `_SAMPLE` lowest keys."""
    return np.argpartition(keys, _SAMPLE)[:_SAMPLE] if len(keys) > _SAMPLE else np.arange(len(keys))


def _edges(values: np.ndarray) -> list[float]:
    """Edges near the quantiles. Each lies halfway between two values, and so is not anyone's own."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # Both sides of a common value get an edge, so that a rare flag beside it keeps a bin of its own.
    at = np.searchsorted(np.cumsum(counts), np.arange(1, _BINS) / _BINS * counts.sum())
    upper = np.union1d(at + 1, at[1:][np.diff(at) == 0])
    upper = upper[(upper > 0) & (upper < len(distinct))]
    halfway = (distinct[upper - 1] / 2 + distinct[upper] / 2).astype(np.float32)
    return np.where(halfway > distinct[upper - 1], halfway, distinct[upper]).tolist()
