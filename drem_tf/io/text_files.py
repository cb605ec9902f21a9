"""CSV and JSON Lines files as Arrow batches. DuckDB works out each file's dialect."""

import contextlib
import glob
from collections.abc import Iterator

import duckdb
import pyarrow as pa
import pyarrow.dataset

# DuckDB would turn JSON strings that look like these into other types, and so change their spelling.
_GUESSED_FROM_STRINGS = ("DATE", "TIME", "UUID", "JSON")
_MOST_TITLE_ROWS = 20
_MOST_REJECTS = 10_000

# The quote is not left to the sniffer: it would pair up apostrophes, and miss quotes that start far down.
_SNIFF_CSV = """
SELECT Delimiter, Escape, SkipRows, len(Columns) FROM sniff_csv(
    getvariable('path'), header = false, all_varchar = true, comment = '', quote = '"', ignore_errors = ?)
"""
_READ_CSV = f"""
FROM read_csv(
    getvariable('path'), auto_detect = false, header = false, hive_partitioning = false, quote = '"',
    delim = getvariable('dialect').delimiter, escape = getvariable('dialect').escape,
    skip = getvariable('dialect').skip, columns = getvariable('dialect').columns,
    store_rejects = true, rejects_limit = {_MOST_REJECTS})
WHERE CASE WHEN trim(c0) <> '' THEN true ELSE trim(concat(*COLUMNS(*))) <> '' END
"""

Opened = tuple[pa.Schema, Iterator[pa.RecordBatch]]


class Malformed(Exception):
    """A text file is not a table. The message says where."""


def connect() -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB that fetches nothing, prints nothing and reads times as UTC."""
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    return database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


def relation(database: duckdb.DuckDBPyConnection, table: pa.Table) -> duckdb.DuckDBPyRelation:
    """A table for DuckDB to query. It takes older Arrow releases' tables only as datasets."""
    return database.from_arrow(pyarrow.dataset.dataset(table))


def open_csv(database: duckdb.DuckDBPyConnection, path: str, rows: int) -> Opened:
    """Every cell as text, so that ids keep their zeros. Rows with no value at all are not data."""
    database.execute("SET VARIABLE path = ?", [glob.escape(path)])
    database.execute("SET VARIABLE dialect = ?", [_dialect(database)])
    reader = database.sql(_READ_CSV).to_arrow_reader(rows)
    first = next(iter(reader), None)
    if first is None:
        _refuse_rejects(database)
        return pa.schema([]), iter([])
    # A spreadsheet pads a title to the table's width, so to DuckDB it is a row like any other.
    top = [list(row.values()) for row in first.slice(0, _MOST_TITLE_ROWS).to_pylist()]
    filled = [sum(map(bool, row)) for row in top]
    header = next(index for index, count in enumerate(filled) if 2 * count > max(filled))
    schema = pa.schema((name or "", pa.string()) for name in top[header])

    def batches() -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_arrays(first.slice(header + 1).columns, schema=schema)
        for batch in reader:
            yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)
        _refuse_rejects(database)

    return schema, batches()


def open_json(database: duckdb.DuckDBPyConnection, path: str, rows: int) -> Opened:
    source = "FROM read_json(getvariable('path'), records = true, hive_partitioning = false, {})"
    database.execute("SET VARIABLE path = ?", [glob.escape(path)])
    # Every line is sampled, as a key may first appear in the last one.
    whole = source.format("sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0")
    found = database.execute(f"DESCRIBE {whole}").fetchall()
    types = {name: "VARCHAR" if kind.startswith(_GUESSED_FROM_STRINGS) else kind for name, kind, *_ in found}
    database.execute("SET VARIABLE types = ?", [types])
    reader = database.sql(source.format("columns = getvariable('types')")).to_arrow_reader(rows)
    return reader.schema, iter(reader)


def _dialect(database: duckdb.DuckDBPyConnection) -> dict[str, object]:
    """The dialect that fits every sampled row or, failing that, most; reading then names the odd line."""
    for lenient in False, True:
        with contextlib.suppress(duckdb.InvalidInputException):
            [(delimiter, escape, skip, width)] = database.execute(_SNIFF_CSV, [lenient]).fetchall()
            if width > 1:
                columns = {f"c{index}": "VARCHAR" for index in range(width)}
                escape = escape if escape == "\\" else '"'
                return {"delimiter": delimiter, "escape": escape, "skip": skip, "columns": columns}
    raise Malformed(
        "No separator divides its lines into equal columns. Look for a row that is cut short, a quote that "
        "is not closed, text around the table, or a mix of Windows and Unix line ends."
    )


def _refuse_rejects(database: duckdb.DuckDBPyConnection) -> None:
    """DuckDB sets aside each line that does not fit. Only a line of spaces may be passed over."""
    rejects = database.execute(
        "SELECT line, csv_line, error_message FROM reject_errors ORDER BY 1"
    ).fetchall()
    for line, text, problem in rejects:
        if text.strip() or len(rejects) >= _MOST_REJECTS:
            raise Malformed(f"Line {line:,} ({text.strip()[:60]!r}): {problem}")
