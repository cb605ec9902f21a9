import stat

import numpy as np
import pyarrow as pa
import pytest

from beam import jobs, scoring
from drem_tf import serving
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import files, reader
from drem_tf.jobs.score import score
from tests import rankers
from tests.beam import tables
from tests.beam.docstrings import run_examples


@pytest.fixture(scope="module")
def model(logs, tmp_path_factory):
    requests, folder = load(*logs[1:]), tmp_path_factory.mktemp("model")
    serving.export(rankers.ranker_for(requests), folder, rankers.noise_for(requests))
    return folder


def read(path):
    return pa.concat_tables(table for piece in reader.pieces(path) for table in reader.read(piece))


def test_the_files_in_order_are_the_table_that_one_process_writes(model, logs, tmp_path):
    score(model, logs[0], tmp_path / "local.parquet", explain=True)
    files.copy(logs[0], f"memory://{logs[0]}")
    jobs.score(model, f"memory://{logs[0]}", f"memory://{tmp_path}/beam.parquet", explain=True)
    files.copy(f"memory://{tmp_path}", tmp_path)
    names = sorted(path.name for path in (tmp_path / "beam.parquet").iterdir())
    assert names == ["_SUCCESS", *(f"scores-00000{number}.parquet" for number in range(3))]
    ours, theirs = read(tmp_path / "beam.parquet"), read(tmp_path / "local.parquet")
    tables.assert_same_json(ours.to_pydict()["score"], theirs.to_pydict()["score"], 1e-5)
    assert ours.schema == theirs.schema
    assert all(ours[name].equals(theirs[name]) for name in ("request_id", "item_id", "rank"))


def test_the_examples_in_help(model, logs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").symlink_to(model)
    files.copy(logs[0], "logs")
    run_examples(jobs)


def test_a_second_job_leaves_none_of_the_firsts_files(model, logs, tmp_path):
    out = tmp_path / "scores.csv.gz"
    out.mkdir()
    (out / "scores-000007.csv.gz").write_text("from a larger table")
    jobs.score(model, logs[0] / "part-0.parquet", out)
    assert len(read(out)) == len(read(logs[0] / "part-0.parquet"))


def test_a_folder_with_other_files_is_left_alone(model, logs, tmp_path):
    out = tables.write(logs[1], tmp_path / "mine.parquet")
    with pytest.raises(InputError, match="is in the way"):
        jobs.score(model, logs[0], out)
    assert len(list(out.iterdir())) == 3


def test_scores_that_the_next_job_would_read_as_logs_are_refused(model, logs):
    with pytest.raises(InputError, match="outside"):
        jobs.score(model, logs[0], logs[0] / "scores.parquet")


def test_text_files_are_read_alike_by_every_worker(model, logs, tmp_path):
    frame = logs[1].to_pandas().assign(title="café")
    (data := tmp_path / "logs").mkdir()
    # The second file has no rows, and nothing in the third tells its decimal mark.
    for name, part in {"a": frame[5:], "b": frame[:0], "c": frame[:5].assign(pctr=1, pvtr=0)}.items():
        part.to_csv(data / f"{name}.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    score(model, data, tmp_path / "local.parquet", encoding="cp1252")
    jobs.score(model, data, tmp_path / "beam.parquet", encoding="cp1252")
    ours, theirs = read(tmp_path / "beam.parquet"), read(tmp_path / "local.parquet")
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)
    assert ours.drop(["score"]).equals(theirs.drop(["score"]))


def test_a_copy_of_a_file_is_refused(model, logs, tmp_path):
    files.copy(logs[0], data := tmp_path / "logs")
    files.copy(data / "part-1.parquet", data / "part-1 (1).parquet")
    with pytest.raises(InputError, match="same rows"):
        jobs.score(model, data, tmp_path / "scores.parquet")
    with pytest.raises(InputError, match="same rows"):
        jobs.noise(data, logs[2])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_job_that_fails_leaves_the_earlier_output_intact(model, logs, tmp_path, monkeypatch):
    folder, table, _ = logs
    jobs.score(model, folder, out := tmp_path / "scores.parquet")
    before = contents(out)
    bad = tables.replaced(table, "pctr", np.append(table["pctr"].to_numpy()[1:], 7))
    for target in (out, tmp_path / "new.parquet"):
        with pytest.raises(InputError, match="pctr"):
            jobs.score(model, tables.write(bad, tmp_path / "bad"), target)
    assert contents(out) == before and not (tmp_path / "new.parquet").exists()

    # As when the workers write to a disk of their own.
    monkeypatch.setattr(scoring, "_write", lambda *_: None)
    with pytest.raises(InputError, match="every worker shares"):
        jobs.score(model, folder, out)
    assert contents(out) == before


@pytest.mark.parametrize("private", ["logs/part-*", "scores.csv/scores-*"])
def test_private_logs_or_earlier_scores_give_private_scores(model, logs, tmp_path, private):
    (out := tmp_path / "scores.csv").mkdir()
    (out / "scores-000000.csv").write_text("earlier")
    data = tables.write(logs[1], tmp_path / "logs", files=2)
    for path in tmp_path.glob(private):
        path.chmod(0o600)
    jobs.score(model, data, out)
    assert [stat.S_IMODE(path.stat().st_mode) for path in out.glob("scores-*")] == [0o600] * 2
