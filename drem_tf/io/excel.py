"""An Excel workbook's one table, through openpyxl, with every cell as text."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from drem_tf.io import headers, limits
from drem_tf.io.limits import Unreadable
from drem_tf.io.pieces import Piece, ReadOptions

_BATCH_ROWS = 20_000
# A formula that a program wrote with no value, which would be read as an empty cell.
_UNCALCULATED = re.compile(rb'(?<!t="str")><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')
# The tables of the workbook that was read last. Parsing is slow, and a command reads a file several times.
_latest: dict[tuple[int, ...], list[pa.Table]] = {}


def read_excel(file: BinaryIO, piece: Piece, options: ReadOptions) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows."""
    archive = zipfile.ZipFile(file)
    parts = archive.infolist()
    limits.check_unpacking(piece.size, sum(part.file_size for part in parts))
    if not any(part.filename == "xl/workbook.xml" for part in parts):
        raise Unreadable(
            "is a zip archive, and not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV."
        )
    if min(part.header_offset for part in parts):
        raise Unreadable(limits.JOINED)
    checksums = tuple(part.CRC for part in parts)
    if (tables := _latest.get(checksums)) is None:
        parsed = _parse(file, archive)
        yield (schema := next(parsed))
        tables = [schema, *parsed]
        _latest.clear()
        _latest[checksums] = tables
    else:
        yield tables[0]
    yield from tables[1:]


def _parse(file: BinaryIO, archive: zipfile.ZipFile) -> Iterator[pa.Table]:
    import openpyxl

    sheets = (archive.read(part) for part in archive.namelist() if part.startswith("xl/worksheets/"))
    if any(map(_UNCALCULATED.search, sheets)):
        raise Unreadable("has formulas that were never calculated. Open it in a spreadsheet, and save it.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of styles and other features that hold no values.
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    with contextlib.closing(workbook):
        rows = _rows(_only_table(workbook.worksheets))
        top = list(itertools.islice(rows, headers.ROWS))
        header = headers.find([cells for _, cells in top])
        names = top[header][1]
        yield headers.empty_table(names)
        rows = itertools.chain(top[header + 1 :], rows)
        while batch := list(itertools.islice(rows, _BATCH_ROWS)):
            for number, cells in batch:
                if len(cells) > len(names):
                    raise Unreadable(f"has a value in row {number:,} that is to the right of the header.")
                cells += [""] * (len(names) - len(cells))
            columns = zip(*(cells for _, cells in batch), strict=True)
            arrays = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
            yield headers.drop_blank_rows(pa.table(arrays, names))


def _only_table(sheets: list[Any]) -> Any:
    """The sheet with rows of numbers. The others may hold notes."""

    def is_table(sheet: Any) -> bool:
        top = itertools.islice(_rows(sheet), headers.ROWS)
        return any(len(cells) > 1 and not headers.all_names(cells) for _, cells in top)

    tables = list(filter(is_table, sheets))
    if not tables:
        raise Unreadable("holds no rows.")
    if len(tables) > 1:
        titles = ", ".join(repr(sheet.title) for sheet in tables)
        raise Unreadable(f"has a table on several sheets ({titles}). Save the one to read as its own file.")
    return tables[0]


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells, up to the last that is filled, of each row that holds a value."""
    sheet.reset_dimensions()  # Some programs declare too small a range, and the rows past it would be lost.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(map(_text, values))
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _text(value: object) -> str:
    """A cell as CSV would hold it. Excel stores a date as its midnight."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else str(value)
