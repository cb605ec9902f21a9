import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.data.categories import Vocabulary
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import reader


def conformed(values, task=None, respell=False, **sections):
    """The column `x`, used as the sections say."""
    data = {"request": "r", **sections.pop("data", {})}
    config = Config.parse({"data": data, "tasks": {"p": task or {}}, **sections})
    table = pa.table({"r": ["a"] * len(values), "p": [0.5] * len(values), "x": values})
    return columns.conform(table, columns.infer_formats(table, config), respell=respell)["x"].to_pylist()


@pytest.mark.parametrize(
    "values",
    [
        pa.array([3, None, -12], pa.int8()),
        pa.array([3.0, float("nan"), -12.0]),
        pa.array([3.0, None, -12.0], pa.float32()),
        pa.array([Decimal("3.00"), None, Decimal("-12.00")]),
        pa.array(["3", None, "-12"], pa.large_string()),
        pa.array(["3", None, "-12"]).dictionary_encode(),
        pa.array(["3.0", None, " -12"]),
    ],
)
def test_a_category_is_the_same_text_however_it_was_stored(values):
    assert conformed(values, respell=True, features={"categorical": ["x"]}) == ["3", "", "-12"]


def test_text_from_a_typed_file_is_left_as_it_is():
    values = ["1.0", " a", "True", "007"]
    assert conformed(values, features={"categorical": ["x"]}) == values


def test_ids_that_a_float_has_rounded_are_refused():
    with pytest.raises(InputError, match="too large to hold an id"):
        conformed([2.0**60], data={"item": "x"})


NOON = datetime.datetime(2024, 3, 25, 12, tzinfo=datetime.timezone.utc)


@pytest.mark.parametrize(
    "value",
    [
        NOON,
        NOON.replace(tzinfo=None),
        NOON.timestamp(),
        "1711368000",
        "2024-03-25 12:00",
        "2024-03-25T14:00:00+02:00",
        "2024-03-25T12:00:00.000Z",
        "2024/03/25 12:00:00",
        "25.03.2024 12:00",
        "25/03/2024 12:00",
        "3/25/2024 12:00 PM",
        "25-03-2024T12:00:00.000",
        "20240325T120000",
        "25 Mar 2024 12:00:00",
        "March 25, 2024 12:00",
    ],
)
def test_spellings_of_a_time(value):
    found = conformed([value, None], data={"time": "x"})
    np.testing.assert_array_equal(found, [NOON.timestamp(), np.nan])


def test_an_ambiguous_date_needs_its_format():
    with pytest.raises(InputError, match=r"'01/02/1970' is ambiguous.*data.time_format"):
        conformed(["01/02/1970"], data={"time": "x"})
    assert conformed(["01/02/1970"], data={"time": "x", "time_format": "%m/%d/%Y"}) == [86_400]
    assert conformed(["02/01/1970", "13/01/1970"], data={"time": "x"})[0] == 86_400
    with pytest.raises(InputError, match=r"row 2.*'soon' is not a time"):
        conformed(["2024-01-01", "soon"], data={"time": "x"})
    with pytest.raises(InputError, match=r"data.time_format"):
        conformed(["2024-01-01"], data={"time": "x", "time_format": "%Q"})


def days_in_order(tmp_path, days, suffix="csv", **data):
    """The places of the days, each in a file of its own, in the order in which they are read as times."""
    for place, day in enumerate(days):
        rows = pd.DataFrame({"r": [place], "p": 0.5, "t": day})
        getattr(rows, f"to_{suffix}")(tmp_path / f"{place}.{suffix}", index=False)
    config = {
        "data": {"request": "r", "time": "t", **data},
        "tasks": {"p": {}},
        "evaluation": {"slices": ["t"]},
    }
    requests = load(tmp_path, config)
    return [int(id) for id in requests.text("r").take(np.argsort(requests.times("t"))).to_pylist()]


@pytest.mark.parametrize(
    "days",
    [
        ["02/03/2024", "01/04/2024", "13/04/2024"],
        ["03/02/2024", "04/01/2024", "04/13/2024"],
        ["3/30/24", "3/31/24", "4/1/24"],
        ["2024-03-30", "31.03.2024", "2024.04.01"],
        [20240330, 20240331, 20240401],
        [1, 2.5, 30],
    ],
)
def test_one_order_of_day_and_month_holds_for_all_files(tmp_path, days):
    assert days_in_order(tmp_path, days) == [0, 1, 2]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_late_batch_shows_the_order_of_day_and_month_for_the_first(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2500)
    frame = pd.DataFrame({"r": range(5001), "p": 0.5, "t": ["02/01/1970"] * 5000 + ["01/13/1970"]})
    getattr(frame, f"to_{suffix}")(tmp_path / "a", index=False)
    requests = load(tmp_path / "a", {"data": {"request": "r", "time": "t"}, "tasks": {"p": {}}})
    assert set(requests.times("t") / 86_400) == {12, 31}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("days", "time_format"),
    [
        (["24/03/30", "24/03/31", "24/04/01"], "YMD"),
        (["30-03-24", "31-03-24", "01-04-24"], "DMY"),
        ([30032024, 31032024, 1042024], "%d%m%Y"),
        ([12302024, 12312024, 1012025], "%m%d%Y"),
        ([300324, 310324, 10424], "%d%m%y"),
        ([31.03, 1.04, 1.10], "%d.%m"),
        ([104, 3003, 3103], "number"),
    ],
)
def test_times_that_could_sort_in_two_ways_need_their_format(tmp_path, days, time_format, suffix):
    if suffix == "csv" and time_format == "%d.%m":
        days = [f"{day:05.2f}" for day in days]
    with pytest.raises(InputError, match=r"ambiguous.*data.time_format"):
        days_in_order(tmp_path, days, suffix)
    assert days_in_order(tmp_path, days, suffix, time_format=time_format) == [0, 1, 2]


def test_one_decimal_mark_holds_for_all_files(tmp_path):
    (tmp_path / "a.csv").write_text("r;p;x\na;1;1.250\n")
    (tmp_path / "b.csv").write_text("r;p;x\na;0,5;2\n")
    config = {"data": {"request": "r"}, "tasks": {"p": {}}, "features": {"numeric": ["x"]}}
    assert sorted(load(tmp_path, config).numbers("x")) == [2, 1250]


def test_the_decimal_mark_and_the_order_of_dates_are_found_within_structs(tmp_path):
    items = [{"p": "0,5", "t": "02/01/1970"}, {"p": "1", "t": "13/01/1970"}]
    pd.DataFrame({"r": ["a"], "items": [items]}).to_parquet(tmp_path / "a.parquet")
    requests = load(tmp_path / "a.parquet", {"data": {"request": "r", "time": "t"}, "tasks": {"p": {}}})
    assert dict(zip(requests.numbers("p"), requests.times("t") / 86_400, strict=True)) == {0.5: 1, 1: 12}


def test_an_ambiguous_number_needs_its_decimal_mark():
    numeric = {"numeric": ["x"]}
    with pytest.raises(InputError, match=r"data.decimal"):
        conformed(["1,250"], features=numeric)
    assert conformed(["1,250"], features=numeric, data={"decimal": ","}) == [1.25]
    assert conformed(["1,250"], features=numeric, data={"decimal": "."}) == [1250]


@pytest.mark.parametrize(
    ("value", "settings", "message"),
    [
        (-1, {"task": {"label": "x"}}, "not a label between 0 and 1"),
        (-0.1, {"task": {"variance": "x"}}, "negative variance"),
        (1.5, {"task": {"replicas": ["x"]}}, "outside"),
        (1.5, {"data": {"propensity": "x"}}, "propensity"),
        (1e300, {"features": {"numeric": ["x"]}}, "too large"),
        ("holdout", {"data": {"split": "x"}}, "not one of train, validation, test"),
        ("tall", {"features": {"numeric": ["x"]}, "evaluation": {"slices": ["x"]}}, "not a number"),
    ],
)
def test_values_are_checked_against_their_use(value, settings, message):
    with pytest.raises(InputError, match=f"row 1, column 'x'.*{message}"):
        conformed([value], **settings)


def test_one_column_may_serve_as_text_and_number(tmp_path):
    config = Config.parse(
        {
            "data": {"request": "r", "user": "r"},
            "tasks": {"p": {}},
            "features": {"numeric": ["x"]},
            "evaluation": {"slices": ["x"]},
        }
    )
    frame = pd.DataFrame({"r": [1, 1, 1], "p": [0.1, 0.2, 0.3], "x": [2.0, 2.5, None], "other": object()})
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    for source in frame, tmp_path / "a.csv":
        requests = load(source, config)
        order = np.argsort(requests.numbers("p"))
        assert requests.text("x").take(order).to_pylist() == ["2", "2.5", ""]
        np.testing.assert_array_equal(requests.numbers("x")[order], [2, 2.5, np.nan])
        assert requests.table["x"].type == pa.float32()  # As a served model's `examples` signature wants it.


def test_a_missing_prediction_is_neither_zero_nor_a_dropped_row(tmp_path):
    (tmp_path / "a.csv").write_text("r,p\na,\na,0\na,1\na,NaN\n")
    requests = load(tmp_path / "a.csv", Config.parse({"data": {"request": "r"}, "tasks": {"p": {}}}))
    np.testing.assert_array_equal(np.sort(requests.numbers("p")), [0, 1, np.nan, np.nan])
    assert np.isfinite(requests.logits).sum() == 2


def test_a_zoned_time_is_the_same_category_in_any_zone():
    known = "2024-01-02 00:00:00.000000000+0900"
    spellings = ["2024-01-02 00:00:00+09:00", "2024-01-01T15:00:00.000Z", "2024-01-01 15:00:00+00:00"]
    values, _ = Vocabulary([known]).match(pa.array([*spellings, "2024-01-02T00:00:00Z"]))
    assert values.to_pylist() == [known] * 3 + ["2024-01-02T00:00:00Z"]
