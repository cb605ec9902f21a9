"""Counts of what a table holds, so that nothing odd in it goes unreported."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError


@dataclass(frozen=True)
class TableCounts:
    """Mergeable counts; `TableCounts()` is that of no rows. The mappings go by column and leave out zeros."""

    rows: int = 0
    requests: int = 0
    longest_request: int = 0
    one_item_requests: int = 0
    requests_with_a_pair: int = 0  # Some task with a weight or a limit orders two of the request's items.
    repeated_items: int = 0  # Rows whose item has an earlier row in the request.
    shown_rows: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    exactly_0_or_1: dict[str, int] = field(default_factory=dict)
    ordered_requests: dict[str, int] = field(default_factory=dict)  # A constant task has none.

    @classmethod
    def of(cls, requests: Requests) -> "TableCounts":
        if not len(requests):
            return cls()
        config, table, starts = requests.config, requests.table, requests.offsets[:-1]
        values = map(requests.numbers, config.tasks)
        ordered = np.stack(
            [np.fmax.reduceat(v, starts) > np.fmin.reduceat(v, starts) for v in values], axis=1
        )
        probabilities = {n: requests.numbers(n) for n, t in config.tasks.items() if t.kind == "probability"}
        matters = [task.weight != 0 or task.max_loss is not None for task in config.tasks.values()]
        named = [name for name in columns.roles(config) if name in table.column_names]
        return cls(
            rows=len(table),
            requests=len(requests),
            longest_request=int(requests.sizes.max()),
            one_item_requests=int(np.sum(requests.sizes == 1)),
            requests_with_a_pair=int(ordered[:, matters].any(axis=1).sum()),
            repeated_items=_repeats(requests, config.data.item) if config.data.item else 0,
            shown_rows=int(requests.shown.sum()),
            missing=_counts({name: _missing(table[name]) for name in named}),
            exactly_0_or_1=_counts({name: (p == 0) | (p == 1) for name, p in probabilities.items()}),
            ordered_requests=_counts(dict(zip(config.tasks, ordered.T, strict=True))),
        )

    def merge(self, other: "TableCounts") -> "TableCounts":
        merged: dict[str, Any] = {}
        for name in (each.name for each in fields(self)):
            ours, theirs = getattr(self, name), getattr(other, name)
            merged[name] = dict(Counter(ours) + Counter(theirs)) if isinstance(ours, dict) else ours + theirs
        merged["longest_request"] = max(self.longest_request, other.longest_request)
        return TableCounts(**merged)

    def to_dict(self) -> dict[str, Any]:
        """JSON values; `TableCounts(**values)` reads them back."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def require_pairs(self, config: Config) -> None:
        """Refuses a table from which nothing can be learned or measured."""
        if self.requests_with_a_pair:
            return
        column = config.data.request_id
        if self.one_item_requests == self.requests:
            raise InputError(
                f"The table has no pairs to rank: each of its {self.rows:,} rows has its own value in column "
                f"{column!r}. Set data.request to the column that the candidates of one request share."
            )
        raise InputError(
            f"The table has no pairs to rank: within each request (column {column!r}), the predictions "
            f"{', '.join(config.tasks)} are equal, missing or without weight."
        )


def _counts(flags: dict[str, np.ndarray]) -> dict[str, int]:
    return {name: count for name, values in flags.items() if (count := int(np.count_nonzero(values)))}


def _missing(values: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(values, "").to_numpy() if values.type == pa.string() else np.isnan(values.to_numpy())


def _repeats(requests: Requests, column: str) -> int:
    items = requests.text(column).dictionary_encode()
    named = pc.not_equal(items.dictionary, "").to_numpy(zero_copy_only=False)
    codes = items.indices.to_numpy()
    pairs = np.sort((requests.segment_ids * len(named) + codes)[named[codes]])
    return int(np.count_nonzero(np.diff(pairs) == 0))
