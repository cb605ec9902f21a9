"""The user's own columns, from however many files, handed back unchanged beside new ones."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.errors import InputError
from drem_tf.io import cells, reader

# A column's plain name, and how many columns before it in its file have the same one.
Key = tuple[str, int]

_logger = logging.getLogger(__name__)


def extended(pieces: Sequence[reader.Piece], config: Config, added: pa.Table, out: str) -> Iterator[pa.Table]:
    """The pieces' rows, in order and with one schema, each followed by its row of `added`.

    The rows are meant for a file named `out`. Where that has types and a piece has none, the config's
    number columns become numbers; all other text stays text.
    """
    typed = reader.format_of(out) != "csv"
    numbers = {reader.plain(f.name) for f in columns.schema(config) if typed and f.type != pa.string()}
    fields = _common_fields(pieces, numbers)
    names = _make_room([field.name for field in fields.values()], added.column_names)
    done = 0
    for piece in pieces:
        for table in reader.read(piece):
            own = dict(zip(_keys(table.column_names), table.columns, strict=True))
            decimal = columns.decimal_mark(table, config)
            arrays = []
            for key, field in fields.items():
                values = own[key] if key in own else pa.nulls(len(table), field.type)
                if values.type == pa.string() and key[0] in numbers and field.type == pa.float64():
                    parsed = cells.to_numbers(values.combine_chunks(), decimal)
                    values = pa.array(parsed, mask=np.isnan(parsed))
                try:
                    arrays.append(values.cast(field.type))
                except pa.ArrowException as error:
                    raise InputError(
                        f"{piece.path}: column {field.name!r} is {values.type} here and {field.type} in "
                        f"another file, and cannot be converted without loss. {error}"
                    ) from error
            if done + len(table) > len(added):
                raise InputError(f"{piece.path} changed while it was being read.")
            yield pa.table([*arrays, *added.slice(done, len(table)).columns], [*names, *added.column_names])
            done += len(table)
    if done < len(added):
        raise InputError(f"{pieces[-1].path} changed while it was being read.")


def _keys(names: Iterable[str]) -> Iterator[Key]:
    seen: Counter[str] = Counter()
    for name in map(reader.plain, names):
        yield name, seen[name]
        seen[name] += 1


def _common_fields(pieces: Sequence[reader.Piece], numbers: set[str]) -> dict[Key, pa.Field]:
    """Every column of any file, under its first spelling, with a type that holds them all."""
    fields: dict[Key, pa.Field] = {}
    for piece in {piece.path: piece for piece in pieces}.values():
        schema = reader.schema(piece)
        for key, field in zip(_keys(schema.names), schema, strict=True):
            type = pa.float64() if piece.format == "csv" and key[0] in numbers and not key[1] else field.type
            first = fields.get(key, pa.field(field.name, type))
            fields[key] = first.with_type(_wider(first.type, type))
    return fields


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    if all(pa.types.is_integer(type) for type in (a, b)):
        return pa.uint64() if pa.uint64() in (a, b) else pa.int64()
    if all(pa.types.is_integer(type) or pa.types.is_floating(type) for type in (a, b)):
        return pa.float64()
    return pa.string()


def _make_room(names: list[str], added: list[str]) -> list[str]:
    """The user's names, with a prefix on any that a new column needs."""
    needed, taken = set(map(reader.plain, added)), set(map(reader.plain, [*names, *added]))
    renamed = []
    for name in names:
        if reader.plain(name) in needed:
            new = name.strip()
            while reader.plain(new) in taken:
                new = f"input_{new}"
            taken.add(reader.plain(new))
            _logger.warning(f"The table's own column {name!r} is kept as {new!r}")
            name = new
        renamed.append(name)
    return renamed
