import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import pytest


@pytest.fixture
def mixed_precision():
    @contextlib.contextmanager
    def policy():
        keras.config.set_dtype_policy("mixed_bfloat16")
        try:
            yield
        finally:
            keras.config.set_dtype_policy("float32")

    return policy


@pytest.fixture
def python():
    """Runs code in a new process, and gives what it printed."""

    def run(code, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        here = Path(__file__).parent
        done = subprocess.run(command, capture_output=True, text=True, cwd=here, env=os.environ | environment)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
