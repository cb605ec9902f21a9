"""ExampleGen: the flat table becomes one example per request, in three splits."""

import logging

import apache_beam as beam
from tfx.types import artifact_utils
from tfx.v1.dsl.components import BeamComponentParameter, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from beam import runners, shards
from beam.merging import Merge
from drem_tf.config import Config
from drem_tf.data import splits
from drem_tf.data.census import Census
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.io.reader import Piece
from drem_tf.jobs import publishing
from drem_tf.jobs.publishing import days, incumbents
from tfx_pipeline import artifacts, lineage, progress
from tfx_pipeline import examples as coding
from tfx_pipeline import sample as sampling

CENSUS = "census.json"
PERIOD = "period.json"
SOURCE = "source.json"

log = logging.getLogger(__name__)


@component(use_beam=True)
def ExampleGen(
    examples: OutputArtifact[standard.Examples],
    sample: OutputArtifact[standard.Examples],
    data: Parameter[str],
    fingerprint: Parameter[str],
    config: Parameter[str],
    daily: Parameter[int],
    incumbent: Parameter[str],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """The examples also hold the columns that only the incumbent takes, so that the gate can score it.

    `fingerprint` is there for the cache, which would otherwise not see that the files have changed.
    """
    progress.announce("ExampleGen")
    settings, rival = Config.from_json(config), lineage.locate(incumbent)
    data = days.newest(data) if daily else data
    for artifact, names in (examples, splits.SPLITS), (sample, [sampling.SPLIT]):
        artifact.split_names = artifact_utils.encode_split_names(list(names))
        artifact.set_string_custom_property("input_fingerprint", fingerprint)
        artifact.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
    source = {"day": days.date_of(data), "incumbent": incumbents.identity(rival)}
    artifacts.write_json(examples.uri, SOURCE, source)

    def write(reading: Config) -> None:
        with runners.running(pipeline := beam.Pipeline(options=beam_pipeline.options)):
            pipeline | WriteExamples(*shards.plan(data, reading), examples.uri, sample.uri, settings)

    if (wider := incumbents.with_inputs_of(rival, settings)) != settings:
        try:
            return write(wider)
        except InputError as error:
            log.warning("The inputs of %s cannot be read. %s", rival, error)
    return write(settings)


class WriteExamples(beam.PTransform):
    """Writes the examples of each split, the table's census and the sample.

    Args:
        pieces: The table.
        reading: The config that names the columns to read.
        uri: The folder of the examples.
        sample_uri: The folder of the sample.
        config: The model's config, whose columns the census counts.
    """

    def __init__(
        self, pieces: list[Piece], reading: Config, uri: str, sample_uri: str, config: Config
    ) -> None:
        super().__init__()
        self._read, self._uris = shards.ReadShards(pieces, reading), (uri, sample_uri)
        self._config, self._source = config.model_copy(update={"data": reading.data}), pieces[0].path

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        grouped = start | self._read
        plan = (
            grouped
            | beam.Map(_summarise, self._config)
            | Merge(self._read.count)
            | beam.Map(_plan, self._config, self._uris[0])
        )
        return grouped | beam.Map(
            _write, self._config, self._uris, self._source, beam.pvalue.AsSingleton(plan)
        )


def _summarise(shard: shards.Shard, config: Config) -> tuple[int, tuple]:
    number, requests = shards.grouped(shard, config)
    return number, (Census.of(requests), splits.SplitSummary.of(requests))


def _plan(totals: tuple, config: Config, uri: str) -> tuple[splits.Cutoffs, float]:
    census, summary = totals
    census.require_pairs(config)
    artifacts.write_json(uri, CENSUS, census.to_dict())
    artifacts.write_json(uri, PERIOD, publishing.period(summary, config))
    return summary.cutoffs(config), sampling.share(census)


def _write(
    shard: shards.Shard,
    config: Config,
    uris: tuple[str, str],
    source: str,
    plan: tuple[splits.Cutoffs, float],
) -> None:
    (number, requests), (cutoffs, share) = shards.grouped(shard, config), plan
    parts: list[tuple[Requests, str, str]] = [(sampling.of(requests, share), uris[1], sampling.SPLIT)]
    parts += [(part, uris[0], name) for name, part in splits.split(requests, cutoffs).items()]
    for part, uri, name in parts:
        if len(part):
            coding.write(part, uri, name, number, source)
