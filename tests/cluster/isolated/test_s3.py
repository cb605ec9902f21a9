"""The file layer and the commands on a real S3 server, against the same on the local disk."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam import runners
from drem_tf.cli.main import main
from drem_tf.io import failures, files, reader
from tests.beam import tables
from tests.cluster.isolated.s3_server import BUCKET, Server

DAYS = ("2027-01-01", "2027-01-02")
CONFIG = """
data = { request = "request_id", shown = "shown", position = "position" }
tasks.pctr = { label = "click" }
tasks.pvtr = {}
features = { categorical = ["item_id"] }
"""


@pytest.fixture(scope="module", autouse=True)
def server(loopback):
    return Server()


def drem(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def read(path):
    return pa.concat_tables(table for piece in reader.pieces(path) for table in reader.read(piece))


def same_json(roots, name, parts=None):
    ours, theirs = (json.loads(files.read(f"{root}/{name}")) for root in roots)
    for part in parts or theirs:
        tables.assert_same_json(ours[part], theirs[part], 1e-5)


@pytest.fixture(scope="module")
def roots(server, tmp_path_factory):
    """A folder on S3 and one on the disk, each with two days of logs and their config."""
    local = tmp_path_factory.mktemp("local")
    for index, day in enumerate(DAYS):
        tables.write(tables.small_logs(first_request=1200 * index)[0], local / "logs" / day)
    (local / "config.toml").write_text(CONFIG)
    files.copy(local, f"{BUCKET}/team")
    return f"{BUCKET}/team", str(local)


@pytest.fixture(scope="module")
def trained(roots, tmp_path_factory):
    def run(root, day):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):  # Each day runs on a new machine.
                patch.setenv(name, str(tmp_path_factory.mktemp("machine")))
            inputs = ["--data", f"{root}/logs/{day}", "--config", f"{roots[1]}/config.toml"]
            drem("run", *inputs, "--out", f"{root}/ranker", "--window", 7, "--force")

    run(roots[0], DAYS[0])
    files.copy(f"{roots[0]}/ranker", f"{roots[1]}/ranker")
    for root in roots:
        run(root, DAYS[1])
    return roots


def test_files_list_move_and_go_as_on_a_disk(server):
    root = f"{BUCKET}/files"
    for marker in ("day=1/", "day=1/hour=0_$folder$"):  # As S3's console and Hadoop make a folder.
        server.client.put_object(Bucket="bucket", Key=f"files/{marker}", Body=b"")
    for name in ("day=1/a b+c.csv", "day=10/_SUCCESS"):
        files.write(f"{root}/{name}", b"")
    assert files.children(root) == ["day=1", "day=10"]
    for pattern in (f"{root}/day=1", f"{root}/day=1/", f"{root}/day=?", f"{root}/*/*.csv"):
        assert [file.path for file in files.find(pattern)] == [f"{root}/day=1/a b+c.csv"]
    files.create(f"{root}/new", b"first")
    with pytest.raises(failures.AlreadyExists):
        files.create(f"{root}/new", b"second")
    files.move(f"{root}/new", f"{root}/moved")
    assert files.read("minio://bucket/files/moved") == b"first"
    files.remove(f"{root}/day=1")
    assert files.children(root) == ["day=10", "moved"]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("locked.parquet", failures.Denied, "access is denied"),
        ("popular.parquet", failures.Throttled, "throttling"),
        ("gone.parquet", failures.Missing, "does not exist"),
    ],
)
def test_a_failure_is_reported_as_what_it_is(server, name, kind, words):
    folder, server.refusing = f"{BUCKET}/failing/{kind.__name__}", False
    with files.replacing(f"{folder}/{name}") as file:
        pq.write_table(pa.table({"x": [1]}), file)
    (piece,) = reader.pieces(folder)
    server.refusing = True
    if kind is failures.Missing:
        files.remove(piece.path)
    with pytest.raises(kind, match=f"{name}.*{words}"):
        list(reader.read(piece))
    with pytest.raises(failures.InputError, match=f"{name}.*{words}"):
        reader.pieces(piece.path)


def test_a_write_that_cannot_succeed_says_why():
    with pytest.raises(failures.Denied, match="Cannot write"):
        files.write(f"{BUCKET}/locked/a", b"a")
    with pytest.raises(failures.Missing, match="Cannot write"):
        files.write("s3://no-such-bucket/a", b"a")


def test_planning_fetches_a_footer_and_reading_fetches_its_columns(server):
    columns = {f"c{at}": np.random.default_rng(at).random(100_000) for at in range(12)}
    with files.replacing(path := f"{BUCKET}/wide.parquet") as file:
        pq.write_table(pa.table(columns), file, row_group_size=50_000)
    size = files.find(path)[0].size
    server.sent.clear()
    (piece,) = reader.pieces(path)
    assert sum(sent for _, sent in server.sent) < 70_000
    server.sent.clear()
    assert sum(map(len, reader.read(piece, ["c2", "c9"]))) == 100_000
    assert 2 / 12 * 0.95 < sum(sent for _, sent in server.sent) / size < 2 / 12 * 1.1


def test_the_manuals_cluster_commands_give_each_runner_the_image():
    page = (Path(__file__).parents[3] / "docs/cluster.md").read_text().replace("\\\n", "")
    commands = [shlex.split(line) for line in re.findall(r"^drem .* -- (.*IMAGE.*)", page, re.MULTILINE)]
    assert len(commands) == 3
    for given in commands:
        args = runners.arguments(given)
        assert "--sdk_container_image=IMAGE" in args
        assert ("--environment_config=IMAGE" in args) == ("--runner=DataflowRunner" not in args)


def test_noise(roots):
    for root in roots:
        inputs = ["--data", f"{root}/logs", "--config", f"{roots[1]}/config.toml"]
        drem("noise", *inputs, "--out", f"{root}/noise.json", "--", f"--temp_location={root}/tmp")
    same_json(roots, "noise.json")
    assert files.exists(f"{roots[0]}/noise.html") and not files.exists(f"{roots[0]}/tmp")


def test_two_days_of_run(trained):
    assert [files.children(f"{root}/ranker/serving") for root in trained] == [["1", "2"]] * 2
    same_json(trained, "ranker/metrics.json", ["census", "noise", "evaluation", "verdict"])


def test_score(trained):
    name = "scores.parquet"
    for root in trained:
        drem("score", "--model", f"{root}/ranker", "--data", f"{root}/logs", "--out", f"{root}/{name}")
    pd.testing.assert_frame_equal(*(read(f"{root}/{name}").to_pandas() for root in trained))
    assert files.read(f"{trained[0]}/{name}/_SUCCESS") == b""


def test_evaluate(trained):
    for root in trained:
        inputs = ["--model", f"{root}/ranker", "--data", f"{root}/logs/{DAYS[1]}"]
        drem("evaluate", *inputs, "--out", f"{root}/evaluated")
    same_json(trained, "evaluated/metrics.json", ["evaluation"])
    assert files.exists(f"{trained[0]}/evaluated/report.html")
