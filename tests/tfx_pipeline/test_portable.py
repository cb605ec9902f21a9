"""`noise`, `run` and `score` with a job server and worker processes give what they give in one process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from beam import jobs
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.jobs.fit import fit
from drem_tf.jobs.score import score
from tests.beam import tables

pytestmark = pytest.mark.slow

# The process namespace ends every service and worker when the script ends.
APART = ["unshare", "--net", "--pid", "--fork", "--kill-child", *(["--map-root-user"] if os.getuid() else [])]


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run([*APART, "true"], capture_output=True).returncode:
        pytest.skip(
            "Beam's worker pool listens on every interface, and no network namespace can be made here"
        )
    folder, (table, config) = tmp_path_factory.mktemp("portable"), tables.small_logs()
    data = tables.write(table, folder / "logs")
    tables.write(tables.replaced(table, "pvtr", np.full(len(table), 7.0)), folder / "bad día", files=1)
    (folder / "config.json").write_text(config.model_dump_json())
    command = [*APART, sys.executable, "-m", "tests.tfx_pipeline.portable", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=900)
    return SimpleNamespace(folder=folder, data=data, config=config)


def test_noise(portable):
    measured = json.loads((portable.folder / "noise.json").read_text())
    tables.assert_same_json(measured, jobs.noise(portable.data, portable.config).to_dict())


def test_run(portable, tmp_path, monkeypatch):
    monkeypatch.setattr("drem_tf.data.grouping.SHARD_ROWS", tables.SHARD_ROWS)
    ours = json.loads((portable.folder / "out/metrics.json").read_text())
    theirs = fit(portable.data, portable.config, tmp_path).results
    for part in "census", "noise", "verdict":
        tables.assert_same_json(ours[part], theirs[part], 1e-3)


def test_score(portable, tmp_path):
    score(portable.folder / "out", portable.data, tmp_path / "scores.parquet")
    ours, theirs = (pq.read_table(folder / "scores.parquet") for folder in (portable.folder, tmp_path))
    assert all(ours[name].equals(theirs[name]) for name in ("request_id", "item_id", "rank"))
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)


def test_a_users_mistake_comes_back_word_for_word(portable):
    with pytest.raises(InputError) as error:
        load(portable.folder / "bad día", portable.config)
    assert (portable.folder / "error.txt").read_text() == str(error.value)
