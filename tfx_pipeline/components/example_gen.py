"""ExampleGen: the flat table becomes one example per request, in three splits."""

import functools
import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

import apache_beam as beam
from tfx.types import artifact_utils
from tfx.v1.dsl.components import BeamComponentParameter, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from beam import runners, shards
from beam.merging import Merge
from drem_tf.config import Config
from drem_tf.data import logs, splits
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureCounts
from drem_tf.data.table_counts import TableCounts
from drem_tf.errors import InputError
from drem_tf.evaluation.formulas import check_production
from drem_tf.io import files
from drem_tf.io.reader import Piece
from drem_tf.jobs import publishing
from drem_tf.jobs.publishing import days, incumbents
from tfx_pipeline import artifacts, progress, references, sampling, tf_examples
from tfx_pipeline.components import transform

TABLE_COUNTS = "census.json"
PERIOD = "period.json"
SOURCE = "source.json"
TRAIN = splits.SPLITS[0]

log = logging.getLogger(__name__)


@component(use_beam=True)
def ExampleGen(
    examples: OutputArtifact[standard.Examples],
    sample: OutputArtifact[standard.Examples],
    counts: OutputArtifact[standard.Examples],
    counts_schema: OutputArtifact[standard.Schema],
    data: Parameter[str],
    fingerprint: Parameter[str],
    config: Parameter[str],
    daily: Parameter[int],
    incumbent: Parameter[str],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Writes the examples of the three splits, a `sample` for StatisticsGen and `counts` for Transform.

    The examples also hold the columns that only the incumbent takes, so that the gate can score it.
    `fingerprint` keys the cache, which would otherwise not see that the files have changed.
    """
    progress.announce("ExampleGen")
    settings, served = Config.from_json(config), references.resolve(incumbent)
    data = days.newest(data) if daily else data
    for artifact, names in (examples, splits.SPLITS), (sample, [sampling.SPLIT]), (counts, [TRAIN]):
        artifact.split_names = artifact_utils.encode_split_names(list(names))
        artifact.set_string_custom_property("input_fingerprint", fingerprint)
        artifact.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
    source = {"day": days.date_of(data), "incumbent": incumbents.version_id(served)}
    artifacts.write_json(examples.uri, SOURCE, source)
    files.write(os.path.join(counts_schema.uri, "schema.pbtxt"), str(transform.SCHEMA))
    outputs = Outputs(examples.uri, sample.uri, counts.uri)

    def write(reading: Config) -> None:
        with runners.running(pipeline := beam.Pipeline(options=beam_pipeline.options)):
            pipeline | WriteExamples(*plan(data, reading, fingerprint), settings, outputs)

    if (wider := incumbents.with_inputs_of(served, settings)) != settings:
        try:
            return write(wider)
        except InputError as error:
            log.warning("The inputs of %s cannot be read. %s", served, error)
    return write(settings)


def plan(data: str, config: Config, fingerprint: str) -> tuple[list[Piece], Config]:
    """`shards.plan`, which is not done again for the same files if the runner has just done it."""
    return _planned(data, config.model_dump_json(), fingerprint) if fingerprint else shards.plan(data, config)


@functools.lru_cache(maxsize=1)
def _planned(data: str, config: str, fingerprint: str) -> tuple[list[Piece], Config]:
    return shards.plan(data, Config.from_json(config))


class Outputs(NamedTuple):
    """The folders of ExampleGen's three sets of examples."""

    examples: str
    sample: str
    counts: str


class WriteExamples(beam.PTransform):
    """Writes the examples of each split, the counts of the table, the sample and the training split's counts.

    Args:
        pieces: The table.
        reading: The config that names the columns to read.
        config: The model's config, whose columns are counted.
        outputs: Where to write.
    """

    def __init__(self, pieces: list[Piece], reading: Config, config: Config, outputs: Outputs) -> None:
        super().__init__()
        self._read, self._outputs = shards.ReadShards(pieces, reading), outputs
        self._config, self._source = config.model_copy(update={"data": reading.data}), pieces[0].path

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        grouped = start | self._read
        cuts = (
            grouped
            | beam.Map(_summarise, self._config)
            | Merge(self._read.count)
            | beam.Map(_cutoffs, self._config, self._outputs.examples)
        )
        return grouped | beam.Map(
            _write, self._config, self._outputs, self._source, beam.pvalue.AsSingleton(cuts)
        )


def _summarise(shard: shards.Shard, config: Config) -> tuple[int, tuple]:
    number, requests = shards.grouped(shard, config)
    check_production(config, [requests])
    return number, (TableCounts.of(requests), splits.SplitSummary.of(requests))


def _cutoffs(totals: tuple, config: Config, uri: str) -> tuple[splits.Cutoffs, float]:
    """Where the splits are cut, and the share of the requests that is sampled."""
    table_counts, summary = totals
    table_counts.require_pairs(config)
    artifacts.write_json(uri, TABLE_COUNTS, table_counts.to_dict())
    artifacts.write_json(uri, PERIOD, publishing.period(summary, config))
    return summary.cutoffs(config), sampling.share(table_counts)


def _write(
    shard: shards.Shard, config: Config, outputs: Outputs, source: str, cuts: tuple[splits.Cutoffs, float]
) -> None:
    (number, requests), (cutoffs, share) = shards.grouped(shard, config), cuts
    parts = {name: part for name, part in splits.split(requests, cutoffs).items() if len(part)}
    # This thread compresses each file while a second one makes the next.
    for records, uri, name in logs.prefetch(_records(parts, sampling.of(requests, share), outputs)):
        tf_examples.write(records, uri, name, number, source)


def _records(
    parts: dict[str, Requests], sample: Requests, outputs: Outputs
) -> Iterator[tuple[list[bytes], str, str]]:
    """The examples of each of a shard's files, with the folder and the split that it goes to."""
    for name, part in parts.items():
        yield tf_examples.encode(part), outputs.examples, name
        if name == TRAIN:
            yield [transform.encode(FeatureCounts.of(part, part.config))], outputs.counts, name
    if len(sample):
        yield tf_examples.encode(sample), outputs.sample, sampling.SPLIT
