"""Whole Beam jobs: what `drem noise`, and `drem score` with Beam arguments, call."""

import contextlib
import logging
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from beam import parts, runners, shards
from beam.noise import WriteNoiseStatistics, noise_config
from beam.scoring import WriteScores
from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.io import files, folders, reader, writer
from drem_tf.jobs.score import TrainedModel
from drem_tf.noise import NoiseModel, NoiseStatistics, estimate

log = logging.getLogger(__name__)


def noise(data: files.Path, config: Config, beam_args: Sequence[str] = ()) -> NoiseModel:
    """Measures the noise in a table. Only the statistics, whose size is bounded, reach this process.

    Args:
        data: A file, a folder or a glob.
        config: The table's columns and the noise settings.
        beam_args: Beam's own arguments. Remote workers need a `--temp_location` that this machine can read.

    Returns:
        What `drem_tf.measure_noise` gives for the same rows.

    >>> logs = drem_tf.simulate(requests=200, items=5, tasks=2)
    >>> logs.table.to_pandas().to_parquet("logs.parquet")
    >>> noise("logs.parquet", logs.config).rows
    1000
    """
    pipeline = beam.Pipeline(argv=runners.arguments(beam_args, allow_dask=True))
    pieces, config = shards.plan(data, config)
    config = noise_config(config)
    read = shards.ReadShards(pieces, config)
    with _result_file(pipeline.options.view_as(GoogleCloudOptions).temp_location) as path:
        log.info("Gathering statistics from %s", data)
        with runners.running(pipeline):
            chunks = pipeline | read | beam.Map(shards.grouped, config)
            chunks | WriteNoiseStatistics(path, config, read.count)
        if not (content := files.read(path)):
            raise InputError(
                f"The workers' result did not appear at {path}. Give Beam a --temp_location that they share "
                "with this machine."
            )
    log.info("Estimating the noise")
    return estimate(NoiseStatistics.from_bytes(content), config)


def score(
    model: files.Path,
    data: files.Path,
    out: files.Path,
    beam_args: Sequence[str] = (),
    explain: bool = False,
    decimal: str | None = None,
    weights: Mapping[str, float] | None = None,
    encoding: str | None = None,
) -> None:
    """Scores a table as `drem_tf.jobs.score.score` does, on any Beam runner.

    Args:
        model: The folder of a run, or a SavedModel's.
        data: A file, a folder or a glob.
        out: A folder whose name ends in the format, such as `scores.parquet`. It gets a file for each piece
            of the input, in the input's order, and then an empty `_SUCCESS`. A job that fails leaves it as
            it was.
        beam_args: Beam's own arguments.
        explain: Whether to add each task's share of the score.
        decimal: The decimal mark of text files, where their predictions do not show it.
        weights: Other weights for some tasks.
        encoding: That of text files, if it is neither UTF-8 nor that of the training logs.

    With a trained model in the folder model/ and its logs in logs/:

    >>> score("model", "logs", "scores.parquet")
    >>> list(pd.read_parquet("scores.parquet").columns[-2:])
    ['score', 'rank']
    """
    data, out = files.absolute(data), files.absolute(out).rstrip("/")
    writer.check_name(out)
    pipeline = beam.Pipeline(argv=runners.arguments(beam_args))
    if folders.would_hold(data, parts.path(out, 0)):
        raise InputError(f"{out} would hold some of the files to be scored. Write the scores outside {data}.")
    pieces, loaded = reader.pieces(data), TrainedModel(files.absolute(model), weights)
    config = loaded.reading_config(pieces, decimal, encoding)
    shards.check(pieces, config)
    with parts.replacing(out, pieces, config.data.encoding) as paths, runners.running(pipeline):
        log.info("Scoring %s with %r", data, loaded)
        pipeline | WriteScores(loaded.folder, weights, pieces, config, paths, explain)


@contextlib.contextmanager
def _result_file(shared: str | None) -> Iterator[str]:
    """The path of a temporary file in which a worker leaves the job's result."""
    with tempfile.TemporaryDirectory(prefix="drem-") as local:
        path = os.path.join(files.absolute(shared or local), f"noise-{uuid.uuid4().hex}")
        files.write(path, b"")  # A place that cannot be written fails now, and not after the whole job.
        try:
            yield path
        finally:
            files.remove(path)
