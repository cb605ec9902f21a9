"""`python -m tests.tfx_pipeline.portable FOLDER` runs the three jobs on Beam's PortableRunner.

Beam's worker pool listens on every interface, so this starts only in a network namespace of its own.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

JOB_PORT, POOL_PORT = 8099, 50000
BEAM_ARGS = [
    "--runner=PortableRunner",
    f"--job_endpoint=localhost:{JOB_PORT}",
    "--environment_type=EXTERNAL",
    f"--environment_config=localhost:{POOL_PORT}",
    "--sdk_location=container",
]


def raise_loopback():
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this namespace can reach a network"
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def serve(module, option, port):
    # The pool starts its workers as bare `python`.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", f"apache_beam.runners.{module}", f"--{option}={port}"]
    return subprocess.Popen(command, env=os.environ | {"PATH": path, "NO_GCE_CHECK": "true"}), port


def wait_for(process, port):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("localhost", port)) == 0:
                return
        time.sleep(0.1)
    sys.exit(f"{process.args} ended")


def run_jobs(folder):
    from beam import jobs
    from drem_tf.config import Config
    from drem_tf.data import grouping
    from drem_tf.errors import InputError
    from tests.beam import tables
    from tfx_pipeline import runner

    grouping.SHARD_ROWS = tables.SHARD_ROWS
    data, config = folder / "logs", Config.from_json((folder / "config.json").read_text())
    jobs.noise(data, config, BEAM_ARGS).save(folder / "noise.json")
    runner.run(data, config, folder / "out", BEAM_ARGS)
    jobs.score(folder / "out", data, folder / "scores.parquet", BEAM_ARGS)
    try:
        jobs.noise(folder / "bad día", config, BEAM_ARGS)
    except InputError as error:
        (folder / "error.txt").write_text(str(error))


if __name__ == "__main__":
    raise_loopback()
    services = [
        serve("portability.local_job_service_main", "port", JOB_PORT),
        serve("worker.worker_pool_main", "service_port", POOL_PORT),
    ]
    for service in services:
        wait_for(*service)
    run_jobs(Path(sys.argv[1]))
