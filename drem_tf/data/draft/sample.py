"""Some rows of a table, with each column read in every way that it allows."""

import contextlib
import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from drem_tf.data.draft import names
from drem_tf.errors import InputError
from drem_tf.io import cells, nested, reader
from drem_tf.io.pieces import Piece, is_list

_ROWS = 250_000
_LEAST_PIECES = 8


@dataclass(eq=False)
class SampledColumn:
    """One column's sampled values, as numbers and as categories. `decimal` is the table's decimal mark."""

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
        """The numbers that are not missing."""
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def categories(self) -> pa.Array:
        """The distinct values as text, which `codes` index."""
        return self._encoded.dictionary

    @cached_property
    def codes(self) -> np.ndarray:
        """An integer per distinct value, from 0; all 0 for a column that cannot serve as a category."""
        return self._encoded.indices.to_numpy().astype(np.int64)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        with contextlib.suppress(cells.BadCell, pa.ArrowException):
            return cells.to_text(self.values).dictionary_encode()
        return pa.repeat("", len(self.values)).dictionary_encode()

    @cached_property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def numeric(self) -> bool:
        return len(self.known) > 0

    @cached_property
    def fractional(self) -> bool:
        return bool((self.known != np.round(self.known)).any())

    @cached_property
    def in_unit_range(self) -> bool:
        return self.numeric and self.known.min() >= 0 and self.known.max() <= 1

    @property
    def binary(self) -> bool:
        return self.in_unit_range and not self.fractional

    def is_constant_in(self, group: "SampledColumn") -> bool:
        """Whether rows that agree in `group` also agree in this column, where it has a value."""
        given = ~cells.is_missing(self.categories)[self.codes]
        keys, codes = group.codes[given], self.codes[given]
        last = np.zeros(len(self.codes), np.int64)
        last[keys] = codes
        return bool((last[keys] == codes).all())


def combine(first: SampledColumn, second: SampledColumn) -> SampledColumn:
    """A column whose rows are equal where they are equal in both of two."""
    codes = first.codes * second.distinct + second.codes
    return SampledColumn(f"{first.name} + {second.name}", pa.array(codes), None)


def sample(path: str | os.PathLike[str], encoding: str | None = None) -> list[SampledColumn]:
    """Rows from all through a table that has several pieces, as it may be sorted by day or by split.

    A piece adds rows only if it has the same columns as the first.
    """
    pieces = reader.pieces(path)
    needed = _ROWS * len(pieces) // max(sum(piece.rows for piece in pieces), 1)
    places = np.linspace(0, len(pieces) - 1, min(len(pieces), max(needed, _LEAST_PIECES)))
    pieces = [pieces[round(place)] for place in places]
    tables = [table for piece in pieces if (table := _first_rows(piece, _ROWS // len(pieces), encoding))]
    if not tables:
        raise InputError(f"{path} holds no rows.")
    share = _ROWS // len(tables) if sum(map(len, tables)) > _ROWS else _ROWS
    table = pa.concat_tables([table[:share] for table in tables if table.schema.equals(tables[0].schema)])
    decimal = cells.decimal_mark(table.columns)
    named = {}
    for name, chunks in zip(map(str.strip, table.column_names), table.columns, strict=True):
        named[name] = cells.to_array(chunks)
        if pieces[0].is_untyped:
            with contextlib.suppress(cells.BadCell):
                named[name] = cells.respell(cells.to_text(named[name]), decimal)
    return [SampledColumn(name, values, decimal) for name, values in named.items() if name]


def _first_rows(piece: Piece, rows: int, encoding: str | None) -> pa.Table | None:
    """At least `rows` of a piece's first candidates, if it has so many."""
    tables = []
    for table in reader.read(piece, encoding=encoding):
        tables.append(table)
        if sum(map(len, tables)) >= rows:
            break
    if not tables:
        return None
    table = pa.concat_tables(tables)
    tasks = _listed_predictions(table.schema)
    needed = [*tasks, *(field.name for field in table.schema if pa.types.is_struct(field.type))]
    try:
        return nested.flatten(table, tasks, needed, nested.parallel_lists(table, tasks, needed))[0]
    except cells.BadCell as bad:
        raise InputError(f"{piece.path}, row {piece.first_row + bad.index + 1:,}: {bad.problem}") from None


def _listed_predictions(schema: pa.Schema) -> list[str]:
    """The lists of floats that make each row a whole request. Others, such as an embedding, do not."""
    floats = [leaf for field in schema for leaf in _floats(field)]
    named = [leaf for leaf in floats if names.has(leaf[0], f"{names.PREDICTION}|{names.SCORE}")]
    choice = named or floats
    listed = [name for name, in_list in choice if in_list]
    # With no telling name, a list of floats is taken only if there is no other float.
    return listed if named else listed[:1] * (len(listed) == len(choice))


def _floats(field: pa.Field, in_list: bool = False) -> list[tuple[str, bool]]:
    """The names of the floats in a column, each with whether it is in a list."""
    if is_list(field.type) and not in_list:
        return _floats(pa.field(field.name, field.type.value_type), True)
    if pa.types.is_struct(field.type):
        return [leaf for child in field.type for leaf in _floats(child, in_list)]
    return [(field.name, in_list)] if pa.types.is_floating(field.type) else []
