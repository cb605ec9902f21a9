import numpy as np
import pyarrow as pa
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from drem_tf.config import Config
from drem_tf.data.logs import load
from tfx_pipeline import tf_examples

CONFIG = Config.parse(
    {"data": {"request": "запрос"}, "tasks": {"p click": {}}, "features": {"categorical": ["类别"]}}
)
ROWS = st.lists(
    st.tuples(
        st.sampled_from("abcd"), st.none() | st.floats(0, 1, width=32), st.none() | st.text(max_size=3)
    ),
    min_size=1,
    max_size=12,
)


def requests_of(rows):
    types = pa.string(), pa.float32(), pa.string()
    arrays = [pa.array(values, type) for values, type in zip(zip(*rows, strict=True), types, strict=True)]
    return load(pa.table(arrays, ["запрос", "p click", "类别"]), CONFIG)


@given(ROWS)
def test_requests_come_back_as_they_were(rows):
    requests = requests_of(rows)
    decoded = tf_examples.decode(tf_examples.encode(requests), CONFIG)
    assert decoded.table.schema == requests.table.schema
    np.testing.assert_equal(decoded.offsets, requests.offsets)
    np.testing.assert_equal(decoded.table.to_pydict(), requests.table.to_pydict())


def test_an_example_has_a_value_for_every_item_under_the_users_own_names():
    [record] = tf_examples.encode(requests_of([("a", 0.25, None), ("a", None, "x\ny")]))
    features = tf.train.Example.FromString(record).features.feature
    assert list(features["запрос"].bytes_list.value) == [b"a", b"a"]
    items = dict(zip(features["类别"].bytes_list.value, features["p click"].float_list.value, strict=True))
    np.testing.assert_equal(items, {b"": 0.25, b"x\ny": np.nan})


def test_a_number_that_was_stored_as_a_category_is_still_a_number():
    records = tf_examples.encode(requests_of([("a", 0.5, "3"), ("b", 0.5, None)]))
    config = CONFIG.replace(data={"position": "类别"}, features={"categorical": []})
    np.testing.assert_equal(np.sort(tf_examples.decode(records, config).numbers("类别")), [3, np.nan])


def test_columns_that_the_config_lacks_are_read_on_request_if_they_are_there():
    records = tf_examples.encode(requests_of([("a", 0.5, "x")]))
    narrow = CONFIG.replace(features={"categorical": []})
    assert "类别" not in tf_examples.decode(records, narrow).table.column_names
    assert tf_examples.decode(records, narrow, also=["类别", "absent"]).text("类别").to_pylist() == ["x"]


def test_chunks_are_bounded_and_can_be_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(tf_examples, "_PARSED_BYTES", 1000)
    monkeypatch.setattr("drem_tf.data.grouping.SHARD_ROWS", 499)
    (source := tmp_path / "logs.csv").touch(0o600)
    requests = requests_of([(str(n // 2), 0.5, "x") for n in range(1200)])
    tf_examples.write(tf_examples.encode(requests), str(tmp_path), "train", 0, str(source))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("Split-train/*")] == [0o600]
    chunks = tf_examples.ExampleReader(tf_examples.files_in(str(tmp_path / "Split-train")), CONFIG)
    assert [len(chunk) for chunk in chunks] == [len(chunk) for chunk in chunks] == [250, 250, 100]
