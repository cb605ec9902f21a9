"""`drem data kuairand`: the public KuaiRand-Pure logs as a scored table, with its config.

KuaiRand is by Gao et al. (CIKM 2022; Zenodo record 10439422), under CC BY-SA 4.0, and so is the table made
from it. The feedback is the app's users' own; the predictions are made here.
"""

import logging
import os

import numpy as np
import pyarrow as pa

from drem_tf.data.hashing import mix, uniform
from drem_tf.data.kuairand.interactions import interactions
from drem_tf.data.splits import SPLITS
from drem_tf.errors import InputError
from drem_tf.io import files, writer

TASKS = {
    "pctr": "is_click",
    "pvtr": "is_finish",
    "plvtr": "long_view",
    "pltr": "is_like",
    "pwtr": "is_follow",
    "pcmtr": "is_comment",
    "pftr": "is_forward",
}
CREDIT = "Made from KuaiRand-Pure (Gao et al., CIKM 2022; Zenodo record 10439422), under CC BY-SA 4.0."

_VALIDATION_USERS = 0.2
_CONTEXT = "request_id user_id video_id week time_ms user_active_degree tab tag duration_ms"
_TASK_LINES = "\n".join(f'{name} = {{ label = "{label}" }}' for name, label in TASKS.items())
_CONFIG = f"""\
# {CREDIT}
[data]
request = "request_id"
user = "user_id"
item = "video_id"
split = "split"

[tasks]
{_TASK_LINES}

[features]
categorical = ["video_id", "tab", "tag", "user_active_degree"]
numeric = ["duration_ms"]

[evaluation]
slices = ["user_active_degree"]
"""

_logger = logging.getLogger(__name__)


def prepare(folder: str | os.PathLike[str], out: str | os.PathLike[str], seed: int = 0) -> tuple[str, str]:
    """Writes kuairand_scored.parquet and kuairand.toml. A config that is already there is kept.

    Args:
        folder: The unpacked download of KuaiRand-Pure.
        out: The folder to write to.
        seed: The seed of the upstream model that makes the predictions.

    Returns:
        The paths of the table and of its config.
    """
    data, config = (os.path.join(out, name) for name in ("kuairand_scored.parquet", "kuairand.toml"))
    table = scored_table(folder, seed)
    with files.replacing(data) as file:
        writer.write([table], file, data)
    if files.exists(config):
        _logger.info(f"Keeping the config that is already at {config}")
    else:
        files.write(config, _CONFIG)
    return data, config


def scored_table(folder: str | os.PathLike[str], seed: int = 0) -> pa.Table:
    """A row per interaction. A request is one user's week, and the seed changes only the predictions."""
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}, not {seed}.")
    rows = interactions(folder)
    from drem_tf.data.kuairand.predictor import predict  # TensorFlow takes seconds to import.

    predictions = predict(rows, list(TASKS.values()), seed)
    held_out = uniform(mix(rows["user_id"].to_numpy().astype(np.uint64), 0x5B117)) < _VALIDATION_USERS
    split = np.where(rows["week"].to_numpy() == 2, 2, held_out)
    columns = {
        **{name: rows[name] for name in _CONTEXT.split()},
        **dict(zip(TASKS, predictions.T, strict=True)),
        **{label: rows[label].cast(pa.int8()) for label in TASKS.values()},
        "play_time_ms": rows["play_time_ms"],
        "split": pa.array(SPLITS).take(split),
    }
    return pa.table(columns, metadata={"credit": CREDIT})
