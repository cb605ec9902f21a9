"""How the smaller jobs grow from a small table to one of ten times the usual size, in seconds.

Commands are timed with their imports, and Python calls without. A job that is linear grows at most tenfold
from one size to the next.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

import drem_tf
from benchmarks.growth import CONFIG, timed
from benchmarks.synthetic import write_logs
from benchmarks.timing import print_table
from drem_tf.evaluation.measures import forecast
from drem_tf.io import files, writer

# The goal is follows, and three other tasks may each lose a little against production.
LIMITS = dict.fromkeys(["pctr", "pvtr", "plvtr"], 0.02)
WEIGHTS = dict.fromkeys(LIMITS, 0) | {"pftr": 5}
MOST_EXCEL_ROWS = 250_000  # A sheet holds a million, but writing them for this benchmark takes minutes.


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def copies(table: pa.Table, folder: str) -> Iterator[tuple[str, str]]:
    """The table in each format, as a title and a path."""
    for title, name in [
        ("Feather", "logs.feather"),
        ("CSV, gzipped", "logs.csv.gz"),
        ("JSON Lines", "logs.jsonl"),
    ]:
        with files.replacing(path := f"{folder}/{name}") as file:
            writer.write([table], file, path)
        yield title, path
    pyarrow.orc.write_table(table, path := f"{folder}/logs.orc")
    yield "ORC", path
    others = [name for name in table.column_names if name != "request_id"]
    lists = table.group_by("request_id").aggregate([(name, "list") for name in others])
    names = [name.removesuffix("_list") for name in lists.column_names]
    pq.write_table(lists.rename_columns(names), path := f"{folder}/lists.parquet")
    yield "Parquet with a row per request", path
    if len(table) <= MOST_EXCEL_ROWS:
        table.to_pandas().to_excel(path := f"{folder}/logs.xlsx", index=False)
        yield "Excel", path


def jobs(folder: str, rows: int) -> Iterator[tuple[str, float]]:
    data, config, model = f"{folder}/logs.parquet", f"{folder}/config.toml", f"{folder}/model"
    write_logs(data, rows)
    Path(config).write_text(CONFIG)
    yield "`drem fit`", timed("fit", "--data", data, "--config", config, "--out", model, "--force")[0]
    yield (
        "`drem evaluate`",
        timed("evaluate", "--model", model, "--data", data, "--out", f"{folder}/check")[0],
    )
    for title, name in ("JSON", "ranker.json"), ("ONNX", "ranker.onnx"):
        yield f"`drem export` to {title}", timed("export", "--model", model, "--out", f"{folder}/{name}")[0]

    served = drem_tf.ServedModel(model)
    requests = drem_tf.load_requests(data, served.config)
    scores = served(requests), requests.logits.sum(axis=1)
    yield (
        "The forecast, on every request",
        seconds(lambda: forecast.measure(requests, served.heads, served.heads.expected(requests), *scores)),
    )
    yield (
        "`steer` with three limits, on every request",
        seconds(lambda: drem_tf.steer(model, data, split=None).solve(WEIGHTS, LIMITS)),
    )
    for title, path in [("Parquet", data), *copies(pq.read_table(data), folder)]:
        words = "score", "--model", model, "--data", path, "--out", f"{folder}/scored.parquet"
        yield f"`drem score` from {title}", timed(*words)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000, 2_000_000])
    sizes, columns = parser.parse_args().rows, []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(dict(jobs(folder, rows)))
    print_table(
        ["Job", *(f"{rows:,} rows" for rows in sizes)],
        ([job, *(f"{each[job]:.2f}" if job in each else "" for each in columns)] for job in columns[0]),
    )


if __name__ == "__main__":
    main()
