"""`drem score`: the table again, in its own order, with each row's score and its rank in the request.

The first pass brings each request's rows together and scores them. The second reads the table again and
writes it with the new columns, so the user's other columns are never held in memory or converted.
"""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data import grouping, logs, passthrough
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.io import reader, writer

if TYPE_CHECKING:
    from drem_tf.serving import ServedModel

ROW = "\0row"  # No user's column has this name.

Path = str | os.PathLike[str]

_logger = logging.getLogger(__name__)


def score(model: Path, data: Path, out: Path, explain: bool = False, decimal: str | None = None) -> None:
    """Scores `data` with the model in a run's folder or a SavedModel's, and writes the file `out`."""
    out = os.fspath(out)
    writer.check_name(out)
    pieces = reader.pieces(data)
    paths = {os.path.realpath(piece.path) for piece in pieces}
    if len(paths) > 1 and os.path.realpath(out) in paths:
        raise InputError(f"{out} is one of the files to be scored. Write the scores outside {data}.")
    from drem_tf.serving import ServedModel  # TensorFlow takes seconds to import, so the paths go first.

    served = ServedModel(model)
    _logger.info(f"Scoring with {served.folder}" + ", which the gate refused" * served.refused)
    config = scoring_config(served.config, decimal)
    with writer.replacing(out) as file:
        tables = numbered(logs.checked_files(pieces, config))
        chunks = logs.grouped(tables, config, grouping.shard_count(pieces))
        added = _in_row_order(scored(served, requests, explain) for requests in chunks)
        _logger.info(f"Scored {len(added):,} rows")
        writer.write(passthrough.extended(pieces, config, added, out), file, out)


def score_table(model: Path, table: Any, explain: bool = False) -> Any:
    """The columns that `score` adds, row for row, for a DataFrame or an Arrow table and as one."""
    from drem_tf.serving import ServedModel

    served = ServedModel(model)
    config = scoring_config(served.config)
    tables, shards = logs.checked(table, config)
    chunks = logs.grouped(numbered(tables), config, shards)
    added = _in_row_order(scored(served, requests, explain) for requests in chunks)
    return added.to_pandas().set_index(table.index) if hasattr(table, "iloc") else added


def scoring_config(config: Config, decimal: str | None = None) -> Config:
    """A model's config cut down to the request column and the model's inputs.

    The file to score need not be written as the training logs were, so their `decimal` does not carry over.
    """
    return Config.parse(
        {
            "data": {"request": config.data.request, "decimal": decimal},
            "tasks": {name: {"kind": task.kind} for name, task in config.tasks.items()},
            "features": config.features.model_dump(),
        }
    )


def numbered(tables: Iterable[pa.Table], first: int = 0) -> Iterator[pa.Table]:
    """The tables with a column `ROW` that counts their rows from `first`."""
    for table in tables:
        yield table.append_column(ROW, pa.array(np.arange(first, first + len(table))))
        first += len(table)


def scored(model: "ServedModel", requests: Requests, explain: bool = False) -> pa.Table:
    """For requests grouped from `numbered` tables: `ROW`, and the columns to add to each row."""
    scores = model(requests)
    for row in np.flatnonzero(np.isnan(scores))[:1]:
        request = requests.text(requests.config.data.request_id)[int(row)].as_py()
        raise InputError(f"The model gives request {request!r} no finite score. Check it for extreme values.")
    added = {ROW: requests.table[ROW], "score": scores, "rank": _ranks(scores, requests)}
    if explain:
        shares, remainder = model.explain(requests)
        added |= {f"share_{name}": share for name, share in zip(requests.config.tasks, shares.T, strict=True)}
        added["remainder"] = remainder
    return pa.table(added)


def _ranks(scores: np.ndarray, requests: Requests) -> np.ndarray:
    """1 for a request's best item. One sort of integers orders by request and then by falling score."""
    bits = (0 - scores).astype(np.float32).view(np.int32).astype(np.int64)
    order = np.argsort((requests.owners << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits), kind="stable")
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(1, len(order) + 1) - requests.offsets[requests.owners]
    return ranks


def _in_row_order(parts: Iterable[pa.Table]) -> pa.Table:
    """The parts' columns by `ROW`, in temporary files, which the system pages in and out as it needs."""
    stores: dict[str, np.ndarray] = {}
    files: dict[str, IO[bytes]] = {}
    size = 0
    with contextlib.ExitStack() as stack:
        for part in parts:
            rows = part[ROW].to_numpy()
            size = max(size, rows.max() + 1)
            for name in part.column_names[1:]:
                values = part[name].to_numpy()
                if name not in files:
                    files[name] = stack.enter_context(tempfile.TemporaryFile(prefix="drem-"))
                stores[name] = np.memmap(files[name], values.dtype, "r+", shape=size)
                stores[name][rows] = values
    return pa.table(stores)
