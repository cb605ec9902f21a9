"""Runs the tests in bounded memory: each folder in a process of its own, two at a time.

TensorFlow never frees what it has compiled. So a process that has grown large stops, and a new one takes the
rest of its folder. This module is both the command and the pytest plugin that does so.
"""

import collections
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

# Past the first size a process stops after the current file, to spare its fixtures; past the other, at once.
FILE_LIMIT_GB, TEST_LIMIT_GB = 1.6, 2.3
# These take longest, so they start first.
LONGEST = ("library", "tfx_pipeline", "cluster", "training", "jobs", "noise", "serving")
MORE_TO_RUN = 75


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, help="A file of the tests that have run, with their outcomes")


def pytest_configure(config):
    config.pluginmanager.register(Recorder(config.getoption("--record")))


class Recorder:
    def __init__(self, record):
        self.record, self.stopped = record, False

    def pytest_collection_modifyitems(self, items):
        done = outcomes(self.record)
        items[:] = [item for item in items if item.nodeid not in done]

    def pytest_collectreport(self, report):
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            with self.record.open("a") as file:
                print(json.dumps([report.nodeid, report.outcome]), file=file)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item, nextitem):
        result = yield
        limit = TEST_LIMIT_GB if nextitem and nextitem.path == item.path else FILE_LIMIT_GB
        if nextitem and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > limit * 2**20:
            self.stopped = item.session.shouldstop = "a new process takes the remaining tests"
        return result

    def pytest_sessionfinish(self, session):
        if self.stopped and not session.shouldfail:
            session.exitstatus = MORE_TO_RUN


def outcomes(record):
    """Each recorded test's outcome, which is a failure if any of its parts failed."""
    found = {}
    for name, outcome in map(json.loads, record.read_text().splitlines()):
        found[name] = "failed" if found.get(name) == "failed" else outcome
    return found


def run(name, paths, options):
    """Runs some paths' tests to the end, prints what failed and a line of counts, and returns the counts."""
    start, status = time.monotonic(), MORE_TO_RUN
    with tempfile.TemporaryDirectory() as scratch:
        (record := Path(scratch, "record")).touch()
        # Left to itself, pytest would delete the temporary folders of processes that have just ended.
        plugin = ["-p", "scripts.suite", f"--record={record}", f"--basetemp={scratch}/tmp"]
        command = [sys.executable, "-m", "pytest", "-q", "--disable-warnings", *plugin, *options, *paths]
        counts, output = collections.Counter(), ""
        while status == MORE_TO_RUN:
            process = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
            )
            status, failed = process.returncode, counts["failed"]
            counts = collections.Counter(outcomes(record).values())
            expected = status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED, MORE_TO_RUN)
            if not expected and counts["failed"] == failed:
                counts["failed"] += 1
                output += f"{process.stdout}\npytest ended with status {status}.\n"
            elif counts["failed"] > failed:
                output += process.stdout
    print(f"{output}{name}: {summary(counts)} in {time.monotonic() - start:.0f}s", flush=True)
    return counts


def summary(counts):
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def main(options):
    tests, start = Path("tests"), time.monotonic()
    folders = sorted({path.relative_to(tests).parts[0] for path in tests.glob("*/**/test_*.py")})
    folders.sort(key=lambda name: (*LONGEST, name).index(name))
    groups = {f"tests/{name}": [tests / name] for name in folders} | {
        "tests": sorted(tests.glob("test_*.py"))
    }
    with ThreadPoolExecutor(2) as pool:
        total = sum(pool.map(lambda group: run(*group, options), groups.items()), collections.Counter())
    print(f"{summary(total)} in {time.monotonic() - start:.0f}s")
    return int(total["failed"] > 0 or total["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
