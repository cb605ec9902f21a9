"""Requests as ready batches: encoded, padded and prepared once, then kept on disk between epochs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import Requests, pad
from drem_tf.io.spill import Spill
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.training.objective import Objective, TrainingBatch


class Batcher:
    """Makes stacks: batches of one shape, as a TrainingBatch whose tensors have one more axis in front.

    A batch holds `batch_items` slots, in requests of like length. Of each batch, a process encodes and keeps
    only the part that its own replicas train on.
    """

    def __init__(
        self, ranker: Ranker, noise: NoiseModel, objective: Objective, replicas: int, local: Sequence[int]
    ) -> None:
        self._ranker, self._noise, self._replicas, self._local = ranker, noise, replicas, list(local)
        self._prepare = tf.function(
            objective.prepare, jit_compile=True, autograph=False, reduce_retracing=True
        )

    def stacks(self, requests: Requests) -> Iterator[TrainingBatch]:
        """A stack for each length of list. Requests of one item have no pairs, and are left out."""
        config = self._ranker.config
        columns = raw_columns(requests, config)
        variance = self._noise.item_variances(requests)
        asked = config.data.questionnaire
        answers = requests.numbers(asked) if asked else np.full(len(variance), np.nan, np.float32)
        for indices, rows in requests.by_length():
            rows = self._own_batches(rows[requests.sizes[indices] > 1])
            if not rows.size:
                continue
            inputs = {name: values[rows] for name, values in columns.items()}
            items = self._ranker.encoder(inputs, tf.constant(rows >= 0))
            items = items._replace(logits=tf.where(items.mask[..., None], items.logits, np.nan))
            padded = pad(variance, rows, 0.0), pad(requests.labels, rows, np.nan), pad(answers, rows, np.nan)
            stack = TrainingBatch(tf.nest.map_structure(np.asarray, items), *padded, prepared={})
            prepared = [self._prepare(batch_at(stack, index)) for index in range(len(rows))]
            yield stack._replace(prepared=tf.nest.map_structure(lambda *parts: np.stack(parts), *prepared))

    def _own_batches(self, rows: np.ndarray) -> np.ndarray:
        """[batches, B, N] from [requests, N]. Empty requests fill the last batch, to keep the shape."""
        width = rows.shape[1]
        share = max(1, self._ranker.config.training.batch_items // (width * self._replicas))
        rows = np.pad(rows, [(0, -len(rows) % (share * self._replicas)), (0, 0)], constant_values=-1)
        own = rows.reshape(-1, self._replicas, share, width)[:, self._local]
        return own.reshape(-1, len(self._local) * share, width)


class Batches:
    """The batches of one split. One chunk's worth is in memory at a time."""

    def __init__(self, chunks: Iterable[Requests], batcher: Batcher) -> None:
        self._store = Spill()
        self.count = self.items = 0
        self.samples: dict[int, TrainingBatch] = {}  # a stack of one batch, by its length of list
        self._chunks: list[list[TrainingBatch]] = []  # stacks, with each array's number in the store
        for requests in chunks:
            self.items += int(requests.sizes[requests.sizes > 1].sum())
            self._chunks.append([])
            for stack in batcher.stacks(requests):
                count, _, width, _ = stack.variance.shape
                self.count += count
                self.samples[width] = tf.nest.map_structure(lambda array: tf.constant(array[:1]), stack)
                self._chunks[-1].append(tf.nest.map_structure(self._store.store, stack))

    def shuffled(self, seed: Sequence[int]) -> Iterator[tuple[TrainingBatch, int]]:
        """Each batch once, as its stack and its index there."""
        random = np.random.default_rng(seed)
        for chunk in random.permutation(len(self._chunks)):
            stacks = tf.nest.map_structure(self._load, self._chunks[chunk])
            batches = [(stack, index) for stack in stacks for index in range(len(stack.variance))]
            yield from (batches[index] for index in random.permutation(len(batches)))

    def _load(self, number: int) -> tf.Tensor:
        return tf.constant(self._store.load(number))


def batch_at(stack: TrainingBatch, index: object) -> TrainingBatch:
    return tf.nest.map_structure(lambda tensor: tensor[index], stack)
