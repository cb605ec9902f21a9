import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = {
    "conftest.py": "from scripts import suite; suite.TEST_LIMIT_GB = 0",
    "large/test_a.py": """
import os
def note(): open("processes", "a").write(f"{os.getpid()} ")
def test_fails(): note(); assert "left" == "right"
def test_passes(): note()
""",
    "crash/test_b.py": "import os\ndef test_crashes(): os._exit(9)",
    "test_c.py": "import pytest\ndef test_skips(): pytest.skip()",
}


@pytest.mark.slow
def test_a_large_process_is_replaced_and_every_outcome_is_counted(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tests" / name).write_text(text)
    settings = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "scripts.suite"]
    result = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].startswith("1 passed, 2 failed, 1 skipped")
    assert "'left' == 'right'" in result.stdout and "ended with status 9" in result.stdout
    first, second = (tmp_path / "processes").read_text().split()
    assert first != second
