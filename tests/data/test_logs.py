"""Grouping, splits and counts, through `Logs`."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drem_tf.config import MAX_ITEMS, Config
from drem_tf.data import grouping, splits
from drem_tf.data.hashing import hash_text
from drem_tf.data.logs import Logs, load
from drem_tf.data.table_counts import TableCounts
from drem_tf.errors import InputError
from drem_tf.io import reader

CONFIG = Config.parse({"data": {"request": "r", "item": "item"}, "tasks": {"p": {"label": "y"}}})


def table(requests, items=5):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(requests), items))
    return pd.DataFrame({"r": ids, "item": np.arange(len(ids)), "p": rng.random(len(ids)), "y": 0})


def split_ids(frame, **data):
    with Logs(frame, CONFIG.replace(data=data)) as logs:
        return [
            sorted(int(id) for chunk in logs.split(name) for id in chunk.first("r").to_pylist())
            for name in splits.SPLITS
        ]


ROW = st.tuples(
    st.sampled_from("abc"), st.sampled_from("xy"), st.sampled_from([0, 0.5, np.nan]), st.booleans()
)


@given(st.lists(ROW, min_size=1, max_size=30), st.randoms())
def test_grouping_does_not_depend_on_the_order_of_rows(rows, random):
    first, second = (
        load(pd.DataFrame(order, columns=["r", "item", "p", "y"]), CONFIG)
        for order in (rows, random.sample(rows, len(rows)))
    )
    assert first.table.to_pandas().equals(second.table.to_pandas())
    assert first.text("r").equals(first.first("r").take(first.segment_ids))
    ids = [row[0] for row in rows]
    assert dict(zip(first.first("r").to_pylist(), first.sizes, strict=True)) == {r: ids.count(r) for r in ids}


@given(st.lists(st.text(max_size=30), min_size=2, unique=True))
def test_a_hash_depends_on_its_own_text_alone(texts):
    keys = hash_text(pa.array(texts))
    assert len(set(keys)) == len(texts)
    assert keys.tolist() == [hash_text(pa.array([text]))[0] for text in texts]
    assert hash_text(pa.array(texts).slice(1)).tolist() == keys[1:].tolist()


def test_hashes_never_change():
    assert hash_text(pa.array(["", "request-000017"])).tolist() == [
        16294208416658607535,
        13112288909222125723,
    ]


def test_spilling_to_disk_changes_nothing(monkeypatch):
    frame = table(400).assign(t=lambda f: f.r % 37)
    whole, expected = load(frame, CONFIG), split_ids(frame, time="t")
    monkeypatch.setattr(grouping, "SHARD_ROWS", 300)
    monkeypatch.setattr(reader, "BATCH_ROWS", 170)
    with Logs(frame, CONFIG) as logs:
        assert len(list(logs.all())) == 7
        assert logs.table_counts == TableCounts.of(whole)
        for _ in range(2):
            keys = [zip(c.row_keys, c.numbers("p"), strict=True) for c in logs.all()]
            assert {row for chunk in keys for row in chunk} == set(
                zip(whole.row_keys, whole.numbers("p"), strict=True)
            )
    assert split_ids(frame, time="t") == expected


def test_chunks_do_not_depend_on_the_form_of_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "SHARD_ROWS", 300)
    frame = table(400)
    frame.assign(note="a long remark " * 9)[::-1].to_csv(tmp_path / "wide.csv", sep=";", index=False)
    frame.to_csv(tmp_path / "small.csv.gz", index=False)
    found = []
    for source in frame, tmp_path / "wide.csv", tmp_path / "small.csv.gz":
        with Logs(source, CONFIG) as logs:
            found.append([chunk.table.to_pydict() for chunk in logs.split("train")])
    assert found[0] == found[1] == found[2]
    assert {len(chunk["p"]) for chunk in found[0][:-1]} == {300}


@pytest.mark.parametrize("shard_rows", [10**6, 20_000])
def test_a_huge_request_is_refused_by_column_and_id(monkeypatch, shard_rows):
    monkeypatch.setattr(grouping, "SHARD_ROWS", shard_rows)
    with pytest.raises(InputError, match="Request '0' in column 'r' has at least 60,000 rows"):
        Logs(table(1, 60_000), CONFIG)
    assert load(table(1, MAX_ITEMS), CONFIG).sizes.tolist() == [MAX_ITEMS]


def test_splits_by_hash_hold_whole_requests_and_last_as_the_table_grows():
    small, large = split_ids(table(100)), split_ids(table(5000))
    assert sorted(functools.reduce(list.__add__, large)) == list(range(5000))
    np.testing.assert_allclose([len(ids) / 5000 for ids in large], [0.8, 0.1, 0.1], atol=0.015)
    assert small == [[id for id in ids if id < 100] for ids in large]


@pytest.mark.parametrize("days", [None, 1, 3])
def test_the_shares_hold_for_many_more_requests_than_are_sampled(days):
    frame = table(200_000, items=2).assign(t=lambda rows: rows.r % (days or 1))
    with Logs(frame, CONFIG.replace(data={"time": days and "t"})) as logs:
        shares = [sum(map(len, logs.split(name))) / 200_000 for name in splits.SPLITS]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.005)


def test_splits_by_time_follow_each_requests_first_time():
    frame = table(100)
    frame["t"] = frame.r + 1000 * frame.duplicated("r") * frame.p
    frame.loc[frame.r == 0, "t"] = np.nan
    assert split_ids(frame, time="t") == [list(range(80)), list(range(80, 90)), list(range(90, 100))]


def test_a_time_that_is_also_a_slice_and_has_one_value_still_splits():
    config = CONFIG.replace(data={"time": "day"}, evaluation={"slices": ["day"]})
    with Logs(table(100).assign(day="2024-03-25"), config) as logs:
        assert [sum(map(len, logs.split(name))) for name in splits.SPLITS] == [80, 10, 10]


@pytest.mark.parametrize(
    "marks", [("train", "Valid", "TEST"), ("train", "train", "test"), ("train", "val", "val")]
)
def test_a_split_column_is_obeyed_and_what_it_lacks_comes_from_train(marks):
    frame = table(300).assign(s=lambda f: np.array(marks)[f.r % 3])
    found = split_ids(frame, split="s")
    assert all(found) and sum(map(len, found)) == 300
    for index, prefix in (1, "val"), (2, "test"):
        if marked := sorted(set(frame.r[frame.s.str.lower().str.startswith(prefix)])):
            assert found[index] == marked


@pytest.mark.parametrize("requests", range(3, 12))
def test_no_split_of_a_small_table_is_empty(requests):
    assert all(split_ids(table(requests)))


@pytest.mark.parametrize(
    ("frame", "data", "message"),
    [
        (table(2), {}, "too small to split"),
        (table(50).assign(s="test"), {"split": "s"}, "marked as train in column 's'"),
        (table(50).assign(s=["train", "test"] * 125), {"split": "s"}, "more than one split"),
        (table(50, 1), {}, "no pairs.*its own value in column 'r'"),
        (table(50).assign(p=0.5), {}, "no pairs.*are equal"),
    ],
)
def test_a_table_that_cannot_be_split_is_refused(frame, data, message):
    with pytest.raises(InputError, match=message):
        split_ids(frame, **data)


def test_ids_that_start_again_are_refused_until_the_request_names_the_day_too():
    frame = pd.concat([table(30).assign(day=day, user=lambda f: f.r + 100 * f.day) for day in range(10)])
    frame.loc[frame.item % 7 == 0, "user"] = None
    with pytest.raises(InputError, match=r"Request '\d+' in column 'r' has several users.*data.request"):
        load(frame, CONFIG.replace(data={"user": "user"}))
    config = CONFIG.replace(data={"request": ["day", "r"], "user": "user", "time": "day"})
    with Logs(frame, config) as logs:
        assert logs.table_counts.requests == 300
        assert {day for chunk in logs.split("test") for day in chunk.times("day")} == {9}


@pytest.mark.parametrize("days", [2, 10])
def test_times_show_ids_that_start_again_where_no_user_does(days):
    frame = pd.concat([table(30).assign(t=lambda f, day=day: 86_400 * day + 60 * f.r) for day in range(days)])
    with pytest.raises(InputError, match=r"Request '\d+' in column 'r'.* distant times.*data.request"):
        load(frame, CONFIG.replace(data={"time": "t"}))
    assert len(load(frame, CONFIG.replace(data={"time": "t", "request": ["t", "r"]}))) == 30 * days


def test_a_request_whose_rows_have_times_of_their_own_is_one_request():
    frame = table(30, 6)
    row = frame.groupby("r").cumcount()
    pages, week, missing = 3600 * frame.r + 60 * (row // 3), 86_400 * row + frame.r, np.nan
    for times in pages, week, missing:
        assert len(load(frame.assign(t=times), CONFIG.replace(data={"time": "t"}))) == 30


def test_times_in_two_units_are_refused():
    frame, config = table(30), CONFIG.replace(data={"time": "t"})
    seconds = 1_700_000_000 + frame.r
    with pytest.raises(InputError, match=r"several units, such as 17\d{8} and 17\d{11} "):
        load(frame.assign(t=seconds.where(frame.r > 9, 1000 * seconds)), config)
    for one_unit in (1000 * seconds).where(frame.r > 9, 0), 10**9 * frame.r**2:
        assert len(load(frame.assign(t=one_unit), config)) == 30


def test_the_parts_of_an_id_never_run_together():
    frame = pd.DataFrame({"a": ["1 + 2", "1", "1 +"], "b": ["3", "2 + 3", "2 + 3"], "p": 0.5})
    assert len(load(frame, {"data": {"request": ["a", "b"]}, "tasks": {"p": {}}})) == 3


@pytest.mark.parametrize(
    ("task", "pairs"), [({"weight": -1}, 9), ({"weight": 0, "max_loss": 0.01}, 9), ({"weight": 0}, 0)]
)
def test_a_task_to_avoid_or_with_only_a_limit_has_pairs(task, pairs):
    config = CONFIG.replace(tasks={"p": {"label": "y", **task}, "flat": {}})
    assert TableCounts.of(load(table(9).assign(flat=0.5), config)).requests_with_a_pair == pairs


def test_what_is_odd_in_a_table_is_counted():
    frame = pd.DataFrame(
        {
            "r": list("aaabbc"),
            "item": ["x", "x", "y", None, None, "x"],
            "p": [0, 1, 0.5, 0.5, None, 0.2],
            "y": [1, 0, None, None, 0, 0],
        }
    )
    table_counts = TableCounts.of(load(frame, CONFIG))
    assert table_counts.to_dict() == {
        "rows": 6,
        "requests": 3,
        "longest_request": 3,
        "one_item_requests": 1,
        "requests_with_a_pair": 1,
        "repeated_items": 1,
        "shown_rows": 4,
        "missing": {"item": 2, "p": 1, "y": 2},
        "exactly_0_or_1": {"p": 2},
        "ordered_requests": {"p": 1},
    }
    assert (
        TableCounts.of(load(frame[:3], CONFIG)).merge(TableCounts.of(load(frame[3:], CONFIG))) == table_counts
    )
