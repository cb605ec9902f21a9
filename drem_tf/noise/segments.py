"""Which values of the segment columns get a variance of their own, and so are named in the noise file."""

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.noise.sample import Sample, to_matrix

# Values of one column. Each adds two features and a parameter to every task's regression.
MAX_SEGMENTS = 12


def choose(candidates: Sample, config: Config) -> list[tuple[str, str]]:
    """The commonest values of each segment column, as (column, value).

    A value must come from `features.min_count` distinct users, or requests where no user is logged, so that
    one person's address or token is never named. Counts in the sample can only be too low, which is safe.
    """
    if not config.noise.segments or not len(candidates.sizes):
        return []
    least = config.features.min_count
    if config.data.user:
        sources, least = candidates.groups["user"].to_numpy(), max(least, 2)
    else:  # The groups of one request share its mean logits.
        sources = np.unique(to_matrix(candidates.groups["centre"]), axis=0, return_inverse=True)[1].ravel()
    segments = []
    for column in config.noise.segments:
        rows = pa.table(
            {"value": candidates.rows[f"segment:{column}"], "source": sources[candidates.group_ids]}
        )
        counts = rows.group_by("value").aggregate([("source", "count"), ("source", "count_distinct")])
        shared = counts.filter(counts["source_count_distinct"].to_numpy() >= least)
        common = shared.sort_by([("source_count", "descending"), ("value", "ascending")])[:MAX_SEGMENTS]
        segments += [(column, value) for value in common["value"].to_pylist()]
    return segments
