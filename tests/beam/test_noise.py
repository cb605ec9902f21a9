import gc
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from beam import jobs, runners, shards
from drem_tf.cli.main import main
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.noise import NoiseModel, measure_noise
from tests.beam import tables

TOML = """
data = { request = "request_id", shown = "shown", position = "position" }
tasks.pctr = { label = "click" }
"""


@pytest.mark.parametrize("spilled", [True, False])
def test_the_job_gives_what_one_process_gives_on_the_whole_table(logs, monkeypatch, spilled):
    monkeypatch.setattr(runners, "in_process", lambda pipeline: spilled)
    folder, table, config = logs
    expected = measure_noise([load(table, config)], config)
    tables.assert_same_json(jobs.noise(folder, config).to_dict(), expected.to_dict())


def test_a_local_job_spills_and_then_frees_the_file(logs, monkeypatch):
    monkeypatch.setattr(shards, "serialize", lambda table: pytest.fail("a table was shuffled in memory"))
    jobs.noise(logs[0], logs[2])
    gc.collect()
    assert not shards._spills


def test_a_bad_cell_comes_back_from_the_worker_as_the_same_error(logs, tmp_path):
    _, table, config = logs
    values = table["pctr"].to_numpy().copy()
    values[-1] = 1.5
    folder = tables.write(tables.replaced(table, "pctr", values), tmp_path / "día 1")
    with pytest.raises(InputError) as in_process:
        load(folder, config)
    with pytest.raises(InputError) as on_beam:
        jobs.noise(folder, config)
    assert str(on_beam.value) == str(in_process.value)


def test_a_missing_column_is_refused_before_a_job_starts(logs, monkeypatch):
    folder, _, config = logs
    monkeypatch.setattr("apache_beam.Pipeline.run", lambda *_: pytest.fail("a job was started"))
    with pytest.raises(InputError, match="no column 'durations'"):
        jobs.noise(folder, config.replace(features={"numeric": ["durations"]}))


def test_a_table_with_no_pairs_is_refused(logs, tmp_path):
    _, table, config = logs
    ids = pa.array(np.arange(len(table)).astype(str))
    with pytest.raises(InputError, match="no pairs"):
        jobs.noise(tables.write(tables.replaced(table, "request_id", ids), tmp_path), config)


def test_an_id_that_several_users_share_is_refused(logs, tmp_path):
    _, table, config = logs
    ids = pa.array((np.arange(len(table)) % 50).astype(str))
    with pytest.raises(InputError, match="several users"):
        jobs.noise(tables.write(tables.replaced(table, "request_id", ids), tmp_path), config)


def test_a_table_with_no_rows_is_refused(logs, tmp_path):
    _, table, config = logs
    (tmp_path / "empty.csv").write_text(",".join(table.column_names) + "\n")
    with pytest.raises(InputError, match="no rows"):
        jobs.noise(tmp_path / "empty.csv", config)


@pytest.mark.parametrize("pattern", ["", "/", "/part-*.parquet"])
def test_logs_and_the_temporary_folder_may_be_urls(logs, tmp_path, pattern):
    folder, table, config = logs
    files.copy(folder, f"memory://{folder}")
    model = jobs.noise(f"memory://{folder}{pattern}", config, [f"--temp_location=memory://{tmp_path}"])
    assert model.rows == len(table)
    assert not files.find(f"memory://{tmp_path}")


def test_the_command_reads_and_writes_noise_files_at_urls(logs, tmp_path):
    (tmp_path / "config.toml").write_text(TOML)
    NoiseModel.given({"pctr": 5.0}).save(tmp_path / "earlier.json")
    arguments = ["noise", "-v", "--data", str(logs[0]), "--config", str(tmp_path / "config.toml")]
    earlier, out = (f"memory://{tmp_path}/{name}" for name in ("earlier.json", "new/noise.json"))
    files.copy(tmp_path / "earlier.json", earlier)
    assert main([*arguments, "--earlier", earlier, "--out", out]) == 0
    files.copy(f"memory://{tmp_path}", tmp_path)
    assert NoiseModel.load(tmp_path / "new/noise.json").rows == len(logs[1])
    assert "fell from 5" in (tmp_path / "new/noise.html").read_text()


def test_an_unknown_scheme_is_refused(logs):
    with pytest.raises(InputError, match="no file system is known for nowhere://"):
        jobs.noise("nowhere://logs", logs[2])


@pytest.mark.slow
def test_the_command_needs_neither_tensorflow_nor_tfx(logs, tmp_path):
    (tmp_path / "config.toml").write_text(TOML)
    script = (
        "import sys; sys.modules.update(tensorflow=None, tfx=None, tfx_bsl=None, keras=None)\n"
        "from drem_tf.cli.main import main; sys.exit(main())"
    )
    arguments = ["noise", "--data", logs[0], "--config", "config.toml", "--out", "noise.json"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "noise.json").read_text())["tasks"]["pctr"]["variance"] > 0
