"""What a format's reader is given: the part of a file to read, and which of its columns."""

import functools
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from drem_tf.io import limits


@dataclass(frozen=True)
class Piece:
    """The unit of work of one reader: some row groups of a Parquet file, or the whole of any other file.

    Attributes:
        path: The file.
        format: A key of `reader.FORMATS`.
        size: The bytes of the whole file.
        rows: How many rows it holds. Where that is estimated, it is on the high side.
        partition: The columns that folders named `column=value` supply.
        codec: The compression of a text file.
        row_groups: The row groups of a Parquet file.
        first_row: How many of the file's rows come before these.
        cache: What is costly to find out twice, such as the `schema`.
    """

    path: str
    format: str
    size: int
    rows: int
    partition: tuple[tuple[str, str | None], ...] = ()
    codec: str | None = None
    row_groups: tuple[int, ...] = ()
    first_row: int = 0
    cache: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_untyped(self) -> bool:
        """Whether every cell arrives as text, whatever it stands for."""
        return self.format in ("csv", "excel")

    def num_values(self, column: str) -> int:
        """About how many values a column has in the piece, which is more than `rows` if it is in a list."""
        per_row = self.cache.get("values_per_row", {})
        return round(self.rows * per_row.get(normalize(column).rpartition(".")[2], 1))


@dataclass(frozen=True)
class ReadOptions:
    """How to read a piece.

    Attributes:
        batch_rows: The most rows in a batch, where the format lets that be chosen.
        columns: The normalized names of the columns that are needed, or None for all.
        encoding: The encoding of a text file, if it is not UTF-8.
        as_json: The keys of a JSON file whose values are to stay JSON text.
    """

    batch_rows: int
    columns: frozenset[str] | None = None
    encoding: str | None = None
    as_json: frozenset[str] = frozenset()

    def positions(self, schema: pa.Schema) -> list[int]:
        """The positions of the columns that are needed, or that have a needed one nested in them.

        If there is none, it gives the first column's, so that the rows can still be counted.
        """
        names = map(names_in, schema)
        return [at for at, own in enumerate(names) if self.columns is None or own & self.columns] or [0]


@functools.lru_cache(1 << 12)
def normalize(name: str) -> str:
    """A column's name in lower case, with `_` for the spaces between its words."""
    return "_".join(unicodedata.normalize("NFC", name).split()).casefold()


def names_in(column: pa.Field, depth: int = 1) -> set[str]:
    """The normalized names of a column and of the fields in it. A field goes by `pctr` and `items.pctr`."""
    limits.check_depth(depth)
    name, type = normalize(column.name), column.type
    if is_list(type):
        return names_in(pa.field(name, type.value_type), depth + 1)
    fields = type if pa.types.is_struct(type) else []
    inner = {each for child in fields for each in names_in(child, depth + 1)}
    return {name, *inner, *(f"{name}.{each}" for each in inner)}


def with_depth_checked(schema: pa.Schema) -> pa.Schema:
    """The same schema, unless it is nested past the limit."""
    for column in schema:
        names_in(column)
    return schema


def is_list(type: pa.DataType) -> bool:
    """Whether it is any of Arrow's kinds of list."""
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)
