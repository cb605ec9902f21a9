"""Bulk scoring: rows meet their request to be scored, and the scores go back to the piece they came from."""

import functools
from collections.abc import Iterator, Mapping

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam import shards
from drem_tf.config import Config
from drem_tf.data import columns, passthrough
from drem_tf.io import files, spill, writer
from drem_tf.io.pieces import Piece
from drem_tf.jobs import score

# A row's number is piece * 2**40 + row in the piece, so no piece needs the length of those before it.
_ROW_BITS = 40

Weights = Mapping[str, float] | None


class WriteScores(beam.PTransform):
    """Scores a table, and writes each of its pieces again with the rows in order and the new columns added.

    Args:
        model: The folder of a SavedModel, which every worker must reach.
        weights: Other weights for some tasks, or None.
        pieces: The table, from `reader.pieces`.
        config: How to read it, from `Model.reading_config`.
        paths: The file to write for each piece.
        explain: Whether to add each task's share of the score.
    """

    def __init__(
        self,
        model: str,
        weights: Weights,
        pieces: list[Piece],
        config: Config,
        paths: list[str],
        explain: bool,
    ) -> None:
        super().__init__()
        numbers = {piece: number for number, piece in enumerate(pieces)}
        self._read = shards.ReadShards(pieces, config, functools.partial(_numbered, numbers))
        self._score = _Score(model, weights, config, explain)
        self._write = beam.Map(_write, pieces, config, paths)

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        return (
            start
            | self._read
            | "Score" >> beam.ParDo(self._score)
            | "BackToPieces" >> beam.GroupByKey()
            | "Write" >> self._write
        )


def _numbered(numbers: dict[Piece, int], piece: Piece, config: Config) -> Iterator[pa.Table]:
    return score.numbered(columns.read_checked(piece, config), numbers[piece] << _ROW_BITS)


class _Score(beam.DoFn):
    def __init__(self, model: str, weights: Weights, config: Config, explain: bool) -> None:
        super().__init__()
        self._path, self._weights, self._config, self._explain = model, weights, config, explain

    def setup(self) -> None:
        self._model = score.TrainedModel(self._path, self._weights)

    def process(self, shard: shards.Shard) -> Iterator[tuple[int, bytes]]:
        number, requests = shards.grouped(shard, self._config)
        added = _in_order(self._model.scored(requests, self._explain, warn=number == 0))
        pieces = np.unique(added[score.ROW].to_numpy() >> _ROW_BITS, return_index=True, return_counts=True)
        for piece, start, rows in zip(*pieces, strict=True):
            yield int(piece), spill.serialize(added.slice(start, rows), "lz4")


def _write(scores: shards.Shard, pieces: list[Piece], config: Config, paths: list[str]) -> None:
    number, parts = scores
    added, path = _in_order(spill.deserialize(parts)).drop([score.ROW]), paths[number]
    with files.replacing(path, sources=[pieces[number].path]) as file:
        writer.write(passthrough.extended([pieces[number]], config, added, path), file, path)


def _in_order(table: pa.Table) -> pa.Table:
    return table.take(np.argsort(table[score.ROW].to_numpy(), kind="stable"))
