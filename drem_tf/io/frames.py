"""A pandas DataFrame as an Arrow table."""

import uuid
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from drem_tf.errors import InputError
from drem_tf.io.pieces import normalize


def to_arrow(source: Any, needed: Collection[str]) -> pa.Table:
    """An Arrow table as it is, or a DataFrame's columns and the named levels of its index.

    Columns may hold any Python object, so those that cannot hold one of the `needed` names become nulls.
    """
    if isinstance(source, pa.Table):
        return source
    if not hasattr(source, "iloc") or source.ndim != 2:
        raise InputError(
            f"Expected a path, a pandas DataFrame or an Arrow table, not {type(source).__name__}."
        )
    columns = [(str(name), source.iloc[:, at]) for at, name in enumerate(source.columns)]
    own = {normalize(name) for name, _ in columns}
    for at, name in enumerate(source.index.names):
        if name is not None and normalize(str(name)) not in own:
            columns.append((str(name), source.index.get_level_values(at).to_series()))
    wanted = set(map(normalize, needed))
    lacking = wanted - {normalize(name) for name, _ in columns}
    arrays = []
    for name, values in columns:
        if normalize(name) in wanted or (lacking and _has_fields(_first(values))):
            arrays.append(_array(name, values))
        else:
            arrays.append(pa.nulls(len(source)))
    return pa.table(arrays, [name for name, _ in columns])


def _array(name: str, values: Any) -> pa.Array:
    if isinstance(_first(values), uuid.UUID):
        values = values.map(str, na_action="ignore")
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        if isinstance(_first(values), int) and all(isinstance(value, int) for value in values.dropna()):
            return pa.array(values.map(str, na_action="ignore"))  # Ids past 63 bits.
        raise InputError(f"The table's column {name!r} mixes types: {error}") from error


def _first(values: Any) -> object:
    return next(iter(values.dropna()), None) if values.dtype == object else None


def _has_fields(value: Any) -> bool:
    """Whether it is a struct, or may be a list of them."""
    is_list = isinstance(value, list) or getattr(value, "dtype", None) == "O"
    return isinstance(value, dict) or (is_list and all(isinstance(each, dict) for each in value[:1]))
