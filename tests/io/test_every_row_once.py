"""The reader's promise: a random table in a random form, damaged or not, gives its rows or a refusal."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

from drem_tf.config import Config
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import csv_files, reader

NAMES = ["request", "pctr", "title", "price"]
TITLES = [
    "",
    "NA",
    "007",
    "Köln",
    "a, b",
    "a;b|c",
    "tab\there",
    'say "hi"',
    "two\nlines",
    "it's",
    "back\\",
    "#1",
]
CODECS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def random_rows(rng, titles):
    ids = [rng.choice(["r{}", "00{}", "1844674407370955161{}"]).format(at) for at in range(rng.randint(1, 9))]
    prices = [None, 3.0, 1234.5, -0.25]
    count = rng.choice([2, 9, 70, 150])
    return [
        [rng.choice(ids), rng.randrange(1, 32, 2) / 32, rng.choice(titles), rng.choice(prices)]
        for _ in range(count)
    ]


class Form:
    """One way to store a table. `damage` is done to one of its files."""

    def __init__(self, rng):
        self.rng = rng
        self.format = rng.choice(["csv"] * 5 + ["jsonl", "parquet", "orc", "feather", "xlsx"])
        self.is_text = self.format in ("csv", "jsonl")
        self.codec = rng.choice(["", "", *CODECS]) if self.is_text else ""
        self.encoding = rng.choice([None, None, "utf-16", "cp1252"])
        self.separator = rng.choice(",;\t|")
        self.decimal = rng.choice(".,")
        self.layout = rng.choice(["flat", "flat", "lists", "structs"])

    def content(self, rows, damage=None):
        content = getattr(self, f"_{self.format}")(rows, damage)
        content = CODECS[self.codec](content.encode(self.encoding or "utf-8")) if self.is_text else content
        # Text that ends within its last cell, or at the end of a row, cannot be told from a whole file.
        if damage == "cut" and (self.codec or not self.is_text):
            return content[: self.rng.randrange(1, len(content))]
        return content

    def _csv(self, rows, damage):
        rng, end = self.rng, self.rng.choice(["\n", "\r\n", "\r", None])
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])

        def line(cells):
            spelled = [str(c).replace(".", self.decimal) if isinstance(c, float) else c for c in cells]
            csv.writer(text := io.StringIO(), delimiter=self.separator, quoting=quoting).writerow(spelled)
            return text.getvalue()[:-2]

        lines = [line(row) for row in rows]
        at = rng.randrange(len(lines) - 1)
        if damage == "short row":
            lines[at] = line(rows[at][: rng.randint(1, 3)])
        elif damage == "long row":
            lines[at] = line([*rows[at], "x"])
        elif damage == "wider table":
            lines[at:] = [line([*NAMES, "x"]), *(line([*row, 1]) for row in rows[at:])]
        elif damage == "cut":
            lines[-1] = line(rows[-1][:2])[:-1]
        elif damage == "stray quotes":  # As a writer that never quotes leaves them.
            for place, title in (at, '"Big'), (rng.randrange(at + 1, len(lines)), '12"'):
                rows[place][2] = title
                lines[place] = (
                    line([*rows[place][:2], "?", rows[place][3]]).replace('"?"', "?").replace("?", title)
                )
        for _ in range(rng.choice([0, 0, 3])):
            lines.insert(rng.randrange(len(lines) + 1), rng.choice(["", "  ", line([""] * 4), line(NAMES)]))
        title = rng.choice([[], [], ["Weekly export", ""], [line(["Export", "", "", ""])]])
        return "".join(each + (end or rng.choice(["\n", "\r\n"])) for each in [*title, line(NAMES), *lines])

    def _records(self, rows):
        records = [dict(zip(NAMES, row, strict=True)) for row in rows]
        if self.layout == "flat":
            return records
        items = {id: [r for r in records if r["request"] == id] for id in sorted({row[0] for row in rows})}
        if self.layout == "structs":
            return [{"items": own} for own in items.values()]
        return [{"request": id} | {n: [r[n] for r in own] for n in NAMES[1:]} for id, own in items.items()]

    def _jsonl(self, rows, damage):
        lines = [json.dumps(record, ensure_ascii=False) for record in self._records(rows)]
        if damage in ("short row", "cut"):
            at = -1 if damage == "cut" else self.rng.randrange(len(lines))
            lines[at] = lines[at][: self.rng.randrange(1, len(lines[at]))]
        return self.rng.choice(["\n", "\r\n"]).join(lines)

    def _typed(self, rows, write, **options):
        spare = self._records([["r", 0.5, "x", 1.0]])  # It gives a type to a column that is all null.
        write(
            pa.Table.from_pylist(self._records(rows), pa.Table.from_pylist(spare).schema),
            file := io.BytesIO(),
            **options,
        )
        return file.getvalue()

    def _parquet(self, rows, damage):
        return self._typed(rows, pq.write_table, row_group_size=self.rng.choice([1, 40, 1000]))

    def _orc(self, rows, damage):
        return self._typed(rows, orc.write_table)

    def _feather(self, rows, damage):
        return self._typed(rows, feather.write_feather, chunksize=self.rng.choice([7, 1000]))

    def _xlsx(self, rows, damage):
        book = openpyxl.Workbook()
        for row in *self.rng.choice([[], [["Weekly export"], []]]), NAMES, *rows:
            book.active.append(row)
        book.save(file := io.BytesIO())
        return file.getvalue()


@pytest.mark.parametrize("seed", range(120))
def test_a_table_gives_its_rows_or_a_refusal(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(reader, "BATCH_ROWS", rng.choice([20, 250_000]))
    monkeypatch.setattr(csv_files, "_HEAD", rng.choice([600, 65_536]))
    form = Form(rng)
    damage = rng.choice([None] * 4 + ["cut", "short row", "long row", "wider table", "stray quotes", "copy"])
    titles = rng.choice([TITLES, TITLES[:4]])
    parts = [random_rows(rng, titles) for _ in range(rng.choice([1, 1, 3]))]
    damaged = rng.randrange(len(parts))
    for number, rows in enumerate(parts):
        content = form.content(rows, damage if number == damaged else None)
        (path := tmp_path / f"{number}.{form.format}{form.codec}").write_bytes(content)
    if damage == "copy":
        path.with_name(f"{path.name}.bak").write_bytes(content)
    config = {
        "data": {"request": "request", "encoding": form.encoding},
        "tasks": {"pctr": {}},
        "features": {"categorical": ["title"], "numeric": ["price"]},
    }

    try:
        table = load(tmp_path, Config.parse(config)).table
    except InputError as refusal:
        assert damage, refusal
        assert str(tmp_path) in str(refusal)
        return
    found = [[None if value != value else value for value in row.values()] for row in table.to_pylist()]
    assert sorted(found, key=repr) == sorted((row for rows in parts for row in rows), key=repr)
