"""NoiseGen: the noise job on the training split, merged in daily runs with the earlier days' statistics."""

import functools
import logging
import os
from collections.abc import Iterator

import apache_beam as beam
from tfx.v1.dsl.components import BeamComponentParameter, InputArtifact, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from beam.noise import WriteNoiseStatistics, read_statistics
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.evaluation.gate.prediction_checks import stopped_working
from drem_tf.jobs.gating import stored_noise
from drem_tf.noise import NoiseStatistics, estimate
from tfx_pipeline import artifacts, noise_window, progress, references, tf_examples
from tfx_pipeline.components import example_gen

NOISE = "noise.json"
DAYS = "days.json"
FAULTS = "faults.json"
STATISTICS = "statistics.zip"

log = logging.getLogger(__name__)


@component(use_beam=True)
def NoiseGen(
    examples: InputArtifact[standard.Examples],
    statistics: OutputArtifact[standard.ExampleStatistics],
    noise: OutputArtifact[standard.HyperParameters],
    config: Parameter[str],
    window: Parameter[int],
    out: Parameter[str],
    history: Parameter[str],
    incumbent: Parameter[str],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Writes the noise model. It sets the loss, so it reaches the stock Trainer as its hyperparameters.

    `statistics` holds this table's statistics, and says where those of the window's other days are. Its type
    is a standard one, as a compiled spec's step can load no other. `history` only keys the cache.
    """
    progress.announce("NoiseGen")
    settings, paths = Config.from_json(config), tf_examples.split_files(examples, "train")
    path = os.path.join(statistics.uri, STATISTICS)
    with beam_pipeline as pipeline:
        (
            pipeline
            | beam.Create(list(enumerate(paths)))
            | beam.FlatMap(_read, settings)
            | WriteNoiseStatistics(path, settings, len(paths))
        )
    own = read_statistics(path)
    model, days, faults = estimate(own, settings), {}, []
    if window:
        today = artifacts.read_json(examples.uri, example_gen.SOURCE)["day"]
        served = references.resolve(incumbent)
        if served:  # The gate sees only the merged noise, in which one bad day can hide.
            faults = stopped_working(model, stored_noise(served), settings)
        if days := noise_window.earlier_days(today, window, out, settings, served):
            log.info("Merging the noise statistics of %s", ", ".join(days))
            merged = functools.reduce(NoiseStatistics.merge, map(read_statistics, days.values()), own)
            model = estimate(merged, settings)
        days[today] = noise_window.path_for(today, out, settings)
    artifacts.write_json(statistics.uri, DAYS, days)
    artifacts.write_json(statistics.uri, FAULTS, faults)
    artifacts.write_json(noise.uri, NOISE, model.to_dict())


def _read(file: tuple[int, str], config: Config) -> Iterator[tuple[int, Requests]]:
    number, path = file
    for requests in tf_examples.ExampleReader([path], config):
        yield number, requests
