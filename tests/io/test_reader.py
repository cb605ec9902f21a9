"""Files as people bring them: the same rows as from a clean file, or a refusal that names the cause."""

import bz2
import gzip
import io
import lzma
import pickle
import uuid

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import columnar, csv_files, failures, files, limits, reader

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


def rows(path, **data):
    return sorted(
        load(path, CONFIG.replace(data=data)).table.to_pandas().fillna(-1).itertuples(index=False, name=None)
    )


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def frame():
    text = {"request_id": str, "city": str}
    return pd.read_csv(io.StringIO(CLEAN), dtype=text, keep_default_na=False, na_values=[""])


def write_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def stored(write):
    write(pa.Table.from_pandas(frame()), file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def workbook(*sheets):
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as book:
        for number, sheet in enumerate(sheets):
            sheet.to_excel(book, sheet_name=f"Sheet {number}", index=False)
    return file.getvalue()


def lists():
    """A row per request, and a list that is not one of its candidates."""
    return frame().groupby("request_id").agg(list).reset_index().assign(history=[[1, 2, 3], []])


def structs():
    items = {id: rows.iloc[:, 1:].to_dict("records") for id, rows in frame().groupby("request_id")}
    return pd.DataFrame({"context": [{"request_id": id} for id in items], "items": list(items.values())})


SAME = {
    "stream.arrow": stored(write_stream),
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
    "part-00000.c000": frame().to_parquet(),
    "part-00001": frame().to_json(orient="records", lines=True),
    "list.json": frame().to_json(orient="records", indent=1),
    "marked.jsonl": "\ufeff" + frame().to_json(orient="records", lines=True),
    "line ends.csv": HEADER + ROWS.replace("\n", "\r\n", 1).replace(",\n", ",\r"),
    "header again.csv": CLEAN.replace("\n007,0.75", f"\n\ufeff{HEADER}007,0.75"),
    "title with commas.csv": "Export, week 2, all cities\n" + CLEAN,
    "spaces.txt": CLEAN.replace("Köln,", "Köln,NA").replace(",", " "),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "stripes.orc": stored(orc.write_table),
    "000000_0": stored(orc.write_table),
    "batches.feather": stored(feather.write_feather),
    "book.xlsx": workbook(pd.DataFrame({"Notes": ["Exported by hand"]}), frame()),
    "lists.parquet": lists().to_parquet(),
    "lists.jsonl": lists().to_json(orient="records", lines=True),
    "structs.parquet": structs().to_parquet(),
    "structs.jsonl": structs().to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("name", SAME)
def test_ordinary_forms_give_the_same_rows(tmp_path, name):
    assert rows(written(tmp_path / name, SAME[name])) == EXPECTED


REFUSED = {
    "empty.csv": ("", "is empty"),
    "header only.csv": (HEADER, "holds no rows"),
    "no rows.parquet": (frame()[:0].to_parquet(), "holds no rows"),
    "cut.parquet": (frame().to_parquet()[:-20], "cut short"),
    "cut.csv": (CLEAN + "007,0.", "line 5"),
    "cut late.csv": (HEADER + MANY + "007,0.", "line 30,002"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "cut.jsonl": (frame().to_json(orient="records", lines=True)[:-9], "cut short"),
    "long row.csv": (CLEAN + "007,0.5,1,a,b,7\n" + ROWS, "line 5"),
    "open quote.csv": (CLEAN + '007,0.5,1,a,"7\n' + ROWS, "quote"),
    "open quote late.csv": (HEADER + MANY + '007,0.5,1,a,"7\n' + ROWS, "quote"),
    "windows.csv": (CLEAN.replace("東京", "x").encode("cp1252"), "not UTF-8 text, at line 3.*data.encoding"),
    "wide.csv": (CLEAN.encode("utf-16"), "data.encoding"),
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
        '{"request_id": 1, "pctr": 0.5, "click": 1, "city": ["x", "y"], "length": 1}',
        "not a single value",
    ),
    "uneven.jsonl": (
        '{"request_id": 1, "pctr": [0.5, 0.1], "click": [1], "city": "x", "length": 1}',
        "row 1: the list 'click' has 1 elements, and the request has 2",
    ),
    "two exports.csv": ("request_id,pctr\n" + "a,0.5\n" * 1000 + CLEAN, "no column 'click'|line 1,002"),
    "two short exports.csv": ("request_id,pctr\n" + "a,1\n" * 3 + CLEAN, "line 5"),
    "a table as a title.csv": ("a,b\n1,2\n3,4\n" + CLEAN, "has no header"),
    "logs.tar": (b"a.csv".ljust(257, b"\0") + b"ustar".ljust(255, b"\0") + CLEAN.encode(), "tar archive"),
    "third line.jsonl": ('{"pctr": 1}\n' * 2 + '{"pctr\n{"pctr": 1}\n', "in line 3:"),
    "nan id.parquet": (frame().assign(request_id=["a", "nan", "a"]).to_parquet(), "row 2, .*no request id"),
    "wider later.csv": (HEADER + MANY + CLEAN.replace("\n", ",x\n"), "line 30,002"),
    "joined by quotes.tsv": (
        (HEADER + 'a,0.5,1,"Big,7\n' + ROWS + 'b,0.5,1,12",7\n').replace(",", "\t"),
        "quote in line 2 that opens a cell with whole rows",
    ),
    "text after a quote.tsv": ((CLEAN + 'a,0.5,1,"Big" apple,7\n').replace(",", "\t"), "quote in line 5"),
    "null id.csv": (CLEAN + "NULL,0.5,1,a,7\n", "row 4, .*'NULL' is no request id"),
    "hive null id.csv": (CLEAN + "\\N,0.5,1,a,7\n", "row 4, .* is no request id"),
    "two marks.csv": (
        CLEAN.replace(",", ";").replace("0.", "0,"),
        "'1234.5' is written with a decimal point",
    ),
    "no header.csv": (ROWS, "has no header"),
    "no header, no fraction.csv": ("a,1,0\nb,0,1\n", "has no header"),
    "letor.txt": ("2 qid:10 1:0.03 2:0.5 # doc\n0 qid:10 1:0.1 2:0.2\n", "LETOR"),
    "prose.csv": ("Nothing\nhere\n", "is not a table"),
    "events.avro": (b"Obj\x01\x04", "is an Avro file"),
    "old.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel 97"),
    "two sheets.xlsx": (workbook(frame(), frame()), "several sheets"),
    "formulas.xlsx": (workbook(frame().assign(length="=B2*2")), "never calculated"),
    "cut.xlsx": (workbook(frame())[:-30], "cut short"),
    "cut.orc": (stored(orc.write_table)[:-20], "cut short"),
    "cut.feather": (stored(feather.write_feather)[:-20], "cut short"),
    "cut.arrow": (stored(write_stream)[:-8], "cut short"),
    "joined.arrow": (stored(write_stream) * 2, "another joined to it"),
    "joined.orc": (stored(orc.write_table) * 2, "several files joined"),
    "joined.feather": (stored(feather.write_feather) * 2, "several files joined"),
    "joined.parquet": (frame().to_parquet() * 2, "several files joined"),
    "joined to a longer.parquet": (frame()[:1].to_parquet() + frame().to_parquet(), "several files joined"),
    "joined.xlsx": (workbook(frame()) * 2, "several files joined"),
    "cut.csv.xz": (lzma.compress(CLEAN.encode())[:-9], "cut short"),
    "cases.jsonl": (SAME["lines.jsonl"].replace("pctr", "PCTR", 1), "more than one letter case"),
    "deep.jsonl": ('{"pctr": ' + "[" * 200_000 + "]" * 200_000 + "}", "more than 32 levels"),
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
    for name in (
        "_SUCCESS",
        ".hidden.csv",
        "_temporary/a.csv",
        "day 2/part-1.csv",
        "README.txt",
        "a.toml",
    ):
        written(tmp_path / name, "")
    written(tmp_path / "about.txt", "Logs of week 2, from both regions.\nAsk the ranking team.\n")
    written(tmp_path / "day 2" / "part-2.json.gz", gzip.compress(b""))
    (tmp_path / "latest").symlink_to("day 1")
    assert rows(tmp_path) == rows(f"{tmp_path}/day */*") == EXPECTED
    assert sorted(load(tmp_path, CONFIG).sizes) == [1, 2]
    assert [name in caplog.text for name in ("README.txt", "_SUCCESS", "_temporary")] == [True, False, False]


@pytest.mark.parametrize("name", ["_b.csv", "_b.parq", "_backup/b.csv"])
def test_a_table_is_set_aside_by_an_underscore_unless_it_is_named(tmp_path, caplog, name):
    written(tmp_path / "a.csv", CLEAN)
    path = written(tmp_path / name, frame().to_parquet())
    assert rows(tmp_path) == rows(path) == EXPECTED
    assert (name in caplog.text) == ("/" not in name)


@pytest.mark.parametrize("name", ["a (1).csv", "backup/a.csv", "A.CSV.GZ", "scored.parquet", "longer.csv"])
def test_a_copy_of_a_file_is_refused_whatever_its_name_and_format(tmp_path, name):
    text = CLEAN + ROWS * 3
    path = written(tmp_path / "a.csv", text)
    typed = pd.read_csv(path, dtype={"request_id": str}, keep_default_na=False).assign(score=1.5).to_parquet()
    forms = {"A.CSV.GZ": gzip.compress(text.encode()), "scored.parquet": typed, "longer.csv": text + ROWS}
    written(tmp_path / name, forms.get(name, text))
    with pytest.raises(InputError, match="start with the same rows") as refusal:
        load(tmp_path, CONFIG)
    assert name in str(refusal.value)


def test_a_workbook_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    path = written(tmp_path / "a.xlsx", workbook(frame()))
    assert rows(path) == EXPECTED
    with monkeypatch.context() as patch:
        patch.delattr("openpyxl.load_workbook")
        assert rows(path) == EXPECTED
    assert {row[3] for row in rows(written(path, workbook(frame().assign(city="x"))))} == {"x"}


def test_the_extension_chooses_among_formats_that_start_alike(tmp_path, monkeypatch):
    monkeypatch.setitem(reader.FORMATS, "npz", reader.FORMATS["excel"]._replace(extensions=(".npz",)))
    assert reader.pieces(written(tmp_path / "a.npz", SAME["book.xlsx"]))[0].format == "npz"


def test_partition_folders_are_columns(tmp_path):
    pq.write_to_dataset(pa.Table.from_pandas(frame()), tmp_path / "t", ["request_id", "city"])
    assert rows(tmp_path / "t") == rows(f"{tmp_path}/t/**/*.parquet") == EXPECTED


def test_a_path_with_nothing_to_read_is_refused(tmp_path):
    for path in tmp_path / "absent.csv", tmp_path, tmp_path / "*.csv":
        with pytest.raises(InputError, match="does not exist, or holds no files"):
            reader.pieces(path)


def test_big_parquet_files_split_by_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "PIECE_ROWS", 25)
    table = pa.table({"request_id": range(100), "pctr": [0.5] * 99 + [2.0]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    pieces = pickle.loads(pickle.dumps(reader.pieces(tmp_path / "a.parquet")))
    assert [piece.rows for piece in pieces] == [20] * 5
    assert pa.concat_tables(t for piece in pieces for t in reader.read(piece)).equals(table)
    with pytest.raises(InputError, match="row 100, column 'pctr'"):
        load(tmp_path / "a.parquet", Config.parse({"data": {"request": "request_id"}, "tasks": {"pctr": {}}}))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252", "gbk"])
@pytest.mark.parametrize("name", ["clean.csv", "lines.jsonl"])
def test_text_is_read_in_the_encoding_that_is_set(tmp_path, name, encoding):
    city = "Köln" if encoding == "cp1252" else "東京"
    table = frame().assign(city=city)
    text = table.to_csv() if "csv" in name else table.to_json(orient="records", lines=True, force_ascii=False)
    path = written(tmp_path / name, text.encode(encoding))
    assert rows(path, encoding=encoding) == [(*row[:3], city, row[4]) for row in EXPECTED]
    with pytest.raises(InputError, match=r"data.encoding"):
        rows(path)
    with pytest.raises(InputError, match="not the name of an encoding"):
        rows(path, encoding="windows")


def test_quotes_may_be_escaped_as_spark_does(tmp_path):
    assert rows(written(tmp_path / "a.csv", HEADER + 'z,1,0,"a \\"b\\", c",1\n'))[0][3] == 'a "b", c'


def test_a_quoted_cell_may_span_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 3)
    monkeypatch.setattr(csv_files, "_HEAD", 600)
    cell = 'one\n\ntwo, "three"\r\n' * 9 + "."
    table = pd.concat([frame()] * 10).assign(city=cell)
    assert [row[3] for row in rows(written(tmp_path / "a.csv", table.to_csv()))] == [cell] * 30


def test_shards_count_a_requests_candidates_and_not_an_embeddings_elements(tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "SHARD_ROWS", 1)
    for table in frame().assign(embedding=[[0.5] * 64] * 3), lists(), structs():
        assert grouping.shard_count(reader.pieces(written(tmp_path / "a", table.to_parquet())), CONFIG) == 3


def test_ids_may_be_bytes_or_a_frames_index(tmp_path):
    ids = [uuid.UUID(int=number * 10**37) for number in (1, 2, 1)]
    frame().assign(request_id=[id.bytes for id in ids]).to_parquet(tmp_path / "a.parquet")
    expected = rows(frame().assign(request_id=list(map(str, ids))))
    assert rows(tmp_path / "a.parquet") == rows(frame().assign(request_id=ids)) == expected
    assert rows(frame().set_index("request_id")) == rows(lists()) == rows(structs()) == EXPECTED


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.csv.gz"], "one table in two forms"),
        (["a.parquet"], "one table in two forms"),
        (["a.csv.bak"], "one table in two forms"),
        (["a.csv~"], "one table in two forms"),
        (["b.csv.tmp"], "still being written"),
        (["_delta_log/00000000000000000000.json"], "Delta Lake"),
        ([".hoodie/hoodie.properties"], "Hudi"),
        (["metadata/v1.metadata.json"], "Iceberg"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "/*", "/day=1", "/*/*.csv*"])
def test_a_folder_whose_rows_would_count_twice_is_refused(tmp_path, names, message, pattern):
    written(tmp_path / "day=1" / "a.csv", CLEAN)
    for name in names:
        written(tmp_path / ("" if "/" in name else "day=1") / name, CLEAN)
    if (names, pattern) == (["a.parquet"], "/*/*.csv*"):
        assert rows(f"{tmp_path}{pattern}") == EXPECTED
        return
    with pytest.raises(InputError, match=message):
        rows(f"{tmp_path}{pattern}")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.bz2", "a.parquet", "a.feather"])
def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "FREE_BYTES", 1 << 20)
    table = pd.concat([frame()[:1]] * 1000).assign(city="x" * 5000).reset_index(drop=True)
    content = {
        "a.csv.gz": lambda: gzip.compress(table.to_csv().encode()),
        "a.jsonl.bz2": lambda: bz2.compress(table.assign(city="x" * 2000).to_json(orient="records").encode()),
        "a.parquet": table.to_parquet,
        "a.feather": lambda: (table.to_feather(file := io.BytesIO(), compression="zstd"), file.getvalue())[1],
    }[name]()
    with pytest.raises(InputError, match="unpacks to more than 200 times its size"):
        rows(written(tmp_path / name, content))


def test_a_parquet_file_that_is_nested_too_deep_is_refused(tmp_path):
    value = 1
    for _ in range(40):
        value = {"a": value}
    frame().assign(extra=[value] * 3).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="more than 32 levels"):
        rows(tmp_path / "a.parquet")


@pytest.fixture
def store(monkeypatch):
    """A folder in a store, and the sizes of the ranges that are fetched from there."""
    fetched, system = [], type(fsspec.filesystem("memory"))
    cat_file = system.cat_file

    def counted(*args, **options):
        fetched.append(len(content := cat_file(*args, **options)))
        return content

    monkeypatch.setattr(system, "cat_file", counted)
    yield (folder := f"memory://logs-{uuid.uuid4().hex}"), fetched
    files.remove(folder)


@pytest.mark.parametrize(
    "name", ["packed.csv.gz", "lines.jsonl", "stripes.orc", "batches.feather", "book.xlsx"]
)
def test_files_may_lie_in_a_store(store, name):
    files.write(f"{store[0]}/{name}", SAME[name])
    assert rows(store[0]) == EXPECTED


@pytest.mark.parametrize("write", [pq.write_table, orc.write_table, feather.write_feather])
def test_a_store_is_asked_for_little_more_than_the_wanted_columns(store, write):
    folder, fetched = store
    write(
        pa.table({f"c{at}": np.random.default_rng(at).random(60_000) for at in range(12)}),
        file := io.BytesIO(),
    )
    files.write(f"{folder}/a", content := file.getvalue())
    [piece] = reader.pieces(folder)
    assert sum(fetched) < 70_000
    assert sum(map(len, reader.read(piece, ["c1", "c7"]))) == 60_000
    assert sum(fetched) < len(content) / 4


@pytest.mark.parametrize(
    "name", ["typed.parquet", "packed.csv.gz", "stripes.orc", "lines.jsonl", "book.xlsx"]
)
@pytest.mark.parametrize(
    ("error", "kind"), [(PermissionError, failures.Denied), (FileNotFoundError, failures.Missing)]
)
def test_a_denied_or_missing_object_is_not_called_malformed(store, monkeypatch, name, error, kind):
    def refuse(*args, **options):
        raise error(name)

    files.write(f"{store[0]}/{name}", SAME[name])
    [piece] = reader.pieces(store[0])
    monkeypatch.setattr(type(fsspec.filesystem("memory")), "cat_file", refuse)
    for action in lambda: list(reader.read(piece)), lambda: reader.pieces(store[0]):
        with pytest.raises(kind, match=name):
            action()
