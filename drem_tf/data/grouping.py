"""Rows in any order become whole requests: first into shards that fit in memory, then sorted within each."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import MAX_ITEMS, Config
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.io import cells
from drem_tf.io.pieces import Piece

SHARD_ROWS = 450_000
_FEW_REQUESTS = 5  # Fewer may well each last as long as the whole table.


def shard_count(pieces: Iterable[Piece], config: Config) -> int:
    """How many shards the pieces' candidates need."""
    return shards_for(sum(piece.values(next(iter(config.tasks))) for piece in pieces))


def shards_for(rows: int) -> int:
    """How many shards so many candidates need."""
    return max(1, -(-rows // SHARD_ROWS))


def partition(table: pa.Table, config: Config, shards: int) -> Iterator[tuple[int, pa.Table]]:
    """The table's rows by shard. All rows of a request, from whatever table, go to the same one.

    Each shard is a range of keys, so that the grouped shards, end to end, are in one order however many.
    """
    if shards == 1:
        yield 0, table
        return
    keys = hash_text(cells.whole(table[config.data.request_id]))
    shard_of = ((keys >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)).astype(
        np.min_scalar_type(shards)
    )
    order = np.argsort(shard_of, kind="stable")
    counts = np.bincount(shard_of, minlength=shards)
    for shard, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
        # A slice of one sorted table would be pickled with the whole table's buffers.
        if len(rows):
            part = table.take(rows)
            if len(rows) > MAX_ITEMS:
                _refuse_runs(keys[rows], part, config)
            yield shard, part


def group(table: pa.Table, config: Config) -> Requests:
    """Whole requests, in an order that depends on their content alone, as does that of their rows."""
    table = table.combine_chunks()
    encoded = cells.whole(table[config.data.request_id]).dictionary_encode()
    codes = encoded.indices.to_numpy()
    sizes = np.bincount(codes, minlength=len(encoded.dictionary))
    if sizes.max(initial=0) > MAX_ITEMS:
        raise _too_long(encoded.dictionary[int(sizes.argmax())], int(sizes.max()), config)
    by_key = np.argsort(hash_text(encoded.dictionary))
    places = np.empty(len(sizes), np.uint64)
    places[by_key] = np.arange(len(sizes))
    # One sort of integers does nearly all the work: the request's place, then a hash of the predictions.
    content = np.zeros(len(table), np.uint64)
    for name in config.tasks:
        if table.schema.field(name).type == pa.float32():
            content *= np.uint64(0x100000001B3)
            content += np.nan_to_num(table[name].to_numpy(), nan=-1.0).view(np.uint32)
    keys = places[codes] << np.uint64(32) | mix(content, 0) >> np.uint64(32)
    order = _settle_ties(np.argsort(keys), keys, table)
    requests = Requests(table.take(order), np.concatenate([[0], np.cumsum(sizes[by_key])]), config)
    data = config.data
    if data.time:
        _refuse_mixed_units(requests.times(data.time), data.time)
    if data.user and data.user not in data.request_columns:
        _refuse_several_users(requests, data.user)
    elif data.time and not data.user and not data.split:
        _refuse_recurring_ids(requests, data.time)
    return requests


def recurring(times: np.ndarray, offsets: np.ndarray) -> int | None:
    """The longest-lasting request, if the rows' times show that the ids start again, and otherwise None.

    The rows of a real request may have times of their own. But where ids start again, most requests last for
    much of the table's whole period, and each of their times stamps a list of several rows.
    """
    if len(offsets) <= _FEW_REQUESTS:
        return None
    first, last = (extreme.reduceat(times, offsets[:-1]) for extreme in (np.fmin, np.fmax))
    lasting = last - first > (np.fmax.reduce(last) - np.fmin.reduce(first)) / 4
    if lasting.mean() <= 0.5:
        return None
    segment_ids = np.repeat(np.arange(len(first)), np.diff(offsets))
    ordered = times[np.lexsort((times, segment_ids))]
    stamps = 1 + np.count_nonzero((np.diff(ordered) != 0) | (np.diff(segment_ids) != 0))
    return int(np.nanargmax(last - first)) if 2 * stamps <= len(times) else None


def rechunk(chunks: Iterable[Requests]) -> Iterator[Requests]:
    """The same requests in chunks of about a shard's rows, cut in the same places however they came."""
    held: list[Requests] = []
    for requests in chunks:
        held.append(requests)
        while sum(part.table.num_rows for part in held) >= SHARD_ROWS:
            whole = joined(held)
            cut = int(np.searchsorted(whole.offsets, SHARD_ROWS))
            rows = whole.offsets[cut]
            yield Requests(whole.table[:rows], whole.offsets[: cut + 1], whole.config)
            held = [Requests(whole.table[rows:], whole.offsets[cut:] - rows, whole.config)]
    if sum(map(len, held)):
        yield joined(held)


def joined(parts: list[Requests]) -> Requests:
    """Chunks of requests, end to end, as one."""
    table = pa.concat_tables([part.table for part in parts]).combine_chunks()
    return Requests(table, np.cumsum(np.concatenate([[0], *(part.sizes for part in parts)])), parts[0].config)


def _settle_ties(order: np.ndarray, keys: np.ndarray, table: pa.Table) -> np.ndarray:
    """Rows with equal keys go in the order of their other columns."""
    same = np.diff(keys[order]) == 0
    if same.any():
        tied = np.append(same, False) | np.append(False, same)
        rows = order[tied]
        columns = [pa.array(keys[rows]), *table.take(rows).combine_chunks().columns]
        ties = pa.table(columns, names=[str(index) for index in range(len(columns))])
        by = [(name, "ascending") for name in ties.column_names]
        order[tied] = rows[pc.sort_indices(ties, sort_keys=by).to_numpy()]
    return order


def _refuse_several_users(requests: Requests, column: str) -> None:
    """Ids that start again, each day or on each server, would merge different people's requests."""
    users = requests.text(column)
    given = pc.binary_length(users).to_numpy() > 0
    rows = np.flatnonzero(given)
    users = users if given.all() else users.take(rows)
    changes = rows[1 + np.flatnonzero(pc.not_equal(users[1:], users[:-1]).to_numpy(zero_copy_only=False))]
    segment_ids = np.searchsorted(requests.offsets, changes, "right") - 1
    earlier = rows[np.searchsorted(rows, changes) - 1]
    for row in changes[earlier >= requests.offsets[segment_ids]][:1]:
        raise _merged(requests, int(row), "has several users", column)


def _refuse_mixed_units(times: np.ndarray, column: str) -> None:
    """Times since 1970 in a finer unit would all sort after those in a coarser one, such as seconds."""
    if not np.fmax.reduce(times, initial=0) > 250 * np.fmin.reduce(times[times >= 1e9], initial=np.inf):
        return
    thousands, rest = np.divmod(np.log10(times[times >= 1e9]), 3)
    if (rest < np.log10(4)).all():  # In its own unit, each lies between the years 2001 and 2096.
        coarse, fine = (times[times >= 1e9][at] for at in (thousands.argmin(), thousands.argmax()))
        raise InputError(
            f"The times in column {column!r} are in several units, such as {coarse:.0f} and {fine:.0f} since "
            "1970, so they cannot be put in order. Give them one unit. Dates and timestamps count as seconds."
        )


def _refuse_recurring_ids(requests: Requests, column: str) -> None:
    """With no user to show it, merged requests would also lose the split by time."""
    if (found := recurring(requests.times(column), requests.offsets)) is not None:
        error = _merged(requests, int(requests.offsets[found]), "has lists at distant times", column)
        raise InputError(f"{error} If most requests really last that long, remove data.time.")


def _merged(requests: Requests, row: int, sign: str, column: str) -> InputError:
    data = requests.config.data
    example = json.dumps([column, *data.request_columns], ensure_ascii=False)
    return InputError(
        f"Request {requests.text(data.request_id)[row].as_py()!r} in column {data.request_id!r} {sign} in "
        f"column {column!r}, so its id stands for more than one request. Set data.request to the columns "
        f"that identify one together, such as {example} or a day and the id."
    )


def _refuse_runs(keys: np.ndarray, table: pa.Table, config: Config) -> None:
    """Stops at a huge request before the rest of it is read into one shard."""
    ordered = np.sort(keys)
    for key in ordered[MAX_ITEMS:][ordered[MAX_ITEMS:] == ordered[:-MAX_ITEMS]][:1]:
        rows = np.flatnonzero(keys == key)
        raise _too_long(table[config.data.request_id][int(rows[0])], len(rows), config)


def _too_long(request: pa.Scalar, rows: int, config: Config) -> InputError:
    return InputError(
        f"Request {request.as_py()!r} in column {config.data.request_id!r} has at least {rows:,} rows, and "
        f"the limit is {MAX_ITEMS:,}. Check that data.request names the column that identifies one list."
    )
