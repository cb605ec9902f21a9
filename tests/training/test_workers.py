import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.training.worker import trained_weights

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
WORKER = [sys.executable, "-m", "tests.training.worker"]


@pytest.fixture(scope="module")
def alone():
    return trained_weights(tf.distribute.get_strategy())


def test_two_devices_reach_the_weights_of_one(alone, tmp_path):
    subprocess.run([*WORKER, tmp_path, "2"], cwd=ROOT, check=True, timeout=300)
    np.testing.assert_allclose(np.load(tmp_path / "weights.npy"), alone, atol=2e-4)


def test_two_processes_reach_the_weights_of_one_and_only_the_chief_writes(alone, tmp_path):
    # TensorFlow's workers listen on every interface, so they get a network of their own.
    isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-c"]
    if not shutil.which("unshare") or subprocess.run([*isolated, ""]).returncode:
        pytest.skip("cannot make a network namespace here")
    cluster = {"worker": ["127.0.0.1:20001", "127.0.0.1:20002"]}
    jobs = []
    for index in range(2):
        (tmp_path / str(index)).mkdir()
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        jobs.append(([*WORKER, str(tmp_path / str(index)), "1"], config))
    launcher = f"""
import fcntl, os, socket, struct, subprocess
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # Brings the loopback interface up.
workers = [subprocess.Popen(command, env=os.environ | dict(TF_CONFIG=config)) for command, config in {jobs!r}]
try:
    assert [worker.wait(240) for worker in workers] == [0, 0]
finally:
    for worker in workers:
        worker.kill()
"""
    subprocess.run([*isolated, launcher], cwd=ROOT, check=True)
    for index in "01":
        np.testing.assert_allclose(np.load(tmp_path / index / "weights.npy"), alone, atol=2e-4)
    assert sorted(os.listdir(tmp_path / "0")) == ["checkpoints", "weights.npy"]
    assert os.listdir(tmp_path / "1") == ["weights.npy"]
