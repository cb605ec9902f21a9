"""Rows in any order become whole requests: first into shards that fit in memory, then sorted within each."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import MAX_ITEMS, Config
from drem_tf.data import columns, request_ids
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.io import cells, times
from drem_tf.io.pieces import Piece

SHARD_ROWS = 450_000
_FNV_PRIME = np.uint64(0x100000001B3)


def shard_count(pieces: Iterable[Piece], config: Config) -> int:
    """How many shards the pieces' candidates need."""
    return shards_for(sum(piece.num_values(next(iter(config.tasks))) for piece in pieces))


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
    keys = hash_text(cells.to_array(table[config.data.request_id]))
    _refuse_long_requests(keys, table, config)
    # floor(shards * key / 2**64), from the key's upper half. NumPy sorts the smallest integers fastest.
    shard_of = (keys >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)
    shard_of = shard_of.astype(np.min_scalar_type(shards))
    order = np.argsort(shard_of, kind="stable")
    counts = np.bincount(shard_of, minlength=shards)
    for shard, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
        # A slice of one sorted table would be pickled with the whole table's buffers.
        if len(rows):
            yield shard, table.take(rows)


def group(table: pa.Table, config: Config) -> Requests:
    """Whole requests, in an order that depends on their content alone, as does that of their rows."""
    table = table.combine_chunks()
    encoded = cells.to_array(table[config.data.request_id]).dictionary_encode()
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
            content *= _FNV_PRIME
            content += np.nan_to_num(table[name].to_numpy(), nan=-1.0).view(np.uint32)
    keys = places[codes] << np.uint64(32) | mix(content, 0) >> np.uint64(32)
    order = _break_ties(np.argsort(keys), keys, table)
    requests = Requests(table.take(order), np.concatenate([[0], np.cumsum(sizes[by_key])]), config)
    if (time := config.data.time) and not columns.has_optional_time(config):
        times.refuse_unsortable(requests.times(time), time, config.data.time_format)
    request_ids.refuse_reused(requests)
    return requests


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


def _break_ties(order: np.ndarray, keys: np.ndarray, table: pa.Table) -> np.ndarray:
    """Rows with equal keys go in the order of their other columns."""
    same = np.diff(keys[order]) == 0
    if same.any():
        tied = np.append(same, False) | np.append(False, same)
        rows = order[tied]
        arrays = [pa.array(keys[rows]), *table.take(rows).combine_chunks().columns]
        ties = pa.table(arrays, names=[str(index) for index in range(len(arrays))])
        by = [(name, "ascending") for name in ties.column_names]
        order[tied] = rows[pc.sort_indices(ties, sort_keys=by).to_numpy()]
    return order


def _refuse_long_requests(keys: np.ndarray, table: pa.Table, config: Config) -> None:
    """Stops at a huge request before the rest of it is read into one shard."""
    # Counting by the keys' last bits is far quicker than sorting, and nearly always leaves nothing to sort.
    buckets = keys.astype(np.uint16)
    suspects, counts = np.unique(keys[(np.bincount(buckets) > MAX_ITEMS)[buckets]], return_counts=True)
    if counts.max(initial=0) > MAX_ITEMS:
        row = int(np.argmax(keys == suspects[counts.argmax()]))
        raise _too_long(table[config.data.request_id][row], int(counts.max()), config)


def _too_long(request: pa.Scalar, rows: int, config: Config) -> InputError:
    return InputError(
        f"Request {request.as_py()!r} in column {config.data.request_id!r} has at least {rows:,} rows, and "
        f"the limit is {MAX_ITEMS:,}. Check that data.request names the column that identifies one list."
    )
