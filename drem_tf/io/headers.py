"""Which rows of a CSV file or a worksheet are the table: people put a title above it, and gaps within."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.io.limits import Unreadable
from drem_tf.io.pieces import normalize

ROWS = 50  # How many of a file's first rows `find` needs.

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_FRACTION = re.compile(r"\s*-?(0[.,]\d+|\d+\.\d{3,})([eE][-+]?\d+)?\s*")


def find(rows: Sequence[Sequence[str]]) -> int:
    """The place of the header among a file's first rows that are not empty. Those above it are a title."""
    filled = [[normalize(cell) for cell in row if cell.strip()] for row in rows]
    widest = max(map(len, filled))
    # It is the first row that is over half filled, unless a wider row of names follows at once.
    place = next(at for at, row in enumerate(filled) if 2 * len(row) > widest)
    if filled[place + 1 :] and len(filled[place + 1]) > len(filled[place]) and all_names(filled[place + 1]):
        place += 1
    # Numbers or column names are no title, but the start of a narrower table, which must not be lost.
    for at, row in enumerate(filled[:place]):
        has_values = any(map(_FRACTION.fullmatch, row)) or all(map(_NUMBER.fullmatch, row))
        if len(row) > 1 and (has_values or set(row) & set(filled[place])):
            place = at
            break
    header = filled[place]
    numbers = [[bool(_NUMBER.fullmatch(cell)) for cell in row] for row in rows[place : place + 2]]
    if any(map(_FRACTION.fullmatch, header)) or (any(numbers[0]) and numbers[:1] == numbers[1:]):
        raise Unreadable("has no header: its first row holds numbers. Add a row that names the columns.")
    if widest < 2:
        raise Unreadable("is not a table: no comma, semicolon, tab or bar divides its lines into columns.")
    return place


def all_names(row: Sequence[str]) -> bool:
    """Whether a row could be a header, as none of its cells is a number."""
    return not any(map(_NUMBER.fullmatch, row))


def empty_table(names: Sequence[str]) -> pa.Table:
    """A table of text columns with these names, and no rows."""
    return pa.table([pa.array([], pa.string())] * len(names), list(names))


def drop_blank_rows(table: pa.Table) -> pa.Table:
    """A table of text without its empty rows, and without the header where joined files repeat it."""
    blank = repeated = None
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = pc.utf8_trim(column, " \t\ufeff").fill_null("")
        same = pc.equal(cells, ""), pc.equal(cells, name.strip())
        blank, repeated = same if blank is None else map(pc.and_, same, (blank, repeated))
        if not pc.any(filler := pc.or_(blank, repeated)).as_py():
            return table
    return table.filter(pc.invert(filler))
