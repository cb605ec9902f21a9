"""The commands of docs/pipeline.md, in the page's order."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from drem_tf import serving
from drem_tf.cli.main import main
from tests.beam import tables
from tests.tfx_pipeline import runs

PAGE = (Path(__file__).parents[2] / "docs/pipeline.md").read_text()
CONFIG = """
data = { request = "request_id", shown = "shown", position = "position" }
tasks = { pctr = { label = "click" }, pvtr = { label = "view" } }
evaluation = { tolerance = 0.05, guard_tolerance = 0.05 }
"""


@pytest.mark.slow
def test_the_pages_commands_do_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, day in enumerate(["2027-01-30", "2027-01-31"]):
        tables.write(tables.small_logs(600, first_request=600 * number)[0], tmp_path / "logs" / day)
    Path("config.toml").write_text(CONFIG + re.search("```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    script = "".join(re.findall("```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "")
    served = []
    for line in script.replace("gs://BUCKET", str(tmp_path)).splitlines():
        program, *words = shlex.split(line, comments=True)
        status = main([*words, "-v"]) if program == "drem" else subprocess.call([program, *words])
        assert status == (3 if "exits with 3" in line else 0), line
        served.append(runs.versions("ranker"))
    assert served == [[1], [1], [1], [1, 2], [1], [1, 2], [1, 2]]
    assert serving.read_extra("ranker/serving/2", "lineage.json")["day"] == "2027-01-31"
    assert Path("scores.parquet").exists()
    assert "NVIDIA_TESLA_T4" in str(yaml.safe_load(Path("spec.yaml").read_text()))
