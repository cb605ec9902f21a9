"""Whole Beam jobs: what `drem noise`, and `drem score` with Beam arguments, call."""

import contextlib
import logging
import tempfile
import uuid
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions

from beam import files, runners, shards
from beam.noise import WriteNoiseStatistics, read_statistics
from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.noise import NoiseModel, estimate

log = logging.getLogger(__name__)


def noise(data: files.Path, config: Config, beam_args: Sequence[str] = ()) -> NoiseModel:
    """Measures the noise in all of `data`. Only the statistics, whose size is bounded, reach this process."""
    pipeline = beam.Pipeline(argv=runners.arguments(beam_args, allow_dask=True))
    read = shards.ReadShards(shards.checked_pieces(data, config), config)
    with _handover(pipeline.options.view_as(GoogleCloudOptions).temp_location) as path:
        log.info("Gathering statistics from %s", data)
        with runners.input_errors(), pipeline:
            (pipeline | read | beam.Map(shards.grouped, config) | WriteNoiseStatistics(path, read.count))
        if not FileSystems.exists(path):
            raise InputError(
                f"The workers' result did not appear at {path}. Give Beam a --temp_location that they share "
                "with this machine."
            )
        statistics = read_statistics(path)
    log.info("Estimating the noise")
    return estimate(statistics, config)


@contextlib.contextmanager
def _handover(shared: str | None) -> Iterator[str]:
    """The path of a temporary file in which a worker leaves the job's result."""
    with tempfile.TemporaryDirectory(prefix="drem-") as local:
        path = FileSystems.join(files.absolute(shared or local), f"noise-{uuid.uuid4().hex}")
        try:
            yield path
        finally:
            if FileSystems.exists(path):
                FileSystems.delete([path])
