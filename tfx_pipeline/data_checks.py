"""How a day's data differs from the incumbent's, from TFDV's statistics of the two samples."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import tensorflow_data_validation as tfdv
from tensorflow_metadata.proto.v0 import anomalies_pb2, schema_pb2, statistics_pb2

from drem_tf.config import Config

Statistics: TypeAlias = statistics_pb2.DatasetFeatureStatisticsList
Column: TypeAlias = statistics_pb2.FeatureNameStatistics

# How far the share of rows that lack a value may rise before that is noted.
_MORE_MISSING = 0.1
# TFDV's thresholds. The first is the Jensen-Shannon divergence of a normal shifted by half its deviation.
_DIVERGENCE, _LARGEST_CHANGE = 0.04, 0.2
# A histogram's buckets move with the extremes, so a number has drifted only if its moments say so too.
_SHIFT, _STRETCH = 0.4, 1.5
# A rate of feedback has changed if it has doubled or halved, and by this many standard errors.
_RATE_ERRORS = 5


def of_model_columns(statistics: Statistics, config: Config) -> Statistics:
    """The statistics of the model's inputs and of the labels."""
    names = {*config.inputs, *(task.label for task in config.tasks.values())}
    [dataset] = statistics.datasets
    kept = Statistics()
    kept.datasets.add(
        num_examples=dataset.num_examples, features=[c for c in dataset.features if _name(c) in names]
    )
    return kept


def validate(today: Statistics, schema: schema_pb2.Schema, earlier: Statistics) -> anomalies_pb2.Anomalies:
    """TFDV's own check for drift, on the columns that both days have in the same type."""
    compared = schema_pb2.Schema(string_domain=schema.string_domain)
    shared = _shared_columns(today, earlier)
    for feature in schema.feature:
        if feature.name in shared:
            compared.feature.append(feature)
            comparator = compared.feature[-1].drift_comparator
            if feature.type == schema_pb2.FLOAT:
                comparator.jensen_shannon_divergence.threshold = _DIVERGENCE
            else:
                comparator.infinity_norm.threshold = _LARGEST_CHANGE
    now, then = Statistics(), Statistics()
    now.datasets.add(num_examples=today.datasets[0].num_examples, features=[a for a, _ in shared.values()])
    then.datasets.add(num_examples=earlier.datasets[0].num_examples, features=[b for _, b in shared.values()])
    return tfdv.validate_statistics(now, compared, previous_statistics=then)


def describe(
    found: anomalies_pb2.Anomalies, today: Statistics, earlier: Statistics, config: Config
) -> list[dict[str, Any]]:
    """The `anomalies` of metrics.json, each with its column, kind, description and whether it refuses."""
    drifted = {
        info.path.step[0]
        for info in found.drift_skew_info
        if any(measured.value > measured.threshold for measured in info.drift_measurements)
    }
    return [
        {
            "column": name,
            "kind": kind,
            "description": f"Compared with the logs of the model in service, the column {name!r} {change}.",
            # A constant feature is of no use to the incumbent either, so the gate sees no loss.
            # The gate has checks of its own for the predictions.
            "refuses": kind == "constant" and name not in config.tasks,
        }
        for name, (now, then) in _shared_columns(today, earlier).items()
        for kind, change in _changes(now, then, name in drifted, config)
    ]


def _changes(now: Column, then: Column, drifted: bool, config: Config) -> Iterator[tuple[str, str]]:
    """The kind of a column's change and a phrase for it, if there is one. `drifted` is TFDV's finding."""
    if _missing(now) - _missing(then) > _MORE_MISSING:
        yield "missing", f"is missing in {_missing(now):.0%} of the rows, up from {_missing(then):.0%}"
    elif not (_present(now) and _present(then)):
        return
    elif _name(now) not in config.inputs:
        if change := _rate_change(now, then):
            yield "rate", change
    elif not drifted or (_is_constant(now) and _is_constant(then)):  # The weekday differs from day to day.
        return
    elif _is_constant(now):
        yield "constant", "has become constant"
    elif _is_constant(then):
        yield "drift", "is no longer constant"
    elif now.type != Column.FLOAT:
        yield "drift", f"has other values: the share of some has moved by over {_LARGEST_CHANGE:.0%}"
    elif change := _moment_change(now.num_stats, then.num_stats):
        yield "drift", change


def _is_constant(column: Column) -> bool:
    if column.type == Column.FLOAT:
        return column.num_stats.min == column.num_stats.max
    return sum(bool(bucket.label) for bucket in column.string_stats.rank_histogram.buckets) == 1


def _moment_change(now: statistics_pb2.NumericStatistics, then: statistics_pb2.NumericStatistics) -> str:
    shift, stretch = (now.mean - then.mean) / then.std_dev, now.std_dev / then.std_dev
    if abs(shift) > _SHIFT:
        return f"has {'risen' if shift > 0 else 'fallen'} by {abs(shift):.1f} standard deviations"
    return "" if 1 / _STRETCH < stretch < _STRETCH else f"is spread {stretch:.1f} times as widely"


def _rate_change(now: Column, then: Column) -> str:
    (hits, rows), (earlier_hits, earlier_rows) = (
        (_present(c) - c.num_stats.num_zeros, _present(c)) for c in (now, then)
    )
    rate, earlier = hits / rows, earlier_hits / earlier_rows
    # The standard error of the difference is sqrt(p / n1 + p / n2), for a small pooled rate p.
    error = math.sqrt((hits + earlier_hits) / (rows * earlier_rows))
    changed = max(rate, earlier) > 2 * min(rate, earlier) and abs(rate - earlier) > _RATE_ERRORS * error
    return f"has feedback in {rate:.2%} of its rows, where it had {earlier:.2%}" if changed else ""


def _shared_columns(today: Statistics, earlier: Statistics) -> dict[str, tuple[Column, Column]]:
    """Today's and the earlier statistics of each column that both have in the same type."""
    then = {(_name(column), column.type): column for column in earlier.datasets[0].features}
    return {
        _name(c): (c, then[_name(c), c.type])
        for c in today.datasets[0].features
        if (_name(c), c.type) in then
    }


def _name(column: Column) -> str:
    return column.path.step[0]


def _rows(column: Column) -> int:
    return (
        column.num_stats if column.type == Column.FLOAT else column.string_stats
    ).common_stats.tot_num_values


def _present(column: Column) -> int:
    if column.type == Column.FLOAT:
        return _rows(column) - max(
            (histogram.num_nan for histogram in column.num_stats.histograms), default=0
        )
    return _rows(column) - round(
        sum(b.sample_count for b in column.string_stats.rank_histogram.buckets if not b.label)
    )


def _missing(column: Column) -> float:
    return 1 - _present(column) / _rows(column)
