"""Whole Beam jobs: what `drem noise`, and `drem score` with Beam arguments, call."""

import contextlib
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions

from beam import files, runners, shards
from beam.noise import WriteNoiseStatistics, noise_config, read_statistics
from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.io import writer
from drem_tf.noise import NoiseModel, estimate

# What `score` leaves in its folder, finished or not. It replaces nothing else.
_SUCCESS = "_SUCCESS"
_OWN_FILE = re.compile(rf"scores-\d+\.[\w.]+|\.partial-\w+|{_SUCCESS}")

log = logging.getLogger(__name__)


def noise(data: files.Path, config: Config, beam_args: Sequence[str] = ()) -> NoiseModel:
    """Measures the noise in all of `data`. Only the statistics, whose size is bounded, reach this process."""
    pipeline = beam.Pipeline(argv=runners.arguments(beam_args, allow_dask=True))
    pieces, config = shards.checked_pieces(data, config), noise_config(config)
    read = shards.ReadShards(pieces, config)
    with _handover(pipeline.options.view_as(GoogleCloudOptions).temp_location) as path:
        log.info("Gathering statistics from %s", data)
        with runners.running(pipeline):
            (
                pipeline
                | read
                | beam.Map(shards.grouped, config)
                | WriteNoiseStatistics(path, config, read.count)
            )
        if not FileSystems.exists(path):
            raise InputError(
                f"The workers' result did not appear at {path}. Give Beam a --temp_location that they share "
                "with this machine."
            )
        statistics = read_statistics(path)
    log.info("Estimating the noise")
    return estimate(statistics, config)


def score(
    model: files.Path,
    data: files.Path,
    out: files.Path,
    beam_args: Sequence[str] = (),
    explain: bool = False,
    decimal: str | None = None,
) -> None:
    """Like `drem_tf.jobs.score.score`, but `out` is a folder of files, whose names follow the input's order.

    An empty file `_SUCCESS` appears there when all are written.
    """
    # These import TensorFlow, which `noise` does without.
    from beam.scoring import WriteScores
    from drem_tf import serving
    from drem_tf.jobs.score import scoring_config

    out = files.absolute(out).rstrip("/")
    writer.check_name(out)
    pipeline = beam.Pipeline(argv=runners.arguments(beam_args))
    model = serving.find(files.absolute(model))
    config = scoring_config(serving.read_config(model), decimal)
    pieces = shards.checked_pieces(data, config)
    _clear(out, {piece.path for piece in pieces})
    extension = re.findall(r"\.\w+(?:\.gz|\.zst)?$", out, re.IGNORECASE)[0]
    paths = [f"{out}/scores-{number:06d}{extension}" for number in range(len(pieces))]
    log.info("Scoring %s", data)
    with runners.running(pipeline):
        pipeline | WriteScores(model, pieces, config, paths, explain)
    files.write(f"{out}/{_SUCCESS}", b"")


def _clear(out: str, inputs: set[str]) -> None:
    """Removes an earlier job's output, of which this job might otherwise leave some files standing."""
    found = [path for path, _ in files.system(out).list(out)]
    for path in found:
        if path in inputs or not _OWN_FILE.fullmatch(os.path.relpath(path, out)):
            raise InputError(f"On Beam, --out is a folder for the scores alone, and {path} is in the way.")
    if found:
        FileSystems.delete(sorted(found))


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
