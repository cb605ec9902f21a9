"""A table as a batched tf.data.Dataset, for training a Keras model of one's own."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from drem_tf._arguments.kinds import TaskKinds
from drem_tf.config import Config, ConfigLike
from drem_tf.data import logs
from drem_tf.data.requests import Requests, pad
from drem_tf.errors import InputError
from drem_tf.feedback import design
from drem_tf.noise import NoiseModel
from drem_tf.options import check_count


def make_dataset(
    data: Any,
    config: ConfigLike,
    noise: NoiseModel | None = None,
    *,
    target: Literal["pxtrs", "labels", "both"] = "pxtrs",
    batch_size: int = 128,
    shuffle: bool = True,
    seed: int = 0,
) -> tf.data.Dataset:
    """Groups a table into batches of whole requests of like length, padded to a power of two.

    Args:
        data: A DataFrame, an Arrow table, a path or `Requests`. It must fit in memory.
        config: A `Config`, a dict of settings or the path of a config file, which names the columns.
        noise: A `NoiseModel`, which gives each item its variance by bucket, segment and variance column.
        target: Whether `y` holds the "pxtrs", or the feedback "labels" with NaN where there is none. "both"
            stacks the labels, the pxtrs and any variances on a last axis, for `losses.FeedbackLoss`. Labels
            that are not from 0 to 1, such as watch time, then become their ranks from 0 to 1.
        batch_size: The most requests in a batch.
        shuffle: Whether each epoch has a new order.
        seed: The seed of that order.

    Returns:
        A dataset of `(x, y)`, in which `y` is [B, N, K]. `x` is a dict of "pxtrs" [B, N, K] (padded with -1,
        or NaN for tasks of kind "logit"), "mask" [B, N], each of the config's features [B, N] under its name
        and, given `noise`, "variance" [B, N, K]. A missing number is NaN.

    >>> frame = pd.DataFrame({"request": [7, 7, 7], "pctr": [0.5, 0.25, 0.125]})
    >>> config = {"data": {"request": "request"}, "tasks": {"pctr": {}}}
    >>> x, y = next(iter(drem_tf.make_dataset(frame, config)))
    >>> tuple(x["pxtrs"].shape), x["mask"].numpy().tolist()
    ((1, 4, 1), [[True, True, True, False]])
    """
    config = Config.of(config)
    check_count("batch_size", batch_size)
    if target not in ("pxtrs", "labels", "both"):
        raise InputError(f"`target` must be 'pxtrs', 'labels' or 'both'. Received: target={target!r}")
    requests = data if isinstance(data, Requests) else logs.load(data, config)
    if not (requests.sizes > 1).any():
        raise InputError(
            f"No pairs exist, as each value of {config.data.request_id!r} is on one row. "
            "Is it the request's id?"
        )
    columns = _columns(requests, config, noise)
    y = columns["pxtrs"] if target == "pxtrs" else (requests.labels, np.nan)
    if target == "both":
        parts = [columns[name][0] for name in ("pxtrs", "variance") if name in columns]
        y = np.stack([_from_0_to_1(requests.labels), *parts], -1), np.nan
    groups = [rows for _, rows in requests.by_length()]
    random = np.random.default_rng(seed)

    def batches() -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
        lists = [random.permutation(rows) if shuffle else rows for rows in groups]
        parts = [rows[at : at + batch_size] for rows in lists for at in range(0, len(rows), batch_size)]
        for index in random.permutation(len(parts)) if shuffle else range(len(parts)):
            rows = parts[index]
            yield (
                {name: pad(values, rows, fill) for name, (values, fill) in columns.items()},
                pad(y[0], rows, y[1]),
            )

    def spec(values: np.ndarray) -> tf.TensorSpec:
        return tf.TensorSpec([None, None, *values.shape[1:]], tf.as_dtype(values.dtype))

    signature = {name: spec(values) for name, (values, _) in columns.items()}, spec(y[0])
    count = sum(-(-len(rows) // batch_size) for rows in groups)
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _from_0_to_1(labels: np.ndarray) -> np.ndarray:
    """[M, K] `labels`, with each task that has any outside [0, 1] replaced by its ranks."""
    labels = labels.copy()
    for column in labels.T:
        if ((column < 0) | (column > 1)).any():
            known = ~np.isnan(column)
            column[known] = np.interp(column[known], *design.ranks(column[known]))
    return labels


def _columns(
    requests: Requests, config: Config, noise: NoiseModel | None
) -> dict[str, tuple[np.ndarray, Any]]:
    """Each input's values per row, and what pads it."""
    features = config.features
    for name in {"pxtrs", "mask", "variance"}.intersection([*features.categorical, *features.numeric]):
        raise InputError(f"{name!r} is a key of every batch, so it cannot be a feature. Rename that column.")
    pxtrs = np.stack([requests.numbers(name) for name in config.tasks], -1)
    columns: dict[str, tuple[np.ndarray, Any]] = {
        "pxtrs": (pxtrs, TaskKinds([task.kind for task in config.tasks.values()]).padding),
        "mask": (np.ones(len(pxtrs), bool), False),
    }
    columns |= {
        name: (requests.text(name).to_numpy(zero_copy_only=False), "") for name in features.categorical
    }
    columns |= {name: (requests.numbers(name), 0) for name in features.numeric}
    return columns | ({"variance": (noise.item_variances(requests), 0)} if noise else {})
