"""ExampleGen: the flat table becomes one example per request, in three splits."""

import json
import os

import apache_beam as beam
from tfx.types import artifact_utils
from tfx.v1.dsl.components import BeamComponentParameter, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from beam import files, shards
from beam.merging import Merge
from drem_tf.config import Config
from drem_tf.data import splits
from drem_tf.data.census import Census
from drem_tf.io.reader import Piece
from tfx_pipeline import days
from tfx_pipeline import examples as coding

CENSUS = "census.json"


@component(use_beam=True)
def ExampleGen(
    examples: OutputArtifact[standard.Examples],
    data: Parameter[str],
    fingerprint: Parameter[str],
    config: Parameter[str],
    daily: Parameter[int],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """`fingerprint` is there for the cache, which would otherwise not see that the files have changed."""
    settings = Config.from_json(config)
    if daily:
        day, data = days.newest(data)
        examples.span = day.toordinal()
    examples.split_names = artifact_utils.encode_split_names(list(splits.SPLITS))
    examples.set_string_custom_property("input_fingerprint", fingerprint)
    examples.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
    with beam_pipeline as pipeline:
        pipeline | WriteExamples(files.pieces(data), settings, examples.uri)


class WriteExamples(beam.PTransform):
    """Writes each split's examples, and the table's census, under `uri`."""

    def __init__(self, pieces: list[Piece], config: Config, uri: str) -> None:
        super().__init__()
        self._read, self._config, self._uri = shards.ReadShards(pieces, config), config, uri

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        grouped = start | self._read
        cutoffs = (
            grouped
            | beam.Map(_summarise, self._config)
            | Merge(self._read.count)
            | beam.Map(_cutoffs, self._config, self._uri)
        )
        return grouped | beam.Map(_write, self._config, self._uri, beam.pvalue.AsSingleton(cutoffs))


def _summarise(shard: shards.Shard, config: Config) -> tuple[int, tuple]:
    number, requests = shards.grouped(shard, config)
    return number, (Census.of(requests), splits.SplitSummary.of(requests))


def _cutoffs(totals: tuple, config: Config, uri: str) -> splits.Cutoffs:
    census, summary = totals
    census.require_pairs(config)
    files.write(os.path.join(uri, CENSUS), json.dumps(census.to_dict()).encode())
    return summary.cutoffs(config)


def _write(shard: shards.Shard, config: Config, uri: str, cutoffs: splits.Cutoffs) -> None:
    number, requests = shards.grouped(shard, config)
    for name, part in splits.split(requests, cutoffs).items():
        if len(part):
            coding.write(part, uri, name, number)
