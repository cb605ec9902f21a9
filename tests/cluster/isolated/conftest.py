"""These tests run only where ../test_isolated.py starts them."""

import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest

ISOLATED = os.environ.get("DREM_ISOLATED")
collect_ignore_glob = [] if ISOLATED else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def loopback():
    if not ISOLATED:
        pytest.skip("run tests/cluster/test_isolated.py, which gives these tests a network of their own")
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this namespace can reach a network"
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        del os.environ[name]
    os.environ.update(
        NO_GCE_CHECK="true",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
