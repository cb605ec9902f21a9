"""A small multi-task network that stands in for the upstream model, whose predictions KuaiRand lacks."""

import logging

import keras
import numpy as np
import pyarrow as pa
from scipy import special

from drem_tf.data.hashing import mix, uniform
from drem_tf.io import cells

_CATEGORIES = ("video_id", "tab", "tag", "user_active_degree")
_EPOCHS, _BATCH = 4, 512

_logger = logging.getLogger(__name__)


def predict(rows: pa.Table, labels: list[str], seed: int) -> np.ndarray:
    """[M, K] probabilities of `labels`.

    Each half of the users is scored by a network trained on the other half's first week. So no prediction
    has seen its own user's feedback from these weeks, or anyone's from the test week.
    """
    keras.utils.set_random_seed(seed)
    categories, numbers = _categories(rows), _numbers(rows)
    feedback = np.stack([rows[name].to_numpy() for name in labels], axis=1).astype(np.float32)
    first_half = uniform(mix(mix(rows["user_id"].to_numpy().astype(np.uint64), 0), seed)) < 0.5
    predictions = np.empty_like(feedback)
    for scored in first_half, ~first_half:
        train = ~scored & (rows["week"].to_numpy() == 1)
        _logger.info(f"Training an upstream model on {train.sum():,} rows")
        rates = (feedback[train].sum(axis=0) + 1) / (train.sum() + 2)
        network = _network(categories.max() + 1, numbers.shape[1], rates)
        network.compile(keras.optimizers.Adam(0.003), keras.losses.BinaryCrossentropy(from_logits=True))
        network.fit([categories[train], numbers[train]], feedback[train], _BATCH, _EPOCHS, verbose=0)
        logits = network.predict([categories[scored], numbers[scored]], 16_384, verbose=0)
        predictions[scored] = special.expit(logits)
    return predictions


def _network(values: int, numbers: int, rates: np.ndarray) -> keras.Model:
    inputs = [keras.Input((len(_CATEGORIES),), dtype="int32"), keras.Input((numbers,))]
    embedded = keras.layers.Flatten()(keras.layers.Embedding(int(values), 8)(inputs[0]))
    hidden = keras.layers.Concatenate()([keras.layers.Dropout(0.5)(embedded), inputs[1]])
    for units in 64, 32:
        hidden = keras.layers.Dense(units, "relu")(hidden)
    logits = keras.layers.Dense(len(rates), kernel_initializer="zeros")(hidden)
    return keras.Model(inputs, logits + special.logit(rates).astype(np.float32))


def _categories(rows: pa.Table) -> np.ndarray:
    """[M, C] rows of one embedding table."""
    codes = [cells.to_text(rows[name].combine_chunks()).dictionary_encode() for name in _CATEGORIES]
    starts = np.cumsum([0, *(len(encoded.dictionary) for encoded in codes[:-1])])
    return np.stack([encoded.indices.to_numpy() for encoded in codes], axis=1) + starts


def _numbers(rows: pa.Table) -> np.ndarray:
    """[M, F] the duration, and the user's and the video's earlier rates, all roughly centred.

    A rate is shrunk to a typical one, as if five more videos had been seen at that rate.
    """
    columns = [np.log1p(rows["duration_ms"].to_numpy() / 1000) - 4]
    for entity in "user", "video":
        seen = rows[f"{entity}_seen"].fill_null(0).to_numpy()
        columns.append(np.log1p(seen) / 2 - 2)
        for action, typical in ("likes", 0.02), ("long_views", 0.3):
            rate = (rows[f"{entity}_{action}"].fill_null(0).to_numpy() + 5 * typical) / (seen + 5)
            columns.append(special.logit(rate) - special.logit(typical))
    return np.stack(columns, axis=1).astype(np.float32)
