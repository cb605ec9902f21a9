"""The noise job's last steps, shared by `drem noise` and the pipeline."""

import apache_beam as beam

from beam import files
from beam.merging import Merge
from drem_tf.noise import NoiseStatistics


class WriteNoiseStatistics(beam.PTransform):
    """Gathers one file of statistics from about `count` numbered chunks, `(number, Requests)`."""

    def __init__(self, path: str, count: int) -> None:
        super().__init__()
        self._path, self._count = path, count

    def expand(self, chunks: beam.PCollection) -> beam.PCollection:
        path = self._path
        return (
            chunks
            | "Gather" >> beam.MapTuple(lambda number, requests: (number, NoiseStatistics.of(requests)))
            | Merge(self._count)
            | "Write" >> beam.Map(lambda statistics: files.write(path, statistics.to_bytes()))
        )


def read_statistics(path: str) -> NoiseStatistics:
    return NoiseStatistics.from_bytes(files.read(path))
