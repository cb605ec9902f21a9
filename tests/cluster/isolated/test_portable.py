"""`noise`, `run` and `score` with a job server and worker processes give what they give in one process."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from beam import jobs
from drem_tf.data import grouping
from drem_tf.data.logs import load
from drem_tf.errors import InputError
from drem_tf.jobs.fit import fit
from drem_tf.jobs.score import score
from tests.beam import tables
from tfx_pipeline import runner

JOB_PORT, POOL_PORT = 8099, 50000
BEAM_ARGS = [
    "--runner=PortableRunner",
    f"--job_endpoint=localhost:{JOB_PORT}",
    "--environment_type=EXTERNAL",
    f"--environment_config=localhost:{POOL_PORT}",
]


def serve(module, option, port):
    # The pool starts its workers as bare `python`.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", f"apache_beam.runners.{module}", f"--{option}={port}"]
    return subprocess.Popen(command, env=os.environ | {"PATH": path}), port


def wait_for(process, port):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("localhost", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"{process.args} ended")


@pytest.fixture(scope="module", autouse=True)
def services(loopback):
    started = [
        serve("portability.local_job_service_main", "port", JOB_PORT),
        serve("worker.worker_pool_main", "service_port", POOL_PORT),
    ]
    for service in started:
        wait_for(*service)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "SHARD_ROWS", tables.SHARD_ROWS)
        yield
    for process, _ in started:
        process.kill()


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    table, config = tables.small_logs()
    return SimpleNamespace(
        data=tables.write(table, tmp_path_factory.mktemp("logs")), table=table, config=config
    )


@pytest.fixture(scope="module")
def out(logs, tmp_path_factory):
    runner.run(logs.data, logs.config, folder := tmp_path_factory.mktemp("out"), BEAM_ARGS)
    return folder


def test_noise(logs):
    ours, theirs = (jobs.noise(logs.data, logs.config, args).to_dict() for args in (BEAM_ARGS, []))
    tables.assert_same_json(ours, theirs)


def test_run(logs, out, tmp_path):
    ours, theirs = (
        json.loads((out / "metrics.json").read_text()),
        fit(logs.data, logs.config, tmp_path).results,
    )
    for part in "census", "noise", "verdict":
        tables.assert_same_json(ours[part], theirs[part], 1e-3)


def test_score(logs, out, tmp_path):
    jobs.score(out, logs.data, tmp_path / "beam.parquet", BEAM_ARGS)
    score(out, logs.data, tmp_path / "local.parquet")
    ours, theirs = (pq.read_table(tmp_path / name) for name in ("beam.parquet", "local.parquet"))
    assert all(ours[name].equals(theirs[name]) for name in ("request_id", "item_id", "rank"))
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)


def test_a_users_mistake_comes_back_word_for_word(logs, tmp_path):
    bad = tables.replaced(logs.table, "pvtr", np.full(len(logs.table), 7.0))
    data = tables.write(bad, tmp_path / "bad día", files=1)
    with pytest.raises(InputError) as in_process:
        load(data, logs.config)
    with pytest.raises(InputError) as on_workers:
        jobs.noise(data, logs.config, BEAM_ARGS)
    assert str(on_workers.value) == str(in_process.value)
