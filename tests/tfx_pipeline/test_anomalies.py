"""Two days' samples go through TFDV, as they do in the pipeline's three steps, and are compared."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics import stats_impl

from drem_tf.data.logs import load
from drem_tf.data.simulator import simulate
from tests.beam import tables
from tfx_pipeline import data_checks, sampling

CONFIG = simulate(10, tasks=2).config


def table_of(day):
    return simulate(1000, (5, 8), tasks=2, shown=4, days=(day, day + 1), first_request=1000 * day).table


def statistics_of(table):
    requests = sampling.of(load(table, CONFIG), 1)
    offsets = pa.array(requests.offsets, pa.int32())
    lists = [pa.ListArray.from_arrays(offsets, column.combine_chunks()) for column in requests.table.columns]
    batch = pa.RecordBatch.from_arrays(lists, requests.table.column_names)
    return stats_impl.generate_statistics_in_memory(batch, sampling.OPTIONS)


@pytest.fixture(scope="module")
def earlier():
    return data_checks.of_model_columns(statistics_of(table_of(0)), CONFIG)


def blank(share):
    return lambda values: pa.array(values, mask=np.arange(len(values)) < share * len(values))


@pytest.mark.parametrize(
    ("column", "change", "expected"),
    [
        ("duration", lambda values: np.append(values[1:], 1e9), None),
        ("duration", lambda values: 1000 * values, ("drift", "has risen by", False)),
        ("duration", np.ones_like, ("constant", "has become constant", True)),
        ("pctr", lambda values: values / 10, ("drift", "has fallen by", False)),
        ("category", lambda values: np.full(len(values), "other"), ("constant", "has become constant", True)),
        (
            "category",
            lambda values: np.where(values < np.sort(values)[-2000], "a", "b"),
            ("drift", "other values", False),
        ),
        ("category", blank(0.3), ("missing", "in 30% of the rows, up from 0%", False)),
        ("duration", blank(1), ("missing", "in 100% of the rows", False)),
        ("click", lambda values: 0 * values, ("rate", "has feedback in 0.00% of its rows", False)),
    ],
)
def test_a_changed_column_is_named_and_no_other(earlier, column, change, expected):
    table = table_of(1)
    today = statistics_of(tables.replaced(table, column, change(table[column].to_numpy())))
    watched = data_checks.of_model_columns(today, CONFIG)
    found = data_checks.validate(watched, tfdv.infer_schema(today, infer_feature_shape=False), earlier)
    described = data_checks.describe(found, watched, earlier, CONFIG)
    assert [(a["column"], a["kind"], a["refuses"]) for a in described] == (
        [(column, *expected[::2])] if expected else []
    )
    assert all(expected[1] in anomaly["description"] for anomaly in described)
