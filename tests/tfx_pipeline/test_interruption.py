"""One job is stopped three times, each further on, and is then finished by two runs at once."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from drem_tf import serving
from drem_tf.config import Config
from drem_tf.serving import versions
from tests.beam import tables
from tests.tfx_pipeline import runs
from tests.tfx_pipeline.runs import DATA_STEPS
from tfx_pipeline import runner, tf_examples

pytestmark = pytest.mark.slow

TOML = """
data = { request = "request_id", shown = "shown", position = "position" }
tasks = { pctr = { label = "click" }, pvtr = { label = "view" } }
model = { method = "drem_plus" }
training = { epochs = 4, patience = 4 }
"""


class Stopped(BaseException):
    pass


def test_no_finished_step_is_redone_and_no_partial_model_is_served(tmp_path):
    data, out = tables.write(tables.small_logs(600)[0], tmp_path / "logs"), tmp_path / "out"
    (config := tmp_path / "config.toml").write_text(TOML)

    def stopped_after(module, name):
        function = getattr(module, name)

        def fatal(*arguments):
            function(*arguments)
            raise Stopped("on purpose")

        stopping = pytest.raises((Stopped, RuntimeError), match="on purpose")  # Beam raises the second.
        with mock.patch.object(module, name, fatal), runs.progress() as lines, stopping:
            runner.run(data, config, out)
        return " ".join(lines)

    stopped_after(tf_examples, "write")
    arguments = [
        "drem_tf.training.checkpoint:save",
        2,
        "run",
        "--data",
        data,
        "--config",
        config,
        "--out",
        out,
    ]
    command = [sys.executable, "-m", "tests.tfx_pipeline.doomed", *map(str, arguments)]
    killed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    progress = stopped_after(versions, "_assemble")
    assert "Resuming after epoch 2" in progress
    assert "Epoch 2" not in progress
    assert not runs.in_use(out)
    assert runs.executed(out) == [set(), DATA_STEPS, {"Trainer", "Evaluator"}]

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: runner.run(data, Config.load(config), out), range(2))
    assert one == other
    assert runs.executed(out)[3:] == [{"Pusher"}, {"Pusher"}]
    assert [row["epoch"] for row in one.results["history"]] == [1, 2, 3, 4]
    assert runs.versions(out) == [1]
    assert serving.check(one.model) == []
    assert not list((out / "pipeline/checkpoints").iterdir())
