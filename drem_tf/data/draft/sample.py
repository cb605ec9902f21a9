"""Some rows of a table, with each column read in every way that it allows."""

import contextlib
import itertools
import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from drem_tf.errors import InputError
from drem_tf.io import cells, reader

_ROWS = 250_000
_LEAST_PIECES = 8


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
    """Rows from all through a table that has several pieces, as it may be sorted by day or by split.

    A piece adds rows only if it has the same columns as the first.
    """
    pieces = reader.pieces(path)
    needed = _ROWS * len(pieces) // max(sum(piece.rows for piece in pieces), 1)
    places = np.linspace(0, len(pieces) - 1, min(len(pieces), max(needed, _LEAST_PIECES)))
    pieces = [pieces[round(place)] for place in places]
    tables = [table for piece in pieces for table in itertools.islice(reader.read(piece), 1)]
    if not tables:
        raise InputError(f"{path} holds no rows.")
    share = _ROWS // len(tables) if sum(map(len, tables)) > _ROWS else _ROWS
    tables = [table[:share] for table in tables if table.schema.equals(tables[0].schema)]
    table = pa.concat_tables(tables)
    decimal = cells.decimal_mark(table.columns)
    arrays = [values.combine_chunks() for values in table.columns]
    if pieces[0].format == "csv":
        arrays = [cells.respell(cells.to_text(values), decimal) for values in arrays]
    named = dict(zip(map(str.strip, table.column_names), arrays, strict=True))
    return [Column(name, values, decimal) for name, values in named.items() if name]
