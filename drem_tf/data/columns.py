"""The config's columns: found among a file's own, checked, and given the types that `Requests` holds."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import Config, Data
from drem_tf.data import splits
from drem_tf.errors import InputError, suggest
from drem_tf.io import cells, reader

_TEXT_ROLES = {"request", "id", "split"}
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


def roles(config: Config) -> dict[str, set[str]]:
    """Every column that the config names, with the ways in which it is used."""
    data, features = config.data, config.features
    uses: list[tuple[object, str]] = [(data.request_id, "request"), (data.user, "id"), (data.item, "id")]
    for name, task in config.tasks.items():
        uses += [(column, task.kind) for column in (name, *task.replicas)]
        uses += [(task.label, "binary label" if task.kind == "probability" else "number")]
        uses += [(task.variance, "variance")]
    uses += [
        (name, "id") for name in (*features.categorical, *config.noise.segments, *config.evaluation.slices)
    ]
    uses += [(name, "number") for name in (*features.numeric, data.shown, data.position, data.baseline)]
    uses += [(data.questionnaire, "number"), (data.propensity, "propensity")]
    uses += [(data.split, "split"), (data.time, "time")]
    found = defaultdict(set)
    for setting, role in uses:
        if isinstance(setting, str):
            found[setting].add(role)
    return dict(found)


def schema(config: Config) -> pa.Schema:
    """Strings and float32, with float64 for the time. A column used as both text and number is text."""
    return pa.schema(
        (name, pa.string() if uses & _TEXT_ROLES else pa.float64() if "time" in uses else pa.float32())
        for name, uses in roles(config).items()
    )


def lacking(config: Config, model: Config) -> list[str]:
    """The inputs of `model` that a table read for `config` does not hold, or holds with another meaning."""
    held = roles(config)

    def usable(name: str) -> bool:
        if name in model.tasks:
            return model.tasks[name].kind in held.get(name, ())
        return name in held and (name in model.features.categorical or bool(held[name] - _TEXT_ROLES))

    return [name for name in model.inputs if not usable(name)]


def require(piece: reader.Piece, config: Config) -> None:
    """Refuses a piece that lacks one of the config's columns, without going through its rows."""
    names = reader.schema(piece).names
    for name in roles(config):
        _find(name, names, piece.path)


def read_checked(piece: reader.Piece, config: Config) -> Iterator[pa.Table]:
    """The piece's rows, in order, as tables of `schema(config)`."""
    wanted = roles(config)
    first_row = piece.first_row
    for table in reader.read(piece, wanted):
        if not {reader.plain(name) for name in wanted} <= set(map(reader.plain, table.column_names)):
            require(piece, config)
        yield conform(table, config, piece.path, first_row, respell=piece.format == "csv")
        first_row += len(table)


def conform(
    table: pa.Table, config: Config, source: str = "The table", first_row: int = 0, respell: bool = False
) -> pa.Table:
    """A table with the user's own columns as one of `schema(config)`. `respell` is for text from CSV."""
    wanted = roles(config)
    places = {name: _find(name, table.column_names, source) for name in wanted}
    conformed, types = [], schema(config)
    data = config.data.model_copy(update={"decimal": decimal_mark(table, config)})
    for field in types:
        values = table.column(places[field.name]).combine_chunks()
        try:
            conformed.append(_convert(values, field.type, wanted[field.name], data, respell))
        except cells.BadCell as bad:
            value = values[bad.index].as_py()
            shown = "the empty cell" if value in (None, "") else repr(value)[:80]
            where = f"{source}, row {first_row + bad.index + 1:,}, column {field.name!r}"
            raise InputError(f"{where}: {shown} is {bad.problem}") from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"{source}, column {field.name!r}, of type {values.type}: {error}") from error
    return pa.Table.from_arrays(conformed, schema=types)


def decimal_mark(table: pa.Table, config: Config) -> str | None:
    """The one that the config sets, or else the one in which the table's predictions are written."""
    tasks = set(map(reader.plain, config.tasks))
    named = zip(table.column_names, table.columns, strict=True)
    return config.data.decimal or cells.decimal_mark(c for name, c in named if reader.plain(name) in tasks)


def _find(name: str, names: list[str], source: str) -> int:
    exact = [index for index, other in enumerate(names) if other == name]
    near = exact or [index for index, other in enumerate(names) if reader.plain(other) == reader.plain(name)]
    if not near:
        raise InputError(f"{source} has no column {name!r}. {suggest(name, names)}")
    if len(near) > 1:
        raise InputError(f"{source} has {len(near)} columns named {name!r}. Keep one of them.")
    return near[0]


def _convert(values: pa.Array, type: pa.DataType, uses: set[str], data: Data, respell: bool) -> pa.Array:
    if type == pa.string():
        values = cells.to_text(values)
        values = cells.respell(values, data.decimal) if respell else values
        if "request" in uses:
            empty = pc.equal(values, "").to_numpy(zero_copy_only=False)
            cells.refuse(empty, "no request id, and every row needs one.")
        if "split" in uses:
            splits.marks(values)
        if uses <= _TEXT_ROLES:
            if respell:
                cells.refuse_rounded(values)
            return values
    if "time" in uses:
        numbers = cells.to_times(values, data.decimal, data.time_format)
    else:
        with np.errstate(over="ignore"):
            numbers = cells.to_numbers(values, data.decimal).astype(np.float32, copy=False)
    cells.refuse(np.isinf(numbers), "infinite, or too large to be a number here.")
    for role in sorted(uses & _RANGES.keys()):
        low, high, problem = _RANGES[role]
        cells.refuse((numbers < low) | (numbers > high), problem)
    if type != pa.string():
        return pa.array(numbers)
    # Text that is also a number is read again later, when its file's decimal mark is no longer known.
    if "time" not in uses and (data.decimal == "," or pc.any(pc.match_substring(values, ",")).as_py()):
        return cells.to_text(pa.array(cells.to_numbers(values, data.decimal)))
    return values
