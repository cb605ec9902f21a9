"""CSV and JSON Lines files as Arrow batches. DuckDB works out each file's dialect."""

import glob
from collections.abc import Iterator

import duckdb
import pyarrow as pa

# DuckDB would turn JSON strings that look like these into other types, and so change their spelling.
_GUESSED_FROM_STRINGS = ("DATE", "TIME", "UUID", "JSON")


def connect() -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB that fetches nothing, prints nothing and reads times as UTC."""
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    return database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


def read_csv(path: str, rows: int) -> Iterator[pa.Table]:
    """Every cell as text, so that ids keep their zeros. Rows with no value at all are not data."""
    with connect() as database:
        database.execute(
            "FROM read_csv(?, header = true, all_varchar = true, hive_partitioning = false, comment = '') "
            "WHERE concat(*COLUMNS(*)) <> ''",
            [glob.escape(path)],
        )
        yield from _batches(database, rows)


def read_json(path: str, rows: int) -> Iterator[pa.Table]:
    source = "read_json(?, records = true, hive_partitioning = false, {})"
    with connect() as database:
        # Every line is sampled, as a key may first appear in the last one.
        whole = source.format(
            "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
        )
        found = database.execute(f"DESCRIBE FROM {whole}", [glob.escape(path)]).fetchall()
        types = {
            name: "VARCHAR" if kind.startswith(_GUESSED_FROM_STRINGS) else kind for name, kind, *_ in found
        }
        database.execute(f"FROM {source.format('columns = ?')}", [glob.escape(path), types])
        yield from _batches(database, rows)


def _batches(database: duckdb.DuckDBPyConnection, rows: int) -> Iterator[pa.Table]:
    for batch in database.to_arrow_reader(rows):
        yield pa.Table.from_batches([batch])
