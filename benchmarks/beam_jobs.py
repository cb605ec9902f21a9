"""The Beam jobs beside jobs that take a row at a time, or with --stages the cost of each pipeline step.

python -m benchmarks.beam_jobs [--rows N ...] [--stages]
"""

import argparse
import itertools
import logging
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import apache_beam as beam
import tensorflow as tf

from beam import files, runners, shards
from beam.noise import WriteNoiseStatistics, noise_config
from benchmarks.synthetic import apart, write_logs
from benchmarks.timing import print_table, race
from drem_tf.data import columns
from drem_tf.data.simulator import simulate
from tfx_pipeline import runner
from tfx_pipeline.components.example_gen import WriteExamples

CONFIG = simulate(10).config
COLUMNS = columns.schema(CONFIG).names
BUCKETS = 100


def examples_by_batch(pipeline: beam.Pipeline, data: str, out: str) -> None:
    pipeline | WriteExamples(files.pieces(data), CONFIG, out)


def noise_by_batch(pipeline: beam.Pipeline, data: str, out: str) -> None:
    config = noise_config(CONFIG)
    read = shards.ReadShards(files.pieces(data), config)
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
        | beam.Map(lambda row: (row[CONFIG.data.request], tuple(row.values())))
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
    wanted = [CONFIG.data.request, "shown", "position", *itertools.chain(*BucketSums.labels)]
    (
        pipeline
        | beam.io.ReadFromParquet(data, columns=wanted)
        | beam.Map(lambda row: (row[CONFIG.data.request], tuple(row.values())))
        | beam.GroupByKey()
        | beam.FlatMapTuple(lambda _, rows: (dict(zip(wanted, row, strict=True)) for row in rows))
        | beam.CombineGlobally(BucketSums())
        | beam.io.WriteToText(f"{out}/sums")
    )


def compare(data: str, rows: int, rounds: int) -> list[list[str]]:
    def job(build: Callable) -> Callable[[], None]:
        def run() -> None:
            with tempfile.TemporaryDirectory() as out, beam.Pipeline(argv=runners.arguments([])) as pipeline:
                build(pipeline, data, out)

        return run

    builds = [examples_by_batch, examples_by_row, noise_by_batch, noise_by_row, buckets_by_row]
    seconds = race({build.__name__: job(build) for build in builds}, rounds)
    pairs = [
        ("Table to examples", "examples_by_batch", "examples_by_row"),
        ("Noise statistics", "noise_by_batch", "noise_by_row"),
        ("The same, beside bucket sums with no grouping", "noise_by_batch", "buckets_by_row"),
    ]
    return [
        [
            work,
            f"{rows:,}",
            *(f"{rows / seconds[n]:,.0f}" for n in names),
            f"{seconds[names[1]] / seconds[names[0]]:.1f}x",
        ]
        for work, *names in pairs
    ]


def stages(data: str, rows: int) -> None:
    """Each component's start is known from its line of progress. Training is cut to one epoch."""
    marks: list[tuple[str, float, float]] = []

    def mark(name: str) -> None:
        [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        marks.append((name, time.perf_counter(), int(peak) / 1e6))

    progress = logging.getLogger("tfx_pipeline.progress")
    progress.setLevel(logging.INFO)
    progress.addFilter(lambda record: bool(mark(record.getMessage().split(":")[0])))
    with tempfile.TemporaryDirectory() as out:
        runner.run(data, CONFIG.replace(training={"epochs": 1}), out)
    mark("")
    steps = [(name, end - start, peak) for (name, start, _), (_, end, peak) in itertools.pairwise(marks)]
    print_table(
        [f"Step, {rows:,} rows", "Seconds", "Peak GB so far"],
        [(name, f"{seconds:.1f}", f"{peak:.1f}") for name, seconds, peak in steps],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--stages", action="store_true")
    args, table = parser.parse_args(), []
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            write_logs(data := f"{folder}/logs.parquet", rows)
            rows = sum(piece.rows for piece in files.pieces(data))
            if args.stages:
                apart(stages, data, rows)
            else:
                table += compare(data, rows, args.rounds)
    if table:
        print_table(["Work", "Rows", "drem_tf, rows/s", "A row at a time, rows/s", "Ratio"], table)


if __name__ == "__main__":
    main()
