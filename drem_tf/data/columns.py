"""The config's columns: found among a file's own, checked, and given the types that `Requests` holds.

The result is called a checked table throughout the package.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import Config
from drem_tf.data import splits
from drem_tf.data.requests import as_text, as_time
from drem_tf.errors import InputError, suggest
from drem_tf.io import cells, nested, reader, times
from drem_tf.io.pieces import Piece, normalize

_FIRST_ROWS = 2000
_TEXT_ROLES = {"request", "id", "category", "split"}
# What a missing id becomes when a program turns a column into strings, whatever the file's format.
_NO_ID = pa.array(["", "nan", "NaN", "None", "null", "NULL", "<NA>", "\\N"])
_RANGES = {
    "probability": (
        0,
        1,
        "outside [0, 1]. Divide percentages by 100; for another scale, set the task's kind.",
    ),
    "binary label": (0, 1, "not a label between 0 and 1. Leave it empty where there was no feedback."),
    "amount": (0, np.inf, 'negative, and kind = "amount" takes only amounts from 0 up.'),
    "variance": (0, np.inf, "a negative variance."),
    "propensity": (0, 1, "outside [0, 1], and a propensity is a probability."),
}


class ScoringConfig(Config):
    """The config of a table that is to be scored.

    A CSV file's categories stay as they are written, since the model's vocabulary decides how to spell them.
    """


def has_optional_time(config: Config) -> bool:
    """Whether the times serve only to show reused request ids, so that unreadable ones do no harm."""
    return isinstance(config, ScoringConfig) and config.data.time not in config.features.numeric


def roles(config: Config) -> dict[str, set[str]]:
    """Every column of a checked table that the config names, with the ways in which it is used."""
    data, features = config.data, config.features
    uses: list[tuple[object, str]] = [(data.request_id, "request"), (data.user, "id"), (data.item, "id")]
    for name, task in config.tasks.items():
        uses += [(column, task.kind) for column in (name, *task.replicas)]
        uses += [(task.label, "binary label" if task.kind == "probability" else "number")]
        uses += [(task.variance, "variance")]
    groups = (*features.categorical, *config.noise.segments, *config.evaluation.slices)
    uses += [(name, "category") for name in groups]
    uses += [(name, "number") for name in (*features.numeric, data.shown, data.position, data.baseline)]
    uses += [(data.questionnaire, "number"), (data.propensity, "propensity")]
    uses += [(data.split, "split"), (data.time, "time")]
    found = defaultdict(set)
    for setting, role in uses:
        if isinstance(setting, str):
            found[setting].add(role)
    return dict(found)


def needed(config: Config) -> list[str]:
    """The columns that the user's table must have."""
    return list(dict.fromkeys([*config.data.request_columns, *list(roles(config))[1:]]))


def schema(config: Config) -> pa.Schema:
    """The columns of a checked table: strings and float32, with float64 for the time.

    A column that is used as both text and number has its own name in the form that the model reads, and else
    as text. The other form, where it is needed, goes by `as_text` or `as_time`.
    """
    return pa.schema((name, type) for name, type, _ in _fields(config))


def require(piece: Piece, config: Config) -> None:
    """Refuses a piece that lacks one of the config's columns, without going through its rows."""
    stored = reader.schema(piece, config.data.encoding).empty_table()
    names = nested.flatten(stored, config.tasks, needed(config))[0].column_names
    for name in needed(config):
        _find(name, names, piece.path)


def infer_formats(source: Sequence[Piece] | pa.Table, config: Config) -> Config:
    """Decides the decimal mark and the order of dates once, for all of a table.

    It reads as far as the first values that tell, and nothing where the files' own types do.

    Args:
        source: The table's pieces, or the table itself.
        config: The user's config, whose own `decimal` and `time_format` stand.

    Returns:
        The config to hand to `read_checked` or `conform`.
    """
    data = config.data
    marks = map(cells.decimal_mark, _text_columns(source, list(config.tasks), config))
    decimal: str | None = data.decimal or next((mark for mark in marks if mark), None)
    time_format = data.time_format
    if data.time and not time_format:
        batches = (cells.to_array(found[0]) for found in _text_columns(source, [data.time], config) if found)
        time_format = times.infer_order(batches, decimal)
    settings = data.model_copy(update={"decimal": decimal, "time_format": time_format})
    return config.model_copy(update={"data": settings})


def read_checked(piece: Piece, config: Config) -> Iterator[pa.Table]:
    """The piece's rows, in order, as tables of `schema(config)`. The config comes from `infer_formats`."""
    names = needed(config)
    first_row = piece.first_row
    for table in reader.read(piece, names, config.data.encoding):
        if not set(map(normalize, names)) <= set(map(normalize, table.column_names)):
            require(piece, config)
        yield conform(table, config, piece.path, first_row, respell=piece.is_untyped)
        first_row += len(table)


def conform(
    table: pa.Table, config: Config, source: str = "The table", first_row: int = 0, respell: bool = False
) -> pa.Table:
    """Checks and converts a table that has the user's own columns.

    Args:
        table: A batch of rows as they are stored.
        config: A config, from `infer_formats` if the table has numbers or times as text.
        source: What to call the table in a message.
        first_row: How many rows of the source come before these.
        respell: Whether the table is text from a file without types, such as CSV.

    Returns:
        A table of `schema(config)`, with a row per candidate.
    """
    table, parents = flatten(table, config, source, first_row)
    places = {name: _find(name, table.column_names, source) for name in needed(config)}

    def converted(name: str, type: pa.DataType, uses: set[str]) -> pa.Array:
        values = cells.to_array(table.column(places[name]))
        try:
            if type == pa.string():
                return _text(values, uses, config, respell)
            return _numbers(values, uses, config)
        except cells.BadCell as bad:
            value = values[bad.index].as_py()
            shown = "the empty cell" if value in (None, "") else repr(value)[:80]
            row = first_row + 1 + (bad.index if parents is None else parents[bad.index])
            raise InputError(f"{source}, row {row:,}, column {name!r}: {shown} is {bad.problem}") from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"{source}, column {name!r}, of type {values.type}: {error}") from error

    uses = roles(config)
    ids = [converted(name, pa.string(), {"request"}) for name in config.data.request_columns[:-1]]
    arrays = []
    for _, type, name in _fields(config):
        own = config.data.request_columns[-1] if name == config.data.request_id else name
        arrays.append(converted(own, type, uses[name]))
    if ids:
        # Any + within a value is doubled, so that different values never join to the same id.
        escaped = (pc.replace_substring(part, "+", "++") for part in [*ids, arrays[0]])
        arrays[0] = pc.binary_join_element_wise(*escaped, " + ")
    return pa.Table.from_arrays(arrays, schema=schema(config))


def flatten(
    table: pa.Table, config: Config, source: str, first_row: int, also_open: Sequence[str] = ()
) -> tuple[pa.Table, np.ndarray | None]:
    """`nested.flatten` for a config, with a refusal that names the row."""
    try:
        return nested.flatten(table, config.tasks, needed(config), also_open)
    except cells.BadCell as bad:
        raise InputError(f"{source}, row {first_row + bad.index + 1:,}: {bad.problem}") from None


def _fields(config: Config) -> Iterator[tuple[str, pa.DataType, str]]:
    """The name and type of each column of a checked table, and the config's column that it comes from."""
    numeric_inputs = {*config.tasks, *config.features.numeric} - {config.data.request_id}
    for name, uses in roles(config).items():
        number = pa.float64() if "time" in uses else pa.float32()
        if not uses & _TEXT_ROLES:
            yield name, number, name
        elif name in numeric_inputs:
            yield from [(name, number, name), (as_text(name), pa.string(), name)]
        else:
            yield name, pa.string(), name
            if "time" in uses:
                yield as_time(name), number, name


def _text_columns(source: Sequence[Piece] | pa.Table, names: list[str], config: Config) -> Iterator[list]:
    """Those of the named columns that hold text, a batch at a time. A piece that has none is not read."""

    def select(stored: pa.Table) -> list[pa.ChunkedArray]:
        table = nested.flatten(stored, config.tasks, [*config.tasks, *names])[0]
        named = (at for at, name in enumerate(table.column_names) if normalize(name) in map(normalize, names))
        # Some engines store their strings as bytes.
        return [
            column for column in map(table.column, named) if cells.is_text(column) or cells.is_binary(column)
        ]

    with contextlib.suppress(cells.BadCell):  # It is refused with its row when it is read.
        if isinstance(source, pa.Table):
            yield select(source)
            return
        encoding = config.data.encoding
        first_json = next((piece for piece in source if piece.format == "json"), None)
        for piece in source:
            # To learn a JSON file's types takes a whole pass, so the first stands for the others.
            stored = reader.schema(first_json if first_json and piece.format == "json" else piece, encoding)
            if select(stored.empty_table()):
                is_nested = any(map(pa.types.is_nested, stored.types))
                columns = [*names, *config.tasks] if is_nested else names  # Lists open only with a task.
                if piece is source[0]:  # Its first rows usually decide, and do no harm if they come again.
                    head = reader.read(piece, columns, encoding, batch_rows=_FIRST_ROWS)
                    yield from map(select, itertools.islice(head, 1))
                yield from map(select, reader.read(piece, columns, encoding))


def _find(name: str, names: list[str], source: str) -> int:
    exact = [index for index, other in enumerate(names) if other == name]
    near = exact or [index for index, other in enumerate(names) if normalize(other) == normalize(name)]
    if not near:
        raise InputError(f"{source} has no column {name!r}. {suggest(name, names)}")
    if len(near) > 1:
        raise InputError(f"{source} has {len(near)} columns named {name!r}. Keep one of them.")
    return near[0]


def _text(values: pa.Array, uses: set[str], config: Config, respell: bool) -> pa.Array:
    if uses - _TEXT_ROLES and "time" not in uses:
        _numbers(values, uses, config)
        marks = "[,.]" if config.data.decimal == "," else ","
        # It may be read as a number again later, when the table's decimal mark is no longer known.
        if cells.is_text(values) and cells.matches(cells.to_text(values), marks).any():
            values = pa.array(cells.to_numbers(values, config.data.decimal))
    values = cells.to_text(values)
    as_written = isinstance(config, ScoringConfig) and "category" in uses and "request" not in uses
    if respell and not as_written:
        values = cells.respell(values, config.data.decimal, is_id="request" in uses or uses == {"id"})
    if "request" in uses:
        missing = pc.is_in(values, value_set=_NO_ID).to_numpy(zero_copy_only=False)
        cells.refuse(missing, "no request id, and every row needs one.")
    if "split" in uses:
        splits.indices(values)
    return values


def _numbers(values: pa.Array, uses: set[str], config: Config) -> pa.Array:
    if "time" in uses:
        try:
            numbers = times.to_times(values, config.data.decimal, config.data.time_format)
        except (cells.BadCell, pa.ArrowException):
            if not has_optional_time(config):
                raise
            numbers = np.full(len(values), np.nan)
    else:
        with np.errstate(over="ignore"):
            numbers = cells.to_numbers(values, config.data.decimal).astype(np.float32, copy=False)
    cells.refuse(np.isinf(numbers), "infinite, or too large to be a number here.")
    for role in sorted(uses & _RANGES.keys()):
        low, high, problem = _RANGES[role]
        cells.refuse((numbers < low) | (numbers > high), problem)
    return pa.array(numbers)
