"""DuckDB, set up the one way in which this package uses it. It is imported only when it is needed."""

from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import duckdb


def connect() -> "duckdb.DuckDBPyConnection":
    """An in-memory DuckDB that fetches nothing, prints nothing and reads times as UTC."""
    import duckdb

    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    return database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


def relation(database: "duckdb.DuckDBPyConnection", table: pa.Table) -> "duckdb.DuckDBPyRelation":
    """A table for DuckDB to query. It takes older Arrow releases' tables only as datasets."""
    import pyarrow.dataset

    return database.from_arrow(pyarrow.dataset.dataset(table))
