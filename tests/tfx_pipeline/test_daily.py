"""Four days into one folder, in the order 2, 3, 1, 4. On day 4 the predictions belong to other rows.

The logs and the folder are on an object store, and each day starts on a fresh machine.
"""

import uuid
from types import SimpleNamespace

import numpy as np
import pytest

from drem_tf import serving
from drem_tf.io import files
from tests.beam import tables
from tests.tfx_pipeline import runs
from tfx_pipeline import noise_window, runner

DAYS = {1: "2027-01-30", 2: "2027-01-31", 3: "2027-02-01", 4: "2027-02-02"}
REQUESTS = 2000

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    folder, store = tmp_path_factory.mktemp("daily"), f"memory://{uuid.uuid4().hex}"
    out, outcomes, served, logs = f"{store}/out", {}, {}, {}

    def run(number, data=f"{store}/logs"):
        with pytest.MonkeyPatch.context() as patch, runs.progress() as logs[number]:
            patch.setenv("XDG_STATE_HOME", str(folder / f"state-{number}"))
            return runner.run(data, config, out, window=7)

    for number in 2, 3, 1, 4:
        table, config = tables.small_logs(
            REQUESTS, days=(number, number + 1), first_request=REQUESTS * number, variances=0.1 * number**2
        )
        config = config.replace(evaluation={"tolerance": 0.05, "guard_tolerance": 0.05})
        if number == 3:
            table = tables.replaced(table, "duration", 30 * table["duration"].to_numpy())
        if number == 4:
            order = np.random.default_rng(0).permutation(len(table))
            for task in config.tasks:
                table = tables.replaced(table, task, table[task].take(order).combine_chunks())
        files.copy(tables.write(table, folder / str(number)), day := f"{store}/logs/dt={DAYS[number]}")
        outcomes[number] = run(number, day) if number == 1 else run(number)
        served[number] = runs.in_use(out)
    return SimpleNamespace(
        run=run, state=folder / "state-4", out=out, config=config, outcomes=outcomes, served=served, logs=logs
    )


def test_each_run_reads_its_own_day_and_merges_the_noise_of_all_the_days_before(daily):
    assert [outcome.results["census"]["requests"] for outcome in daily.outcomes.values()] == [REQUESTS] * 4
    merged = {day: outcome.results["noise"]["requests"] for day, outcome in daily.outcomes.items()}
    assert merged == pytest.approx({2: 1600, 3: 3200, 1: 1600, 4: 6400}, abs=8)


def test_a_later_day_starts_from_the_incumbent_and_is_judged_against_it(daily):
    assert "Starting from the last model" in " ".join(daily.logs[3])
    assert daily.outcomes[3].model == f"{daily.out}/serving/2"
    assert daily.outcomes[3].results["earlier_noise"] == daily.outcomes[2].results["noise"]
    with files.local(daily.outcomes[3].model) as model:
        assert serving.check(model) == []


def test_what_has_changed_in_the_data_is_in_the_verdict_and_the_report(daily):
    results = daily.outcomes[3].results
    [anomaly] = (found for found in results["anomalies"] if found["column"] not in daily.config.tasks)
    assert (anomaly["column"], anomaly["kind"]) == ("duration", "drift")
    assert anomaly["description"] in results["verdict"]["notes"]
    assert b"has risen by" in files.read(daily.outcomes[3].report)


def test_neither_the_late_day_nor_the_broken_one_changes_what_is_in_use(daily):
    assert {day: outcome.accepted for day, outcome in daily.outcomes.items()} == {
        2: True,
        3: True,
        1: False,
        4: False,
    }
    assert "an older day replaces no newer model" in daily.outcomes[1].results["verdict"]["reasons"][-1]
    assert "does not beat chance" in " ".join(daily.outcomes[4].results["verdict"]["reasons"])
    assert daily.served[3] == daily.served[1] == daily.served[4]


def test_the_same_day_again_is_cached(daily):
    assert daily.run(4).results == daily.outcomes[4].results
    assert runs.executed(daily.state)[-1] == {"Pusher"}


def test_later_windows_leave_out_the_broken_day_old_days_and_other_tasks(daily):
    def days(today, size, config=daily.config):
        return list(noise_window.earlier_days(today, size, daily.out, config, daily.outcomes[3].model))

    assert days("2027-02-03", 7) == [DAYS[1], DAYS[2], DAYS[3]]
    assert days("2027-02-03", 3) == [DAYS[3]]
    assert days(DAYS[1], 7) == []
    assert days("2027-02-03", 7, daily.config.replace(tasks={"pltr": {}})) == []
