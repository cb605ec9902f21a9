"""The noise job's last steps, shared by `drem noise` and the pipeline."""

import apache_beam as beam

from beam.merging import Merge
from drem_tf.config import Config, Features
from drem_tf.data.requests import Requests
from drem_tf.data.table_counts import TableCounts
from drem_tf.io import files
from drem_tf.noise import NoiseStatistics


class WriteNoiseStatistics(beam.PTransform):
    """Computes the noise statistics of each `(number, Requests)`, merges them, and writes them to one file.

    Args:
        path: The file, which `read_statistics` reads.
        config: The table's columns and the noise settings.
        count: About how many chunks of requests there are, which shapes the merge.
    """

    def __init__(self, path: str, config: Config, count: int) -> None:
        super().__init__()
        self._write, self._merge = beam.Map(_write, path, config), Merge(count)

    def expand(self, chunks: beam.PCollection) -> beam.PCollection:
        return chunks | "Gather" >> beam.MapTuple(_gather) | self._merge | "Write" >> self._write


def noise_config(config: Config) -> Config:
    """The config less the columns that say nothing of the noise, which then need not be read or shuffled."""
    # The user stays: it shows when two requests share an id, and keeps one person's segment out of the file.
    unused = dict.fromkeys(["item", "questionnaire", "split", "time", "time_format"])
    return Config(
        data=config.data.model_copy(update=unused),
        tasks=config.tasks,
        features=Features(min_count=config.features.min_count),
        noise=config.noise,
    )


def read_statistics(path: str) -> NoiseStatistics:
    """What `WriteNoiseStatistics` wrote."""
    return NoiseStatistics.from_bytes(files.read(path))


def _gather(number: int, requests: Requests) -> tuple[int, tuple]:
    return number, (TableCounts.of(requests), NoiseStatistics.of(requests))


def _write(totals: tuple, path: str, config: Config) -> None:
    table_counts, statistics = totals
    table_counts.require_pairs(config)
    files.write(path, statistics.to_bytes())
