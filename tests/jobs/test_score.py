import datetime
import decimal
import gzip
import json
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from drem_tf import serving
from drem_tf.cli.main import main
from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.errors import InputError
from drem_tf.io import reader, writer
from drem_tf.jobs.score import load, score

CONFIG = Config.parse(
    {
        "data": {"request": "request", "user": "user", "shown": "shown"},
        "tasks": {"pctr": {"label": "click"}, "pltr": {"label": "like"}},
    }
)


class CentredSum:
    """Stands in for an export. Like one, it scores an item against the rest of its request."""

    folder, refused = "model", False
    config = CONFIG

    def __init__(self, folder, weights):
        pass

    def __call__(self, requests):
        return self.explain(requests)[0].sum(axis=1)

    def respelled(self, requests):
        return requests, {}

    def explain(self, requests):
        values = np.nan_to_num(np.stack([requests.numbers(name) for name in CONFIG.tasks], axis=1))
        means = np.add.reduceat(values, requests.offsets[:-1]) / requests.sizes[:, None]
        return (values - means[requests.segment_ids]).astype("f4"), np.zeros(len(values), "f4")


@pytest.fixture(autouse=True)
def model(monkeypatch):
    monkeypatch.setattr(serving, "ServedModel", CentredSum)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"request": rng.integers(40, size=300), "pctr": rng.random(300), "pltr": rng.random(300)}
    )


def assert_scored(found, frame):
    total = frame.pctr + frame.pltr
    np.testing.assert_allclose(found.score, total - total.groupby(frame.request).transform("mean"), atol=1e-6)
    assert found["rank"].tolist() == total.groupby(frame.request).rank(ascending=False).tolist()
    np.testing.assert_allclose(found[list(frame)].astype(float), frame, rtol=1e-9)


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.csv.gz", "out.tsv", "out.jsonl"])
@pytest.mark.parametrize("source", ["in.parquet", "in.csv"])
def test_rows_keep_their_order_through_batches_and_shards(tmp_path, monkeypatch, frame, source, name):
    monkeypatch.setattr(grouping, "SHARD_ROWS", 50)
    monkeypatch.setattr(reader, "BATCH_ROWS", 128)
    (frame.to_csv if "csv" in source else frame.to_parquet)(tmp_path / source, index=False)
    out = tmp_path / "new folder" / name
    score("model", tmp_path / source, out)
    if "sv" in name:
        found = pd.read_csv(out, sep="\t" if "tsv" in name else ",")
    else:
        found = pd.read_parquet(out) if "parquet" in name else pd.read_json(out, lines=True)
    assert list(found) == [*frame, "score", "rank"]
    assert_scored(found, frame)
    assert [path.name for path in out.parent.iterdir()] == [name]


def test_files_with_different_columns_make_one_table(tmp_path, frame):
    (tmp_path / "in").mkdir()
    frame[:100].to_parquet(tmp_path / "in" / "a.parquet", index=False)
    later = frame[100:].astype({"request": "int32"}).assign(note="x").rename(columns={"pctr": "PCTR "})
    later.iloc[:, ::-1].to_parquet(tmp_path / "in" / "b.parquet", index=False)
    score("model", tmp_path / "in", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert_scored(found, frame)
    assert found.note.tolist() == [None] * 100 + ["x"] * 200


def test_other_parquet_columns_keep_their_types(tmp_path):
    table = pa.table(
        {
            "request": pa.array([2**64 - 1, 2**64 - 1, 2**64 - 2], pa.uint64()),
            "pctr": [0.1, None, 0.3],
            "pltr": [0.5, 0.25, float("1e-30")],
            "at": pa.array([1, None, 3], pa.timestamp("ns", "Asia/Tokyo")),
            "day": [datetime.date(2024, 2, 1)] * 3,
            "embedding": [[1.0], [], None],
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        }
    )
    pq.write_table(table, tmp_path / "in.parquet", version="2.6")
    score("model", tmp_path / "in.parquet", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet")
    assert found.select(table.column_names).equals(pq.read_table(tmp_path / "in.parquet"))
    assert found["rank"].to_pylist() == [1, 2, 1]


def test_csv_cells_come_back_as_written(tmp_path):
    lines = ["request,pctr,pltr,note,zip", '007,0.50,1e-3,"a, ""b""\nc",01234', "007,,0.7,=1+1,1.10"]
    (tmp_path / "in.csv").write_text("\n".join(lines) + "\n")
    score("model", tmp_path / "in.csv", tmp_path / "out.csv.gz")
    written = gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode()
    assert all(f"{line}," in written for line in lines)
    score("model", tmp_path / "in.csv", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["request"], found["pctr"], found["zip"]) == (["007"] * 2, [0.5, None], ["01234", "1.10"])


def test_json_values_come_back_as_written(tmp_path):
    row = {"request": 2**64 - 1, "pctr": 0.1, "pltr": 0.2, "at": "2024-02-01T10:00:00Z", "tags": [1, 2]}
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    score("model", tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == row | {"score": 0, "rank": 1}


def test_json_that_no_type_would_hold_comes_back_as_written(tmp_path):
    rows = [
        {"code": "01-02-03", "big": 10**30 + 1, "any": 1, "meta": {"at": "2024-02-01T10:00:00+02:00"}},
        {"code": "04-05-06", "big": 0.5, "any": "é\n", "meta": {"ids": [2**64 - 1, -1]}},
    ]
    rows = [{"request": "a", "pctr": 0.1, "pltr": 0.25 * at, **row} for at, row in enumerate(rows)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name in "out.jsonl", "out.parquet", "out.csv":
        score("model", tmp_path / "in.jsonl", tmp_path / name)
    found = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [{key: row[key] for key in rows[0]} for row in found] == rows
    typed = pq.read_table(tmp_path / "out.parquet").to_pylist()[0]
    assert (typed["code"], typed["big"], typed["meta"]["at"]) == (
        "01-02-03",
        str(10**30 + 1),
        rows[0]["meta"]["at"],
    )
    assert [json.loads(cell) for cell in pd.read_csv(tmp_path / "out.csv").meta] == [
        row["meta"] for row in rows
    ]


@pytest.mark.parametrize("index", ["request", "rank", pd.RangeIndex(7, 307, name="row")])
def test_a_frames_index_and_types_come_back_from_parquet(tmp_path, frame, index):
    frame = frame.assign(rank=3, big=pd.array([2**62 + 1, None] * 150, "Int64")).set_index(index)
    frame.to_parquet(tmp_path / "in.parquet")
    score("model", tmp_path / "in.parquet", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert found.index.tolist() == frame.index.tolist()
    assert found.big.equals(frame.big)
    assert found["rank"].min() == 1


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.xz"])
def test_any_type_can_be_written_as_text(tmp_path, name):
    values = {
        "at": (
            pa.array([1_700_000_000_000_000_001], pa.timestamp("ns", "+09:00")),
            "2023-11-14 22:13:20.000000001+00:00",
        ),
        "day": ([datetime.date(2024, 2, 1)], "2024-02-01"),
        "clock": ([datetime.time(1, 2)], "01:02:00.000000"),
        "wait": ([datetime.timedelta(seconds=61)], "0:01:01"),
        "key": ([bytes(15) + b"\xff"], "00000000-0000-0000-0000-0000000000ff"),
        "kind": (pa.array(['a"\t']).dictionary_encode(), 'a"\t'),
        "price": ([decimal.Decimal("1.50")], 1.5),
        "nothing": (pa.nulls(1), None),
    }
    table = pa.table({"request": [1], "pctr": [1.0], "pltr": [0.5]} | {n: v for n, (v, _) in values.items()})
    feather.write_feather(table, tmp_path / "in.feather")
    score("model", tmp_path / "in.feather", out := tmp_path / name)
    if "csv" in name:
        found = pd.read_csv(out).replace({np.nan: None}).iloc[0]
    else:
        found = json.loads(lzma.decompress(out.read_bytes()))
    assert {key: found[key] for key in values} == {key: text for key, (_, text) in values.items()}


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_row_per_request_comes_back_as_a_row_per_candidate(tmp_path, frame, suffix):
    frame = frame.assign(item=frame.index).sort_values("request", kind="stable", ignore_index=True)
    lists = frame.groupby("request").agg(list).reset_index().assign(history=[[1, 2]] * 40)
    path = tmp_path / f"in.{suffix}"
    lists.to_parquet(path) if suffix == "parquet" else lists.to_json(
        path, "records", lines=True, double_precision=15
    )
    score("model", path, tmp_path / "out.jsonl")
    found = pd.read_json(tmp_path / "out.jsonl", lines=True)
    assert_scored(found, frame)
    assert found.history.tolist() == [[1, 2]] * 300
    in_memory = load("model").score(lists)
    assert (in_memory.index.tolist(), in_memory["rank"].tolist()) == (
        frame.request.tolist(),
        found["rank"].tolist(),
    )


def test_a_first_file_of_lists_may_have_no_rows(tmp_path, frame):
    lists = pa.Table.from_pandas(frame.groupby("request").agg(list).reset_index())
    (tmp_path / "in").mkdir()
    for name, table in ("a", lists[:0]), ("b", lists):
        feather.write_feather(table, tmp_path / f"in/{name}.feather")
    score("model", tmp_path / "in", tmp_path / "out.csv")
    assert len(pd.read_csv(tmp_path / "out.csv")) == len(frame)


def test_a_frame_is_scored_in_its_own_order_and_with_its_own_index(frame):
    frame.index = frame.index[::-1] * 2
    model = load("model")
    assert_scored(frame.join(model.score(frame)), frame)
    assert model.score(frame.set_index("request")).index.tolist() == frame.request.tolist()
    assert model.score(pa.Table.from_pandas(frame), explain=True).column_names[-1] == "remainder"
    assert repr(model) == "<drem_tf model of pctr, pltr at model>"


@pytest.mark.parametrize("name", ["out.feather", "out.parquet"])
def test_pandas_categories_and_periods_are_handed_back(tmp_path, frame, name):
    frame = frame.assign(city=frame.index.astype(str), month=pd.Period("2024-01"), tags=[["a"]] * len(frame))
    (tmp_path / "in").mkdir()
    for at in 0, 150:
        frame[at : at + 150].astype({"city": "category"}).to_parquet(tmp_path / f"in/{at}.pq", index=False)
    score("model", tmp_path / "in", tmp_path / name)
    found = (pd.read_feather if "feather" in name else pd.read_parquet)(tmp_path / name)
    assert (list(found.city), list(found.month)) == (list(frame.city), list(frame.month))


def test_requests_that_have_merged_are_not_scored(frame):
    with pytest.raises(InputError, match="several users"):
        load("model").score(frame.assign(user=frame.index))


def test_times_show_merged_requests_where_no_user_does_and_need_not_be_readable(tmp_path, monkeypatch, frame):
    monkeypatch.setattr(CentredSum, "config", CONFIG.replace(data={"time": "day"}))
    merged = frame.assign(day=np.where(frame.index % 2, "2024-03-01", "2024-03-02"))
    merged.to_csv(tmp_path / "in.csv")
    with pytest.raises(InputError, match=r"distant times.*an id of its own"):
        load("model").score(merged)
    with pytest.raises(InputError, match="distant times"):
        score("model", tmp_path / "in.csv", tmp_path / "out.csv")
    for day in "2024-03-01", "01/02/2024", "soon", np.where(frame.request % 2, 31032024, 1042024):
        assert_scored(frame.join(load("model").score(frame.assign(day=day))), frame)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_training_logs_encoding_is_used_only_where_it_is_needed(tmp_path, monkeypatch, frame, encoding):
    monkeypatch.setattr(CentredSum, "config", CONFIG.replace(data={"encoding": "cp1252"}))
    frame.assign(city="Köln").to_csv(tmp_path / "in.csv", encoding=encoding)
    score("model", tmp_path / "in.csv", tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv").city) == {"Köln"}


@pytest.mark.parametrize("name", ["full.csv", "full.jsonl.gz", "full.parquet"])
def test_a_full_disk_gets_a_message(tmp_path, frame, name):
    frame.to_csv(tmp_path / "in.csv")
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(InputError, match="no space left"):
        score("model", tmp_path / "in.csv", tmp_path / name)


def test_an_interruption_leaves_earlier_output_intact(tmp_path, monkeypatch, frame):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "_csv_lines", interrupt)
    frame.to_csv(tmp_path / "in.csv")
    (out := tmp_path / "out.csv").write_text("earlier")
    assert main(["score", "--model", "model", "--data", f"{tmp_path}/in.csv", "--out", str(out)]) == 130
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)


def test_an_existing_score_is_kept_under_another_name(tmp_path, frame, caplog):
    frame.assign(Score=7.0, rank=9, input_rank=8).to_parquet(tmp_path / "in.parquet")
    score("model", tmp_path / "in.parquet", tmp_path / "out.parquet", explain=True)
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert_scored(found, frame)
    assert found.loc[0, ["input_Score", "input_input_rank", "input_rank"]].tolist() == [7, 9, 8]
    assert "kept as 'input_Score'" in caplog.text
    np.testing.assert_allclose(found.share_pctr + found.share_pltr + found.remainder, found.score, atol=1e-6)


def test_tied_items_get_different_ranks(tmp_path):
    (tmp_path / "in.csv").write_text("request,pctr,pltr\n" + "a,0.5,0.5\n" * 3)
    score("model", tmp_path / "in.csv", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["rank"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("request,pctr\na,0.5\n", "out.csv", "no column 'pltr'"),
        ("request,pctr,pltr\na,0.5,50\n", "out.csv", "row 1, column 'pltr'"),
        ("request,pctr,pltr\n", "out.csv", "holds no rows"),
        ("request,pctr,pltr\na,0.5,0.5\n", "out.xlsx", "must end in"),
    ],
)
def test_a_refusal_leaves_earlier_output_intact(tmp_path, text, name, message):
    (tmp_path / "in.csv").write_text(text)
    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match=message):
        score("model", tmp_path / "in.csv", tmp_path / name)
    assert (tmp_path / name).read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(("pattern", "name"), [("", "out.csv"), ("", "a/out.parquet"), ("/*.csv", "out.csv")])
def test_scores_are_not_written_among_the_files_to_be_scored(tmp_path, frame, pattern, name):
    frame.to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match="one of the files to be scored"):
        score("model", f"{tmp_path}{pattern}", tmp_path / name)
    score("model", f"{tmp_path}/i*.csv", tmp_path / name)


def test_the_advice_on_an_ambiguous_number_can_be_followed(tmp_path, capfd):
    (tmp_path / "in.csv").write_text("request;pctr;pltr\na;1,000;0\na;0;0\n")
    words = ["score", "--model", "model", "--data", f"{tmp_path}/in.csv", "--out", f"{tmp_path}/out.parquet"]
    assert main(words) == 2
    assert "--decimal" in capfd.readouterr().err
    assert main([*words, "--decimal", ","]) == 0
    assert pd.read_parquet(tmp_path / "out.parquet").score.tolist() == [0.5, -0.5]
