import pyarrow as pa
import pytest

from beam import jobs
from drem_tf import serving
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import reader
from drem_tf.jobs.score import score
from tests import rankers
from tests.beam import remote, tables  # noqa: F401


@pytest.fixture(scope="module")
def model(logs, tmp_path_factory):
    requests, folder = load(*logs[1:]), tmp_path_factory.mktemp("model")
    serving.export(rankers.ranker_for(requests), folder, rankers.noise_for(requests))
    return folder


def read(path):
    return pa.concat_tables(table for piece in reader.pieces(path) for table in reader.read(piece))


def test_the_files_in_order_are_the_table_that_one_process_writes(model, logs, tmp_path):
    score(model, logs[0], tmp_path / "local.parquet", explain=True)
    jobs.score(model, f"vault://{logs[0]}", f"vault://{tmp_path}/beam.parquet", explain=True)
    names = sorted(path.name for path in (tmp_path / "beam.parquet").iterdir())
    assert names == ["_SUCCESS", *(f"scores-00000{number}.parquet" for number in range(3))]
    ours, theirs = read(tmp_path / "beam.parquet"), read(tmp_path / "local.parquet")
    tables.assert_same_json(ours.to_pydict()["score"], theirs.to_pydict()["score"], 1e-5)
    assert ours.schema == theirs.schema
    assert all(ours[name].equals(theirs[name]) for name in ("request_id", "item_id", "rank"))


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
