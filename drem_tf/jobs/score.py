"""`drem score`: the table again, in its own order, with each row's score and its rank in the request.

The first pass brings each request's rows together and scores them. The second reads the table again and
writes it with the new columns, so the user's other columns are never held in memory or converted.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from drem_tf import serving
from drem_tf.config import Config
from drem_tf.data import columns, grouping, logs, passthrough
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.io import files, folders, frames, reader, spill, writer
from drem_tf.io.pieces import Piece, normalize

ROW = "\0row"  # No user's column has this name.

# The share of a feature's values that must be new to the model for a warning. Rare values always are.
_NEARLY_ALL = 0.9

_logger = logging.getLogger(__name__)


class TrainedModel:
    """A trained model that scores tables. `drem_tf.load` makes one.

    Attributes:
        folder: The SavedModel's folder.
        config: The config with which it was trained.
    """

    def __init__(self, path: files.Path, weights: Mapping[str, float] | None = None) -> None:
        self._served = serving.ServedModel(path, weights)
        self._weights = dict(weights or {})
        self.folder, self.config = self._served.folder, self._served.config

    def __repr__(self) -> str:
        refused = ", refused by the gate" * self._served.refused
        return f"<drem_tf model of {', '.join(self.config.tasks)} at {self.folder}{refused}>"

    def score(self, table: Any, explain: bool = False, weights: Mapping[str, float] | None = None) -> Any:
        """Scores each row of a table, and ranks it within its request.

        The scores are those that the served model and `drem score` give. A higher one is better, and they can
        be compared only within a request.

        Args:
            table: A pandas DataFrame or an Arrow table with the request's id and the model's inputs. It needs
                no labels, and its rows may come in any order.
            explain: Whether to add `share_<task>` for each task and `remainder`, which add up to the score.
            weights: Other weights for some tasks, such as `{"pltr": 3}`. The default model takes them
                without training.

        Returns:
            The columns `score` and `rank` (1 is the best), in the table's row order. For a DataFrame they are
            a DataFrame with its index. A row that holds a whole request in lists gets a row per candidate.

        Example:
            >>> logs = drem_tf.simulate(300, tasks=2)
            >>> model = drem_tf.load(drem_tf.fit(logs.table, logs.config, "model").model)
            >>> frame = logs.table.to_pandas()
            >>> scored = frame.join(model.score(frame, weights={"pvtr": 3}))
            >>> len(scored[scored["rank"] == 1])  # The best item of each request.
            300
        """
        if weights is not None:
            return TrainedModel(self.folder, self._weights | dict(weights)).score(table, explain)
        config = self._reading_config(frames.to_arrow(table, []).column_names)
        stored = frames.to_arrow(table, columns.needed(config))
        added = self._added(*logs.checked(stored, config), config, explain)
        if not hasattr(table, "iloc"):
            return added
        parents = columns.flatten(stored, config, "The table", 0)[1]
        return added.to_pandas().set_axis(table.index if parents is None else table.index[parents])

    def reading_config(
        self, pieces: Sequence[Piece], decimal: str | None = None, encoding: str | None = None
    ) -> Config:
        """The config with which to read files that are to be scored.

        They need not be written as the training logs were. So the logs' decimal mark does not carry over, and
        their encoding only where the first text file is not UTF-8.
        """
        if not encoding and self.config.data.encoding:
            texts = [piece for piece in pieces if piece.format in ("csv", "json")]
            encoding = None if all(map(reader.is_utf8, texts[:1])) else self.config.data.encoding
        first, last = (reader.schema(piece, encoding).names for piece in (pieces[0], pieces[-1]))
        config = self._reading_config(set(first) & set(last), decimal=decimal, encoding=encoding)
        return columns.infer_formats(pieces, config)

    def scored(self, requests: Requests, explain: bool = False, warn: bool = False) -> pa.Table:
        """For requests grouped from `numbered` tables: `ROW`, and the columns to add to each row.

        With `warn`, a feature whose values are nearly all new to the model is named in the log. A shard is a
        random sample of the requests, so one is enough for that.
        """
        unseen = self._served.respelled(requests)[1] if warn else {}
        for name in (name for name, share in unseen.items() if share >= _NEARLY_ALL):
            _logger.warning(
                f"{unseen[name]:.0%} of the values in column {name!r} were not seen in training, so the "
                "model takes them as missing. Check that the column holds what it held then."
            )
        scores = self._served(requests)
        for row in np.flatnonzero(np.isnan(scores))[:1]:
            request = requests.text(requests.config.data.request_id)[int(row)].as_py()
            raise InputError(
                f"The model gives request {request!r} no finite score. Check it for extreme values."
            )
        added = {ROW: requests.table[ROW], "score": scores, "rank": _ranks(scores, requests)}
        if explain:
            shares, remainder = self._served.explain(requests)
            added |= {f"share_{name}": share for name, share in zip(self.config.tasks, shares.T, strict=True)}
            added["remainder"] = remainder
        return pa.table(added)

    def _reading_config(self, names: Iterable[str], **settings: Any) -> Config:
        """The model's config cut down to the request's id and the inputs, for a table with these columns."""
        data, features = self.config.data, self.config.features
        settings["request"] = data.request
        present = set(map(normalize, names))
        # The user, or else the time, shows ids that stand for several requests, as it does in training.
        has_user = data.user and normalize(data.user) in present
        has_time = data.time and normalize(data.time) in present
        if has_user:
            settings["user"] = data.user
        if data.time in features.numeric or (has_time and not has_user and not data.split):
            settings |= {"time": data.time, "time_format": data.time_format}
        tasks = {name: {"kind": task.kind} for name, task in self.config.tasks.items()}
        return columns.ScoringConfig.parse(
            {"data": settings, "tasks": tasks, "features": features.model_dump()}
        )

    def _added(self, tables: Iterable[pa.Table], shards: int, config: Config, explain: bool) -> pa.Table:
        """The new columns for checked tables, in their rows' order, in files that are paged in as needed."""
        stores: dict[str, spill.MappedArray] = defaultdict(spill.MappedArray)
        for shard, requests in enumerate(logs.prefetch(logs.grouped(numbered(tables), config, shards))):
            part = self.scored(requests, explain, warn=shard == 0)
            for name in part.column_names[1:]:
                stores[name].put(part[ROW].to_numpy(), part[name].to_numpy())
        return pa.table({name: store.values for name, store in stores.items()})


def load(path: files.Path) -> TrainedModel:
    """Opens a trained model, to score DataFrames or Arrow tables with.

    Args:
        path: The folder of a fit or a run, whose newest accepted model is taken, or the folder of a
            SavedModel. It may be a URL such as `s3://bucket/model`.

    Returns:
        A `TrainedModel`, whose `score(frame)` gives each row's score and rank, and whose `config` is the one
        that it was trained with.

    Raises:
        InputError: There is no model at `path`, or a later release wrote it.

    Example:
        >>> logs = drem_tf.simulate(300, tasks=2)
        >>> model = drem_tf.load(drem_tf.fit(logs.table, logs.config, "model").model)
        >>> model.score(logs.table.to_pandas()).columns.tolist()
        ['score', 'rank']
    """
    return TrainedModel(path)


def score(
    model: files.Path,
    data: files.Path,
    out: files.Path,
    explain: bool = False,
    decimal: str | None = None,
    weights: Mapping[str, float] | None = None,
    encoding: str | None = None,
) -> None:
    """Writes a table again, with the columns that `TrainedModel.score` gives.

    Args:
        model: As for `load`.
        data: A file, a folder or a glob.
        out: The file to write, whose name sets the format. It appears only once it is whole.
        explain: Whether to add each task's share of the score.
        decimal: The decimal mark of text files, where their predictions do not show it.
        weights: Other weights for some tasks.
        encoding: The encoding of text files, if it is neither UTF-8 nor that of the training logs.
    """
    data, out = os.fspath(data), os.fspath(out)
    writer.check_name(out)
    if folders.would_hold(data, out):
        raise InputError(f"{out} would be one of the files to be scored. Write the scores outside {data}.")
    pieces = reader.pieces(data)
    loaded = TrainedModel(model, weights)
    _logger.info(f"Scoring with {loaded.folder}" + ", which the gate refused" * loaded._served.refused)
    config = loaded.reading_config(pieces, decimal, encoding)
    with files.replacing(out, sources={piece.path for piece in pieces}) as file:
        tables = logs.prefetch(logs.checked_files(pieces, config))
        added = loaded._added(tables, grouping.shard_count(pieces, config), config, explain)
        _logger.info(f"Scored {len(added):,} rows")
        writer.write(logs.prefetch(passthrough.extended(pieces, config, added, out)), file, out)


def numbered(tables: Iterable[pa.Table], first: int = 0) -> Iterator[pa.Table]:
    """The tables with a column `ROW` that counts their rows from `first`."""
    for table in tables:
        yield table.append_column(ROW, pa.array(np.arange(first, first + len(table))))
        first += len(table)


def _ranks(scores: np.ndarray, requests: Requests) -> np.ndarray:
    """1 for a request's best item. One sort of integers orders by request and then by falling score."""
    # A float's bits sort as it does once those of negative ones are flipped. `0 - x` has no negative zero.
    bits = (0 - scores).astype(np.float32).view(np.int32).astype(np.int64)
    order = np.argsort(
        (requests.segment_ids << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits), kind="stable"
    )
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(1, len(order) + 1) - requests.offsets[requests.segment_ids]
    return ranks
