"""drem_tf's mergeable summaries as Beam combiners."""

import math
from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from beam import runners


class MergeFn(beam.CombineFn):
    """Combines values that have `a.merge(b)`, or tuples of such values. Gives None for no input."""

    def create_accumulator(self) -> Any:
        return None

    def add_input(self, total: Any, value: Any) -> Any:
        if total is None or value is None:
            return value if total is None else total
        if isinstance(value, tuple):
            return tuple(ours.merge(theirs) for ours, theirs in zip(total, value, strict=True))
        return total.merge(value)

    def merge_accumulators(self, totals: Iterable[Any]) -> Any:
        return self.add_inputs(None, totals)

    def extract_output(self, total: Any) -> Any:
        return total


class Merge(beam.PTransform):
    """Merges about `count` numbered summaries, `(number, summary)`, into one; or none into nothing.

    It works in two rounds, so that no worker receives more than the square root of `count`. Beam's own
    fan-out would do the same with a step of several outputs, which DaskRunner gets wrong.

    Args:
        count: About how many summaries there are. Their numbers run from 0.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    def expand(self, summaries: beam.PCollection) -> beam.PCollection:
        # A lone worker gains nothing from several totals, and would hold them all in memory.
        width = self._count if runners.in_process(summaries.pipeline) else math.isqrt(self._count)
        return (
            summaries
            | "Spread" >> beam.MapTuple(lambda number, summary: (number // width, summary))
            | "MergeSome" >> beam.CombinePerKey(MergeFn())
            | beam.Values()
            | "MergeAll" >> beam.CombineGlobally(MergeFn()).without_defaults()
        )
