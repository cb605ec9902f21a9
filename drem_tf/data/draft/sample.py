"""The first rows of a table, with each column read in every way that it allows."""

import contextlib
import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from drem_tf.data import cells, reader
from drem_tf.errors import InputError

_ROWS = 250_000


@dataclass(eq=False)
class Column:
    name: str
    values: pa.Array
    decimal: str | None

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where missing, and throughout if the column holds anything but numbers."""
        with contextlib.suppress(cells.BadCell, pa.ArrowException):
            return cells.to_numbers(self.values, self.decimal).astype(np.float64)
        return np.full(len(self.values), np.nan)

    @cached_property
    def known(self) -> np.ndarray:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def codes(self) -> np.ndarray:
        """An integer per distinct value, from 0; all 0 for a column that cannot serve as a category."""
        with contextlib.suppress(cells.BadCell, pa.ArrowException):
            return cells.to_text(self.values).dictionary_encode().indices.to_numpy()
        return np.zeros(len(self.values), int)

    @property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def numeric(self) -> bool:
        return len(self.known) > 0

    @property
    def fractional(self) -> bool:
        return bool((self.known != np.round(self.known)).any())

    @property
    def in_unit_range(self) -> bool:
        return self.numeric and self.known.min() >= 0 and self.known.max() <= 1

    @property
    def binary(self) -> bool:
        return self.in_unit_range and not self.fractional


def sample(path: str | os.PathLike[str]) -> list[Column]:
    """The columns of the first rows. Files after the first add rows only if they have the same columns."""
    tables: list[pa.Table] = []
    pieces = reader.pieces(path)
    for table in (table for piece in pieces for table in reader.read(piece)):
        if not tables or table.schema.equals(tables[0].schema):
            tables.append(table)
        if sum(map(len, tables)) >= _ROWS or tables[-1] is not table:
            break
    if not tables:
        raise InputError(f"{path} holds no rows.")
    table = pa.concat_tables(tables)
    decimal = cells.decimal_mark(table.columns)
    arrays = [values.combine_chunks() for values in table.columns]
    if pieces[0].format == "csv":
        arrays = [cells.respell(cells.to_text(values), decimal) for values in arrays]
    named = dict(zip(map(str.strip, table.column_names), arrays, strict=True))
    return [Column(name, values, decimal) for name, values in named.items() if name]
