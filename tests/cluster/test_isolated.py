"""Runs the tests in isolated/, which start servers, in a network namespace that has nothing but loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# The process namespace ends every server and worker when the tests end.
APART = [
    "unshare",
    "--net",
    "--uts",
    "--pid",
    "--fork",
    "--kill-child",
    *(["--map-root-user"] if os.getuid() else []),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in (HERE / "isolated").glob("test_*.py")))
def test_in_a_network_of_its_own(name, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*APART, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    command = [
        *APART,
        # Beam's workers call back by the host's name, which must so lead to loopback.
        *["sh", "-c", 'hostname localhost && exec "$@"', "-"],
        sys.executable,
        "-m",
        "pytest",
        "-q",
        f"--basetemp={tmp_path}",
        HERE / "isolated" / name,
    ]
    settings = os.environ | {"DREM_ISOLATED": "1"}
    assert subprocess.run(command, cwd=HERE.parents[1], env=settings, timeout=900).returncode == 0
