"""The user's own columns, from however many files, handed back unchanged beside new ones."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.errors import InputError
from drem_tf.io import cells, nested, reader, writer
from drem_tf.io.pieces import Piece, names_in, normalize

# A column's normalized name, and how many columns before it in its file have the same one.
Key = tuple[str, int]

_logger = logging.getLogger(__name__)


def extended(pieces: Sequence[Piece], config: Config, added: pa.Table, out: str) -> Iterator[pa.Table]:
    """The pieces' candidates, in order and with one schema, each followed by its row of `added`.

    Args:
        pieces: The table.
        config: The config with which the table was read.
        added: The new columns.
        out: The name of the file that the rows are meant for. Where that has types and a piece has none, the
            config's number columns become numbers; all other text stays text.
    """
    typed = reader.format_of(out) != "csv"
    uses = columns.roles(config)
    numbers = {normalize(f.name) for f in columns.schema(config) if typed and f.type == pa.float32()}
    numbers -= {normalize(name) for name in uses if uses[name] & {"id", "request"}}
    source = _InputTable(pieces, config, writer.is_text(out))
    fields = _common_fields([(piece, source.schema(piece)) for piece in source.files], numbers)
    names = _rename_clashes([field.name for field in fields.values()], added.column_names)
    own_fields = [field.with_name(name) for field, name in zip(fields.values(), names, strict=True)]
    schema = pa.schema([*own_fields, *added.schema], source.metadata(fields.values(), names))
    done = 0
    for piece in pieces:
        stored = source.schema(piece)
        stored_fields = dict(zip(_keys(stored.names), stored, strict=True))
        for table in source.read(piece):
            own = dict(zip(_keys(table.column_names), table.columns, strict=True))
            arrays = []
            for key, field in fields.items():
                values = own[key] if key in own else pa.nulls(len(table), field.type)
                if key in own and _is_number(piece, key, numbers) and pa.types.is_floating(field.type):
                    parsed = cells.to_numbers(values.combine_chunks(), config.data.decimal)
                    values = pa.array(parsed, mask=np.isnan(parsed))
                elif key in own and _is_json(field) and not _is_json(stored_fields[key]):
                    values = writer.to_json(values.combine_chunks())
                arrays.append(_cast(values, field, piece))
            if done + len(table) > len(added):
                raise InputError(f"{piece.path} changed while it was being read.")
            yield pa.Table.from_arrays([*arrays, *added.slice(done, len(table)).columns], schema=schema)
            done += len(table)
    if done < len(added):
        raise InputError(f"{pieces[-1].path} changed while it was being read.")


class _InputTable:
    """All of a table's columns, with a row per candidate, in a layout that is the same for every batch."""

    def __init__(self, pieces: Sequence[Piece], config: Config, to_text: bool) -> None:
        self.files = list({piece.path: piece for piece in pieces}.values())  # One piece of each file.
        self._config, self._encoding, self._to_text = config, config.data.encoding, to_text
        self._parallel_lists: list[str] = []
        self._per_request = [piece for piece in self.files if self._flat(piece)[1] is not None]
        batches = (table for piece in self._per_request for table in reader.read(piece, None, self._encoding))
        if (first := next(batches, None)) is not None:
            self._parallel_lists = list(nested.parallel_lists(first, config.tasks, columns.needed(config)))

    def schema(self, piece: Piece) -> pa.Schema:
        as_json = self._as_json(piece)
        fields = self._flat(piece)[0].schema
        return pa.schema(
            pa.field(f.name, pa.string(), metadata=writer.JSON_TEXT)
            if f.name in as_json
            else f.with_nullable(True)
            for f in fields
        )

    def read(self, piece: Piece) -> Iterator[pa.Table]:
        first_row = piece.first_row
        for table in reader.read(piece, None, self._encoding, self._as_json(piece)):
            yield columns.flatten(table, self._config, piece.path, first_row, self._parallel_lists)[0]
            first_row += len(table)

    def metadata(self, fields: Iterable[pa.Field], names: list[str]) -> dict[bytes, bytes] | None:
        """The first file's, by which pandas restores its index and types, with the columns as renamed."""
        metadata = dict(reader.schema(self.files[0], self._encoding).metadata or {})
        if b"pandas" not in metadata or self._per_request:
            return None
        renamed = {field.name: name for field, name in zip(fields, names, strict=True) if field.name != name}
        described = json.loads(metadata[b"pandas"])
        for column in described["columns"]:
            if column["field_name"] in renamed:
                column["name"] = column["field_name"] = renamed[column["field_name"]]
        described["index_columns"] = [
            renamed.get(index, index) if isinstance(index, str) else index
            for index in described["index_columns"]
        ]
        return {b"pandas": json.dumps(described).encode()}

    def _flat(self, piece: Piece) -> tuple[pa.Table, np.ndarray | None]:
        empty = reader.schema(piece, self._encoding).empty_table()
        return columns.flatten(empty, self._config, piece.path, 0, self._parallel_lists)

    def _as_json(self, piece: Piece) -> set[str]:
        """The keys that a type would change. For text, those include objects: all would get the same keys."""
        if piece.format != "json":
            return set()
        stored = reader.schema(piece, self._encoding)
        needed = set(map(normalize, [*columns.needed(self._config), *self._parallel_lists]))
        needed -= {normalize(field.name) for field in stored if not pa.types.is_nested(field.type)}
        nests = {field.name for field in stored if self._to_text and pa.types.is_nested(field.type)}
        opened = {field.name for field in stored if names_in(field) & needed}
        return (reader.inexact_keys(piece, self._encoding) | nests) - opened


def _cast(values: pa.ChunkedArray, field: pa.Field, piece: Piece) -> pa.ChunkedArray:
    try:
        return values if values.type == field.type else values.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"{piece.path}: column {field.name!r} is {values.type} here and {field.type} in "
            f"another file, and cannot be converted without loss. {error}"
        ) from error


def _is_json(field: pa.Field) -> bool:
    return field.metadata == writer.JSON_TEXT


def _is_number(piece: Piece, key: Key, numbers: set[str]) -> bool:
    """Whether a column arrives as text and is to be written as numbers."""
    return piece.is_untyped and key[0] in numbers and not key[1]


def _keys(names: Iterable[str]) -> Iterator[Key]:
    seen: Counter[str] = Counter()
    for name in map(normalize, names):
        yield name, seen[name]
        seen[name] += 1


def _common_fields(schemas: list[tuple[Piece, pa.Schema]], numbers: set[str]) -> dict[Key, pa.Field]:
    """Every column of any file, under its first spelling, with a type that holds them all."""
    fields: dict[Key, pa.Field] = {}
    for piece, schema in schemas:
        for key, field in zip(_keys(schema.names), schema, strict=True):
            field = field.with_type(pa.float64()) if _is_number(piece, key, numbers) else field
            first = fields.get(key, field)
            if _is_json(field):
                fields[key] = field.with_name(first.name)
            else:
                fields[key] = first.with_type(_wider(first.type, field.type))
    return fields


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    if all(pa.types.is_integer(type) for type in (a, b)):
        return pa.uint64() if pa.uint64() in (a, b) else pa.int64()
    if all(pa.types.is_integer(type) or pa.types.is_floating(type) for type in (a, b)):
        return pa.float64()
    return pa.string()


def _rename_clashes(names: list[str], added: list[str]) -> list[str]:
    """The user's names, with a prefix on any that a new column needs."""
    needed, taken = set(map(normalize, added)), set(map(normalize, [*names, *added]))
    renamed = []
    for name in names:
        if normalize(name) in needed:
            new = name.strip()
            while normalize(new) in taken:
                new = f"input_{new}"
            taken.add(normalize(new))
            _logger.warning(f"The table's own column {name!r} is kept as {new!r}")
            name = new
        renamed.append(name)
    return renamed
