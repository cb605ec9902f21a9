"""Small logs, laid out as users have them: shuffled over several files."""

import numpy as np
import pyarrow.parquet as pq

from drem_tf.data.simulator import simulate

# With this for `grouping.SHARD_ROWS`, the logs below make several shards.
SHARD_ROWS = 2500


def small_logs(requests=1200, **options):
    """A table and its config. Lists of like length and few vocabularies keep a pipeline's fixed cost low."""
    simulation = simulate(requests, (5, 8), **{"tasks": 2, "shown": 4, **options})
    return simulation.table, simulation.config.replace(
        training={"epochs": 4}, features={"categorical": ["item_id"]}
    )


def write(table, folder, files=3):
    folder.mkdir(parents=True, exist_ok=True)
    order = np.random.default_rng(0).permutation(len(table))
    for number, rows in enumerate(np.array_split(order, files)):
        pq.write_table(table.take(rows), folder / f"part-{number}.parquet")
    return folder


def replaced(table, column, values):
    return table.set_column(table.schema.get_field_index(column), column, [values])


def assert_same_json(ours, theirs, tolerance=1e-6):
    """Equal, but for the rounding of sums."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), [theirs[key] for key in ours]
    if isinstance(ours, list):
        for a, b in zip(ours, theirs, strict=True):
            assert_same_json(a, b, tolerance)
    elif isinstance(ours, float):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    else:
        assert ours == theirs
