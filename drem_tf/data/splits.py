"""Train, validation and test, always by whole request.

Requests marked in the `split` column go where it says. Whichever of validation and test it does not supply
is cut from the end of the training requests, which are put in order of time and then of a hash of their id.
"""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import Config
from drem_tf.data.hashing import mix, uniform
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.io import cells

SPLITS = ("train", "validation", "test")
HELD_OUT = 0.1

_SPELLINGS = {"train": 0, "training": 0, "test": 2, "testing": 2} | dict.fromkeys(
    ["validation", "valid", "val", "eval", "dev"], 1
)
_SAMPLE = 50_000  # Requests from which the cut-offs are taken. A share then errs by about 0.002.
_NEVER = (float("inf"), 0.0)


class Cutoffs(NamedTuple):
    """The (time, draw) from which training requests go to each held-out split instead.

    A request's draw is a uniform number made from the hash of its id.
    """

    validation: tuple[float, float]
    test: tuple[float, float]


@dataclass(frozen=True)
class SplitSummary:
    """What the cut-offs depend on. Its size is bounded, and the order of merging does not matter.

    It counts only requests of two items or more, so that every split has something to rank.
    """

    marked: np.ndarray  # [3] requests by their mark; all are "train" when there is no split column.
    sample: np.ndarray  # [S, 3] time, draw and priority of the training requests of lowest priority.

    @classmethod
    def of(cls, requests: Requests) -> "SplitSummary":
        several = requests.sizes > 1
        marked = _marked_splits(requests)[several]
        # The cut-offs are quantiles of the draw too, so the draw must not choose the sample.
        priorities = uniform(mix(requests.keys, 0x71C4E7))
        rows = np.stack([*_sort_keys(requests), priorities], axis=1)[several]
        return cls(np.bincount(marked, minlength=3), _lowest(rows[marked == 0]))

    def merge(self, other: "SplitSummary") -> "SplitSummary":
        return SplitSummary(self.marked + other.marked, _lowest(np.concatenate([self.sample, other.sample])))

    def cutoffs(self, config: Config) -> Cutoffs:
        """Where to cut each held-out split that no request is marked for. Too few requests are refused."""
        lacking = [name for name, count in zip(SPLITS[1:], self.marked[1:], strict=True) if not count]
        count = len(self.sample)
        if count <= len(lacking):
            marked = f" marked as train in column {config.data.split!r}" if config.data.split else ""
            raise InputError(
                f"The table is too small to split into train, validation and test: it has {count} "
                f"request(s) of two items or more{marked}, and needs at least {len(lacking) + 1}. "
                f"Rows with the same {config.data.request_id!r} form a request."
            )
        ordered = self.sample[np.lexsort(self.sample.T[1::-1]), :2]
        steps = np.arange(len(lacking), 0, -1)
        # Fixed shares of the hash keep a request in its split as the table grows.
        cuts = [(0.0, 1 - HELD_OUT * float(step)) for step in steps]
        starts = np.searchsorted(ordered[:, 1], [draw for _, draw in cuts])
        if config.data.time or not np.diff([0, *starts, count]).all():
            starts = count - steps * max(1, round(HELD_OUT * count))
            cuts = [(float(time), float(draw)) for time, draw in ordered[starts]]
        found = dict(zip(lacking, cuts, strict=True))
        return Cutoffs(found.get("validation", _NEVER), found.get("test", _NEVER))


def split(requests: Requests, cutoffs: Cutoffs) -> dict[str, Requests]:
    """The requests under each name in `SPLITS`. In one chunk of a table, some may be empty."""
    marked = _marked_splits(requests)
    times, draws = _sort_keys(requests)
    chosen = marked
    for index, (time, draw) in enumerate(cutoffs, start=1):
        chosen = np.where((marked == 0) & ((times > time) | (times == time) & (draws >= draw)), index, chosen)
    return {name: requests.take(np.flatnonzero(chosen == index)) for index, name in enumerate(SPLITS)}


def indices(values: pa.Array) -> np.ndarray:
    """The index in `SPLITS` of each value of a split column."""
    encoded = values.dictionary_encode()
    words = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary)).to_pylist()
    found = np.array([_SPELLINGS.get(word, -1) for word in words], int)[encoded.indices.to_numpy()]
    cells.refuse(found < 0, f"not one of {', '.join(SPLITS)}.")
    return found


def _marked_splits(requests: Requests) -> np.ndarray:
    """[R] the index in `SPLITS` that the split column gives each request, or 0 if there is no such column."""
    data = requests.config.data
    if not data.split:
        return np.zeros(len(requests), int)
    rows = indices(requests.text(data.split))
    first = rows[requests.offsets[:-1]]
    for row in np.flatnonzero(rows != first[requests.segment_ids])[:1]:
        raise InputError(
            f"Request {requests.text(data.request_id)[int(row)].as_py()!r} has rows in more than one split "
            f"in column {data.split!r}. Give all rows of a request the same value."
        )
    return first


def _sort_keys(requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """Each request's first time, and a draw from its id. A request with no time comes first."""
    data = requests.config.data
    times = np.zeros(len(requests))
    if data.time and len(requests):
        rows = requests.times(data.time)
        times = np.nan_to_num(np.fmin.reduceat(rows, requests.offsets[:-1]), nan=-sys.float_info.max)
    return times, uniform(mix(requests.keys, 0x5B117))


def _lowest(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(rows[:, 2])[:_SAMPLE]]
