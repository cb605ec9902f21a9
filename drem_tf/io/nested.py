"""A table with a row per request, or with structs, as one with a row per candidate and plain columns."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.io.cells import BadCell, to_array
from drem_tf.io.pieces import is_list, names_in, normalize

# A column, with the names that lead to it from the table's top.
_Leaf = tuple[tuple[str, ...], pa.Array]


def flatten(
    table: pa.Table, tasks: Collection[str], needed: Collection[str], also_open: Collection[str] = ()
) -> tuple[pa.Table, np.ndarray | None]:
    """Opens the lists and structs that hold needed columns.

    Lists are opened only if a task is in one. Each of a row's lists then has an element for each candidate,
    or is null, and the row's other values are repeated.

    Args:
        table: A batch as it is stored.
        tasks: The names of the predictions.
        needed: All of the names that will be looked up, those of the predictions among them.
        also_open: Further lists to open, which `parallel_lists` finds.

    Returns:
        The flat table and, if lists were opened, the stored row that each of its rows came from.

    Raises:
        BadCell: The lists of one row differ in length.

    Example:
        >>> stored = pa.table({"id": ["a"], "items": [[{"pctr": 0.5}, {"pctr": 0.25}]]})
        >>> flatten(stored, ["pctr"], ["id", "pctr"])[0].to_pydict()
        {'id': ['a', 'a'], 'pctr': [0.5, 0.25]}
    """
    if not any(pa.types.is_nested(type) for type in table.schema.types):
        return table, None
    flat = {normalize(field.name) for field in table.schema if not pa.types.is_nested(field.type)}
    tasks, needed = ({normalize(name) for name in names} - flat for names in (tasks, needed))
    columns = _open_structs(table, needed)
    parents = None
    if (sizes := _list_sizes(columns, tasks)) is not None:
        parents = np.repeat(np.arange(len(table)), sizes)
        stored, columns = columns, []
        for path, values in stored:
            if is_list(values.type) and (_holds(path, values, needed) or ".".join(path) in also_open):
                columns += _fields(path, _elements(path, values, sizes, parents))
            else:
                columns.append((path, values.take(parents)))
    return pa.table([values for _, values in columns], _names([path for path, _ in columns], needed)), parents


def parallel_lists(table: pa.Table, tasks: Collection[str], needed: Collection[str]) -> set[str]:
    """The lists that have an element for each candidate, unlike a user's history or an embedding."""
    columns = _open_structs(table, set(map(normalize, needed)))
    sizes = _list_sizes(columns, set(map(normalize, tasks)))
    lists = [(path, values) for path, values in columns if sizes is not None and is_list(values.type)]
    return {".".join(path) for path, values in lists if not _has_other_length(values, sizes).any()}


def _open_structs(table: pa.Table, needed: Collection[str]) -> list[_Leaf]:
    """The table's columns, with the fields in place of each struct that holds a needed one."""
    columns: list[_Leaf] = []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        values = to_array(chunks)
        columns += _fields((name,), values) if _holds((name,), values, needed) else [((name,), values)]
    return columns


def _fields(path: tuple[str, ...], values: pa.Array) -> Iterator[_Leaf]:
    if not pa.types.is_struct(values.type):
        yield path, values
        return
    for field, child in zip(values.type, values.flatten(), strict=True):
        yield from _fields((*path, field.name), child)


def _holds(path: tuple[str, ...], values: pa.Array, names: Collection[str]) -> bool:
    """Whether a column, or a field in it, goes by one of the names."""
    return any(not names_in(pa.field(ending, values.type)).isdisjoint(names) for ending in _endings(path))


def _endings(path: tuple[str, ...]) -> list[str]:
    """The names that a nested column may go by, from the shortest."""
    return [".".join(path[start:]) for start in reversed(range(len(path)))]


def _names(paths: list[tuple[str, ...]], needed: Collection[str]) -> list[str]:
    """For each column the name by which it is needed, or else the shortest that no other goes by."""
    uses = Counter(normalize(name) for path in paths for name in _endings(path))
    choices = [
        [n for n in _endings(path)[:-1] if uses[normalize(n)] == 1] + [".".join(path)] for path in paths
    ]
    return [next((name for name in own if normalize(name) in needed), own[0]) for own in choices]


def _list_sizes(columns: list[_Leaf], tasks: Collection[str]) -> np.ndarray | None:
    """How many candidates each row has, or None if no task is in a list."""
    lists = [values for path, values in columns if is_list(values.type) and _holds(path, values, tasks)]
    return np.max([_lengths(values) for values in lists], axis=0).clip(0) if lists else None


def _lengths(values: pa.Array) -> np.ndarray:
    """The length of each list, and -1 for a null."""
    return pc.list_value_length(values).fill_null(-1).to_numpy()


def _has_other_length(values: pa.Array, sizes: np.ndarray | None) -> np.ndarray:
    lengths = _lengths(values)
    return (lengths != sizes) & (lengths >= 0)


def _elements(path: tuple[str, ...], values: pa.Array, sizes: np.ndarray, parents: np.ndarray) -> pa.Array:
    """The lists' elements end to end, with a null for each candidate of a null list."""
    lengths = _lengths(values)
    for row in np.flatnonzero(_has_other_length(values, sizes))[:1]:
        raise BadCell(
            int(row),
            f"the list {'.'.join(path)!r} has {lengths[row]} elements, and the request has {sizes[row]} "
            "candidates. Give it an element for each, with null where there is no value.",
        )
    given = (lengths >= 0)[parents]
    elements = values.flatten()
    return elements if given.all() else elements.take(pa.array(np.cumsum(given) - 1, mask=~given))
