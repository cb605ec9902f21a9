"""A table's categories in the spelling of a model's vocabulary.

A DataFrame, its CSV file and its Parquet file spell one value in several ways: "10.0" and 10, a date and its
midnight, a float32 and the float64 that it became. They must all get the same score.
"""

import contextlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.data.requests import Requests, as_text
from drem_tf.io import cells

_FRACTION = r"^-?(\d+\.\d+([eE][+-]?\d\d?)?|\d[eE][+-]\d\d?)$"
_ZONED = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$"
_REWRITES = [
    (r"^(-?\d+),(\d+)$", r"\1.\2"),
    (r"^(-?\d+)\.0+$", r"\1"),
    (r"^(?i:true)$", "true"),
    (r"^(?i:false)$", "false"),
    # A time loses its T, a fraction's last zeros, and a clock that shows midnight.
    (r"^(\d{4}-\d\d-\d\d)T", r"\1 "),
    (r"(\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)$", r"\1\2"),
    (r" 00:00(:00)?$", ""),
]


class Vocabulary:
    """The values of one feature that a model has learned."""

    def __init__(self, values: Sequence[str]) -> None:
        self._values = pa.array(values, pa.string())

    def match(self, values: pa.Array) -> tuple[pa.Array, float]:
        """Respells each value that is not in the vocabulary, if another spelling of it is.

        Returns:
            The values, and the share of those that are not missing which is still unseen.

        Example:
            >>> values, unseen = Vocabulary(["10.0", "2024-03-25"]).match(pa.array(["10", "x", ""]))
            >>> values.to_pylist(), unseen
            (['10.0', 'x', ''], 0.5)
        """
        encoded = values.dictionary_encode()
        texts = encoded.dictionary
        given = pc.binary_length(texts).to_numpy() > 0
        unseen = given & ~pc.is_in(texts, value_set=self._values).to_numpy(zero_copy_only=False)
        if not unseen.any() or not len(self._values):
            return values, 0.0
        others = self._values.take(
            pc.index_in(canonical(pc.filter(texts, unseen)), value_set=self._canonical)
        )
        if others.null_count < len(others):
            respelled = pc.replace_with_mask(
                texts, pa.array(unseen), pc.coalesce(others, pc.filter(texts, unseen))
            )
            values = respelled.take(encoded.indices)
            unseen[unseen] = others.is_null().to_numpy(zero_copy_only=False)
        counts = np.bincount(encoded.indices.to_numpy(), minlength=len(texts))
        return values, float(counts[unseen].sum() / counts[given].sum())

    @cached_property
    def _canonical(self) -> pa.Array:
        return canonical(self._values)


def matched(requests: Requests, vocabularies: Mapping[str, Vocabulary]) -> tuple[Requests, dict[str, float]]:
    """The requests with each feature respelled by `Vocabulary.match`, and each feature's unseen share."""
    table, unseen = requests.table, {}
    for name, vocabulary in vocabularies.items():
        values, unseen[name] = vocabulary.match(requests.text(name))
        column = as_text(name) if as_text(name) in table.column_names else name
        table = table.set_column(table.schema.get_field_index(column), column, values)
    return Requests(table, requests.offsets, requests.config), unseen


def canonical(texts: pa.Array) -> pa.Array:
    """One spelling for all the ways in which files write a number, a boolean or a time."""
    texts = pc.utf8_trim_whitespace(texts)
    has_spellings = cells.matches(texts, r"^-?\d+[-.,:eE]|^(?i:true|false)$")
    if not has_spellings.any():
        return texts
    some = pc.filter(texts, has_spellings)
    zoned = cells.matches(some, _ZONED)
    with contextlib.suppress(pa.ArrowInvalid):  # Text that only looks like a time stays as it is.
        in_utc = pc.filter(some, zoned).cast(pa.timestamp("ns", "UTC")).view(pa.timestamp("ns"))
        some = pc.replace_with_mask(some, pa.array(zoned), in_utc.cast(pa.string()))
    for pattern, replacement in _REWRITES:
        some = pc.replace_substring_regex(some, pattern, replacement)
    fractions = cells.matches(some, _FRACTION)
    with np.errstate(over="ignore"):
        numbers = pc.filter(some, fractions).cast(pa.float64()).to_numpy().astype(np.float32)
    some = pc.replace_with_mask(some, pa.array(fractions), pa.array(numbers).cast(pa.string()))
    return pc.replace_with_mask(texts, pa.array(has_spellings), some)
