"""NoiseGen: the noise job on the training split, merged in daily runs with the earlier days' statistics."""

import datetime
import functools
import logging
import os
from collections.abc import Iterator

import apache_beam as beam
import tensorflow as tf
from tfx.v1.dsl.components import BeamComponentParameter, InputArtifact, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from beam.noise import WriteNoiseStatistics, read_statistics
from drem_tf import serving
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.evaluation.upstream import stopped_working
from drem_tf.noise import NoiseModel, NoiseStatistics, estimate
from drem_tf.noise.statistics import layout
from tfx_pipeline import artifacts, lineage
from tfx_pipeline import examples as coding

NOISE = "noise.json"
DAYS = "days.json"
FAULTS = "faults.json"

log = logging.getLogger(__name__)


@component(use_beam=True)
def NoiseGen(
    examples: InputArtifact[standard.Examples],
    statistics: OutputArtifact[standard.ExampleStatistics],
    noise: OutputArtifact[standard.HyperParameters],
    config: Parameter[str],
    window: Parameter[int],
    incumbent: Parameter[str],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """The noise model sets the loss, so it reaches the stock Trainer as its hyperparameters.

    `statistics` holds this table's own, and says where those of the window's other days are. Its type is a
    standard one because a step of a compiled spec cannot load any other.
    """
    settings, paths = Config.from_json(config), coding.split_files(examples, "train")
    # With the span in its name, a file is never taken for another day's once its folder's number is reused.
    path = os.path.join(statistics.uri, f"statistics-{examples.span}.zip")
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
        today, rival = datetime.date.fromordinal(examples.span), lineage.locate(incumbent)
        if rival:  # The gate sees only the merged noise, in which one bad day can hide.
            faults = stopped_working(model, NoiseModel.from_dict(serving.read_extra(rival, NOISE)), settings)
        if days := earlier_days(rival, today, window, settings):
            log.info("Merging the noise statistics of %s", ", ".join(days))
            merged = functools.reduce(NoiseStatistics.merge, map(read_statistics, days.values()), own)
            model = estimate(merged, settings)
        days[today.isoformat()] = path
    artifacts.write_json(statistics.uri, DAYS, days)
    artifacts.write_json(statistics.uri, FAULTS, faults)
    artifacts.write_json(noise.uri, NOISE, model.to_dict())


def _read(file: tuple[int, str], config: Config) -> Iterator[tuple[int, Requests]]:
    number, path = file
    for requests in coding.Chunks([path], config):
        yield number, requests


def earlier_days(incumbent: str | None, today: datetime.date, window: int, config: Config) -> dict[str, str]:
    """Days are handed down from model to model, so one whose model was refused never enters a window."""
    if not incumbent or layout(serving.read_config(incumbent)) != layout(config):
        return {}
    return {
        day: path
        for day, path in lineage.Lineage.of(incumbent).days.items()
        if 0 < (today - datetime.date.fromisoformat(day)).days < window and tf.io.gfile.exists(path)
    }
