"""CSV and JSON Lines files as Arrow batches. DuckDB works out each file's dialect."""

import glob
from collections.abc import Iterator

import duckdb
import pyarrow as pa
import pyarrow.dataset

# DuckDB would turn JSON strings that look like these into other types, and so change their spelling.
_GUESSED_FROM_STRINGS = ("DATE", "TIME", "UUID", "JSON")
_CSV = "read_csv(getvariable('path'), header = false, all_varchar = true, hive_partitioning = false, comment = '')"
_MOST_TITLE_ROWS = 20

Opened = tuple[pa.Schema, Iterator[pa.RecordBatch]]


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
    query = f"FROM {_CSV} WHERE trim(concat(*COLUMNS(*))) <> ''"
    database.execute("SET VARIABLE path = ?", [glob.escape(path)])
    reader = database.sql(query).to_arrow_reader(rows)
    first = next(iter(reader), None)
    if first is None:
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
