"""CSV, with every cell as text, so that ids keep their zeros. Arrow parses it, a block at a time.

Each block's quotes are checked first, because Arrow takes any stray quote for the start of a cell and loses
rows. DuckDB's strict mode would not do instead: it refuses mixed line ends and rows of spaces, and it too
joins the rows between two stray quotes.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from drem_tf.io import headers, limits
from drem_tf.io.limits import Unreadable
from drem_tf.io.pieces import Piece, ReadOptions
from drem_tf.io.text import Lines

_HEAD = 1 << 16  # Characters in which the separator and the header are sought.
_ROW_LENGTH = 40  # Characters that are read for each row of a batch.
_SEPARATORS = "\t;|,\x01"  # On a tie the comma loses, as it also occurs within cells.
_QUOTE_ADVICE = 'Put a cell that holds a " within quotes, and double that ".'


def read_csv(file: BinaryIO, piece: Piece, options: ReadOptions) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows."""
    lines = Lines(file, piece.codec, options.encoding)
    head = lines.read(_HEAD)
    if head[257:262] == b"ustar" and b"\0" in head[:257]:
        raise Unreadable("is a tar archive. Unpack it first.")
    top = [line.decode() for line in head.splitlines(keepends=True)]
    if re.match(r"\S+ qid:\S+ +\d+:", top[0] if top else ""):
        raise Unreadable(
            "is in the LETOR (SVMlight) format, which has features but no named predictions. Score it with "
            "your models, and save their predictions as a table."
        )
    separator = _separator(top)
    rows, ends = _first_rows(top, separator)
    if not rows:
        raise Unreadable("is empty.")
    header = headers.find(rows)
    names = rows[header]
    yield headers.empty_table(names)

    block, line = "".join(top[ends[header] :]).encode(), ends[header] + 1
    while block or (block := lines.read(_HEAD)):
        block = _complete_rows(block, lines, separator, line)
        yield headers.drop_blank_rows(_parse(block, names, separator, line))
        line = lines.next_line
        block = lines.read(options.batch_rows * _ROW_LENGTH)


def _first_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows that hold a value, and how many lines are used up at the end of each."""
    # Python's reader refuses a very long cell and, before 3.11, a zero byte.
    reader = csv.reader((line[:100_000].replace("\0", "") for line in lines), delimiter=separator)
    rows, ends = [], []
    try:
        for row in itertools.islice((row for row in reader if "".join(row).strip()), headers.ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # A cell is too long for Python's reader, which has seen enough by then.
        pass
    return rows, ends


def _separator(lines: list[str]) -> str:
    """The one that cuts a header, and the most rows, into the same number of cells."""

    def fit(separator: str) -> tuple[bool, int]:
        rows = [row for row in _first_rows(lines, separator)[0] if len(row) > 1]
        width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
        return any(len(row) == width and headers.all_names(row) for row in rows), count

    best = max(_SEPARATORS, key=fit)
    return best if fit(best)[1] else " "


def _complete_rows(block: bytes, lines: Lines, separator: str, line: int) -> bytes:
    """The block with as many more lines as its last quoted cell needs. Stray quotes are refused."""
    if b'"' not in block:
        return block
    end = rf"[{separator}\r\n]"
    opened = r'"(?:[^"]|"")*'
    cell = rf'(?:{opened}" *|[^"{separator}\r\n][^{separator}\r\n]*|)'
    complete, unfinished = (rf"\A(?:{cell}{end})*{last}\z" for last in (cell, opened))
    parts, size = [block], len(block)
    latest = block
    while not _matches(latest, complete):
        # Spark writes a quote within a cell as \" where others double it.
        if b'\\"' in latest and _matches(latest.replace(b'\\"', b'""'), complete):
            parts[-1] = parts[-1].replace(b'\\"', b'""')
            break
        if not _matches(latest, unfinished):
            raise Unreadable(_describe_bad_line(b"".join(parts), None, separator, line))
        while True:  # Lines are added until one has a quote, which may close the cell.
            parts.append(lines.read())
            size += len(parts[-1])
            if not parts[-1] or size > len(block) + limits.MAX_LINE:
                raise Unreadable(_describe_bad_line(b"".join(parts), None, separator, line))
            if b'"' in parts[-1]:
                break
        latest = b'"' + parts[-1]
    return b"".join(parts)


def _matches(block: bytes, pattern: str) -> bool:
    return pc.match_substring_regex(pa.array([block], pa.binary()), pattern)[0].as_py()


def _parse(block: bytes, names: list[str], separator: str, line: int) -> pa.Table:
    """The rows of a block that starts at the file's `line`. The header's names may repeat."""
    quoted = b'"' in block
    places = [str(at) for at in range(len(names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=places, block_size=len(block) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{separator}") else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if not block.strip():
            return headers.empty_table(names)
        raise Unreadable(_describe_bad_line(block, len(names), separator, line)) from error
    if quoted and len(table) < len(block.strip().splitlines()):
        _refuse_rows_within_a_cell(table, block, separator, line)
    return table.rename_columns(names)


def _refuse_rows_within_a_cell(table: pa.Table, block: bytes, separator: str, line: int) -> None:
    """In a file that does not quote, a " that starts one cell and a " that ends a later one join the rows."""
    width = table.num_columns
    for at, column in enumerate(table.columns):
        broken = column.filter(pc.match_substring_regex(column, r"[\r\n]"))
        for cell in broken.filter(pc.greater_equal(pc.count_substring(broken, separator), width - 1)):
            # The cell would hold the rest of its own row, and then a whole row or the start of the last.
            first, second, *more = (
                part.count(separator) for part in re.split(r"[\r\n]+", cell.as_py(), maxsplit=2)
            )
            if (first, second) != (width - 1 - at, width - 1 if more else at):
                continue
            start = block.find(b'"' + cell.as_py().split('"')[0].encode())
            line += block.count(b"\n", 0, max(start, 0))
            raise Unreadable(
                f"has a quote in line {line:,} that opens a cell with whole rows in it. {_QUOTE_ADVICE}"
            )


def _describe_bad_line(block: bytes, width: int | None, separator: str, line: int) -> str:
    """Says which line of a block is the first bad one. Arrow counts rows, and not lines."""
    # Python's reader has a limit on cells, so runs of ordinary characters are shortened for it.
    text = re.sub(rf'([^"{separator}\r\n]{{60}})[^"{separator}\r\n]+', r"\1", block.decode())
    reader = csv.reader(
        io.StringIO(text.replace("\0", ""), newline=""), delimiter=separator, strict=not width
    )
    start = line
    try:
        for row in reader:
            if width and len(row) != width and "".join(row).strip():
                return (
                    f"has {len(row)} cells in line {start:,} ({separator.join(row)[:60]!r}), and {width} in "
                    "its header. It may be cut short, or be two tables in one file."
                )
            start = line + reader.line_num
    except csv.Error:
        pass
    return f"has a quote in line {start:,} that is not closed at the end of its cell. {_QUOTE_ADVICE}"
