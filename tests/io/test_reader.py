"""Files as people bring them: the same rows as from a clean file, or a refusal that names the cause."""

import bz2
import gzip
import io
import pickle
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import reader

CONFIG = Config.parse(
    {
        "data": {"request": "request_id"},
        "tasks": {"pctr": {"label": "click"}},
        "features": {"categorical": ["city"], "numeric": ["length"]},
    }
)
HEADER = "request_id,pctr,click,city,length\n"
ROWS = "007,0.25,1,東京,1234.5\n18446744073709551615,0.5,0,Köln,\n007,0.75,0,NA,7\n"
CLEAN = HEADER + ROWS
MANY = "".join(f"r{row // 5},0.5,0,x,1\n" for row in range(30_000))
EXPECTED = [
    ("007", 0.25, 1, "東京", 1234.5),
    ("007", 0.75, 0, "NA", 7),
    ("18446744073709551615", 0.5, 0, "Köln", -1),
]


def rows(path):
    return sorted(load(path, CONFIG).table.to_pandas().fillna(-1).itertuples(index=False, name=None))


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def frame():
    text = {"request_id": str, "city": str}
    return pd.read_csv(io.StringIO(CLEAN), dtype=text, keep_default_na=False, na_values=[""])


SAME = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "decimal commas.csv": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands.csv": CLEAN.replace("1234.5", '"1,234.5"'),
    "mark.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.CSV.BZ2": bz2.compress(CLEAN.encode()),
    "title.csv": "Weekly export\n\n" + CLEAN,
    "padded title.csv": "Export,week 2,,,\n,,,,\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\n007,0.75", "\n\n,,,,\n   \n007,0.75") + "\n\n",
    "headers.csv": " Request ID ,PCTR, Click,City ,length\n" + ROWS.replace(",", ", "),
    "labels.csv": CLEAN.replace(",1,", ",TRUE,").replace(",0,K", ",false,K").replace(",0,", ",0.0,"),
    "missing.csv": CLEAN.replace("Köln,", "Köln,N/A"),
    "order [1] it's.csv": frame().assign(extra="x").iloc[:, ::-1].to_csv(),
    "no extension": CLEAN,
    "lines.jsonl": frame().to_json(orient="records", lines=True),
    "lines.jsonl.gz": gzip.compress(frame().to_json(orient="records", lines=True).encode()),
    "typed.parquet": frame().astype({"click": bool, "city": "category"}).to_parquet(),
    "misnamed.csv": frame().to_parquet(),
}


@pytest.mark.parametrize("name", SAME)
def test_ordinary_forms_give_the_same_rows(tmp_path, name):
    assert rows(written(tmp_path / name, SAME[name])) == EXPECTED


REFUSED = {
    "empty.csv": ("", "is empty"),
    "header only.csv": (HEADER, "holds no rows"),
    "no rows.parquet": (frame()[:0].to_parquet(), "holds no rows"),
    "cut.parquet": (frame().to_parquet()[:-20], "cut short"),
    "cut.csv": (CLEAN + "007,0.", "Line 5"),
    "cut late.csv": (HEADER + MANY + "007,0.", "Line 30,002"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "cut.jsonl": (frame().to_json(orient="records", lines=True)[:-9], "cut short"),
    "long row.csv": (CLEAN + "007,0.5,1,a,b,7\n" + ROWS, "Line 5"),
    "open quote.csv": (CLEAN + '007,0.5,1,a,"7\n' + ROWS, "quote"),
    "open quote late.csv": (HEADER + MANY + '007,0.5,1,a,"7\n' + ROWS, "quote"),
    "line ends.csv": (HEADER + ROWS.replace("\n", "\r\n"), "line ends"),
    "windows.csv": (CLEAN.replace("東京", "x").encode("cp1252"), "utf-8"),
    "wide.csv": (CLEAN.encode("utf-16"), "UTF-16"),
    "typo.csv": (CLEAN.replace("pctr", "p_ctr"), "no column 'pctr'. Did you mean 'p_ctr'"),
    "typo.parquet": (frame().add_prefix("x").to_parquet(), "Did you mean 'xrequest_id'"),
    "twice.csv": (CLEAN.replace("\n", ",pctr\n"), "2 columns named 'pctr'"),
    "percent.csv": (CLEAN.replace("0.75", "75"), "row 3, column 'pctr': '75' is outside .* percentages"),
    "percent sign.csv": (CLEAN.replace("0.75", "0.75%"), "is a percentage"),
    "infinite.csv": (CLEAN.replace("1234.5", "-inf"), "row 1, column 'length': '-inf' is infinite"),
    "rounded id.csv": (CLEAN.replace("18446744073709551615", "1.84467E+19"), "row 2, .* was rounded"),
    "no id.csv": (CLEAN + ",0.5,1,a,7\n", "row 4, column 'request_id'"),
    "commas.csv": (HEADER + 'a,"1,000",1,x,7\n', "data.decimal"),
    "nested.jsonl": (
        '{"request_id": 1, "pctr": [0.5], "click": 1, "city": "x", "length": 1}',
        "must be flat",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message) as refusal:
        load(written(tmp_path / name, content), CONFIG)
    assert name in str(refusal.value)


def test_quoted_fields_stay_intact_however_far_down(tmp_path):
    found = rows(written(tmp_path / "a.csv", HEADER + MANY + '"z",1,0,"a, ""b""\nc",1\n'))
    assert found[-1] == ("z", 1, 0, 'a, "b"\nc', 1)


def test_apostrophes_do_not_join_rows(tmp_path):
    path = written(
        tmp_path / "a.csv", "request_id,pctr,click,length,city\na,0,0,1,'s Gravendeel\na,1,0,1,x'\n"
    )
    assert [row[3] for row in rows(path)] == ["'s Gravendeel", "x'"]


def test_a_json_key_may_first_appear_far_down(tmp_path):
    line = '{"request_id": %d, "pctr": 0, "click": 0, "length": 1%s}\n'
    text = "".join(line % (row, "") for row in range(30_000)) + line % (99_999, ', "city": "x"')
    assert rows(written(tmp_path / "a.jsonl", text))[-1][3] == "x"


def test_a_request_may_be_spread_over_files_of_any_format(tmp_path, caplog):
    written(tmp_path / "day 1" / "a.csv", frame()[:2].to_csv(index=False))
    written(tmp_path / "day 2" / "part-0", frame()[2:].to_parquet())
    for name in "_SUCCESS", ".hidden.csv", "_temporary/a.csv", "day 2/part-1.csv", "README.md":
        written(tmp_path / name, "")
    assert rows(tmp_path) == rows(f"{tmp_path}/day */*") == EXPECTED
    assert sorted(load(tmp_path, CONFIG).sizes) == [1, 2]
    assert "README.md" in caplog.text


def test_partition_folders_are_columns(tmp_path):
    pq.write_to_dataset(pa.Table.from_pandas(frame()), tmp_path / "t", ["request_id", "city"])
    assert rows(tmp_path / "t") == rows(f"{tmp_path}/t/**/*.parquet") == EXPECTED


def test_a_path_with_nothing_to_read_is_refused(tmp_path):
    for path in tmp_path / "absent.csv", tmp_path, tmp_path / "*.csv":
        with pytest.raises(InputError, match="does not exist, or holds no files"):
            reader.pieces(path)


def test_big_parquet_files_split_by_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_ROWS", 25)
    table = pa.table({"request_id": range(100), "pctr": [0.5] * 99 + [2.0]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    pieces = pickle.loads(pickle.dumps(reader.pieces(tmp_path / "a.parquet")))
    assert [piece.rows for piece in pieces] == [20] * 5
    assert pa.concat_tables(t for piece in pieces for t in reader.read(piece)).equals(table)
    with pytest.raises(InputError, match="row 100, column 'pctr'"):
        load(tmp_path / "a.parquet", Config.parse({"data": {"request": "request_id"}, "tasks": {"pctr": {}}}))


@dataclass
class Bucket:
    objects: dict

    def list(self, pattern):
        return [(path, len(content)) for path, content in self.objects.items() if path.startswith(pattern)]

    def open(self, path):
        return io.BytesIO(self.objects[path])


def test_files_may_come_from_another_file_system():
    bucket = Bucket({f"mem://logs/{name}": SAME[name] for name in ("packed.csv.gz", "typed.parquet")})
    pieces = reader.pieces("mem://logs", bucket)
    first, second = (table for piece in pieces for table in columns.read_checked(piece, CONFIG))
    assert len(first) == 3
    assert first.to_pandas().equals(second.to_pandas())
