"""The Beam jobs beside jobs that take a row at a time."""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import apache_beam as beam
import tensorflow as tf

from beam import runners, shards
from beam.noise import WriteNoiseStatistics, noise_config
from benchmarks.synthetic import write_logs
from benchmarks.timing import CONTEST, contest, print_table, race
from drem_tf.data import columns
from drem_tf.data.simulator import simulate
from tfx_pipeline.components.example_gen import Outputs, WriteExamples

CONFIG = simulate(10).config
COLUMNS = columns.schema(CONFIG).names
BUCKETS = 100


def examples_by_batch(pipeline: beam.Pipeline, data: str, out: str) -> None:
    pipeline | WriteExamples(
        *shards.plan(data, CONFIG), CONFIG, Outputs(out, f"{out}/sample", f"{out}/counts")
    )


def noise_by_batch(pipeline: beam.Pipeline, data: str, out: str) -> None:
    pieces, config = shards.plan(data, noise_config(CONFIG))
    read = shards.ReadShards(pieces, config)
    chunks = pipeline | read | beam.Map(shards.grouped, config)
    chunks | WriteNoiseStatistics(f"{out}/noise", config, read.count)


def examples_by_row(pipeline: beam.Pipeline, data: str, out: str) -> None:
    """It checks nothing, counts nothing and makes no splits."""

    def example(rows: list[tuple]) -> bytes:
        record = tf.train.Example()
        for name, values in zip(COLUMNS, zip(*rows, strict=True), strict=True):
            if isinstance(values[0], str):
                record.features.feature[name].bytes_list.value.extend(map(str.encode, values))
            else:
                record.features.feature[name].float_list.value.extend(values)
        return record.SerializeToString()

    (
        pipeline
        | beam.io.ReadFromParquet(data, columns=COLUMNS)
        | beam.Map(lambda row: (row[CONFIG.data.request_id], tuple(row.values())))
        | beam.GroupByKey()
        | beam.MapTuple(lambda _, rows: example(rows))
        | beam.io.WriteToTFRecord(f"{out}/examples", file_name_suffix=".gz")
    )


class BucketSums(beam.CombineFn):
    """Rows, predictions and labels per task and bucket: all that Eq. 12 needs, and it needs no grouping."""

    labels = tuple((name, task.label) for name, task in CONFIG.tasks.items())

    def create_accumulator(self) -> list[float]:
        return [0.0] * (3 * (BUCKETS + 1) * len(self.labels))

    def add_input(self, sums: list[float], row: dict) -> list[float]:
        if row["shown"]:
            for k, (name, label) in enumerate(self.labels):
                at = 3 * (k * (BUCKETS + 1) + int(row[name] * BUCKETS))
                sums[at] += 1
                sums[at + 1] += row[name]
                sums[at + 2] += row[label]
        return sums

    def merge_accumulators(self, parts: list[list[float]]) -> list[float]:
        return [sum(values) for values in zip(*parts, strict=True)]

    def extract_output(self, sums: list[float]) -> list[float]:
        return sums


def buckets_by_row(pipeline: beam.Pipeline, data: str, out: str) -> None:
    wanted = ["shown", *itertools.chain(*BucketSums.labels)]
    sums = pipeline | beam.io.ReadFromParquet(data, columns=wanted) | beam.CombineGlobally(BucketSums())
    sums | beam.io.WriteToText(f"{out}/sums")


def noise_by_row(pipeline: beam.Pipeline, data: str, out: str) -> None:
    """The same sums after bringing each request's rows together, as measuring within requests must."""
    wanted = [CONFIG.data.request_id, "shown", "position", *itertools.chain(*BucketSums.labels)]
    (
        pipeline
        | beam.io.ReadFromParquet(data, columns=wanted)
        | beam.Map(lambda row: (row[CONFIG.data.request_id], tuple(row.values())))
        | beam.GroupByKey()
        | beam.FlatMapTuple(lambda _, rows: (dict(zip(wanted, row, strict=True)) for row in rows))
        | beam.CombineGlobally(BucketSums())
        | beam.io.WriteToText(f"{out}/sums")
    )


def run(build: Callable, data: str) -> None:
    with tempfile.TemporaryDirectory() as out, beam.Pipeline(argv=runners.arguments([])) as pipeline:
        build(pipeline, data, out)


def compare(rows: int, rounds: int) -> Iterator[list[str]]:
    builds = [examples_by_batch, examples_by_row, noise_by_batch, noise_by_row, buckets_by_row]
    with tempfile.TemporaryDirectory() as folder:
        write_logs(data := f"{folder}/logs.parquet", rows)
        figures = race({build: partial(partial, run, build, data) for build in builds}, rounds)
    for work, ours, peer in [
        ("Table to examples", examples_by_batch, examples_by_row),
        ("Noise statistics", noise_by_batch, noise_by_row),
        ("The same, beside sums with no grouping", noise_by_batch, buckets_by_row),
    ]:
        yield [work, f"{rows:,}", *contest(figures[ours], figures[peer])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_500_000])
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print_table(["Work", "Rows", *CONTEST], (line for n in args.rows for line in compare(n, args.rounds)))


if __name__ == "__main__":
    main()
