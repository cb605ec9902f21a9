"""Big simulated tables for the benchmarks of files."""

import numpy as np
import pyarrow as pa

from drem_tf.data.simulator import simulate
from drem_tf.io import files, writer

_BLOCK_ROWS = 500_000


def write_logs(path: str, rows: int, items: int = 20) -> None:
    """About `rows` rows, shuffled in blocks, with predictions rounded to three digits so that some tie."""
    config = simulate(10).config
    requests = min(rows, _BLOCK_ROWS) // items

    def block(index: int) -> pa.Table:
        table = simulate(requests, (items // 2, items * 3 // 2), first_request=index * requests).table
        for name in config.tasks:
            rounded = pa.array(table[name].to_numpy().round(3))
            table = table.set_column(table.column_names.index(name), name, rounded)
        return table.take(np.random.default_rng(index).permutation(len(table)))

    with files.replacing(path) as file:
        writer.write(map(block, range(max(1, round(rows / _BLOCK_ROWS)))), file, path)
