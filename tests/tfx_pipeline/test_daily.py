"""Three days in a row into one folder. On the third, the upstream's predictions belong to other rows.

The logs and the folder are at URLs, as they would be in production.
"""

import datetime
from types import SimpleNamespace

import numpy as np
import pytest

from drem_tf import serving
from drem_tf.errors import InputError
from drem_tf.models import Ranker
from tests.beam import remote, tables  # noqa: F401
from tests.tfx_pipeline import runs
from tfx_pipeline import days, runner
from tfx_pipeline.components import noise_gen

DAYS = ["2027-01-30", "2027-01-31", "2027-02-01"]


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    out, outcomes, served = folder / "out", [], []

    def run(config):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(folder / "state"))
            return runner.run(f"vault://{folder}/logs", config, f"file://{out}", window=3)

    for number, day in enumerate(DAYS):
        noise = 0.1 if number == 0 else 0.6
        table, config = tables.small_logs(
            3000, days=(number, number + 1), first_request=3000 * number, variances=noise
        )
        # A tiny rate leaves the weights where they start, which shows where that was.
        config = config.replace(training={"epochs": 2, "learning_rate": 1e-9 if number else 0.01})
        config = config.replace(evaluation={"tolerance": 0.05})
        if number == 2:
            order = np.random.default_rng(0).permutation(len(table))
            for task in config.tasks:
                table = tables.replaced(table, task, table[task].take(order).combine_chunks())
        tables.write(table, folder / "logs" / f"dt={day}")
        outcomes.append(run(config))
        served.append(runs.served(out))
    return SimpleNamespace(
        run=run, state=folder / "state", out=out, config=config, outcomes=outcomes, served=served
    )


@pytest.mark.slow
class TestThreeDays:
    def test_each_run_reads_its_own_day_and_merges_the_noise_of_those_before(self, daily):
        assert [outcome.results["census"]["requests"] for outcome in daily.outcomes] == [3000] * 3
        merged = [outcome.results["noise"]["requests"] for outcome in daily.outcomes]
        assert merged == pytest.approx([2400, 4800, 7200], abs=5)

    def test_the_second_day_starts_from_the_first_with_each_embedding_on_its_value(self, daily):
        first, second = (
            Ranker.load(serving.read_extra(o.model, "lineage.json")["ranker"]) for o in daily.outcomes[:2]
        )
        assert first.encoder.rows != second.encoder.rows
        old, new = (
            dict(zip(r.encoder.rows, r.backbone.embeddings.numpy(), strict=True)) for r in (first, second)
        )
        shared = sorted(old.keys() & new.keys())
        assert len(shared) > 100
        np.testing.assert_allclose([new[key] for key in shared], [old[key] for key in shared], atol=1e-5)

    def test_the_second_day_is_judged_against_the_first_and_reports_the_drift(self, daily):
        first, second, _ = (outcome.results for outcome in daily.outcomes)
        assert second["verdict"]["rival"] == "incumbent"
        assert second["earlier_noise"] == first["noise"]
        assert "The noise variance rose" in (daily.out / "report.html").read_text()

    def test_the_broken_day_is_not_pushed(self, daily):
        assert [outcome.accepted for outcome in daily.outcomes] == [True, True, False]
        assert "'pctr' does not beat chance" in " ".join(daily.outcomes[2].results["verdict"]["reasons"])
        assert daily.served[2] == daily.served[1]

    def test_the_same_day_again_is_cached(self, daily):
        assert daily.run(daily.config) == daily.outcomes[2]
        assert runs.executed(daily.state)[-1] == {"Pusher"}

    def test_later_windows_leave_out_the_broken_day_old_days_and_other_tasks(self, daily):
        def window(today, size, config=daily.config):
            today = datetime.date.fromisoformat(today)
            return list(noise_gen.earlier_days(daily.outcomes[1].model, today, size, config))

        assert window("2027-02-02", 7) == DAYS[:2]
        assert window("2027-02-02", 3) == DAYS[1:2]
        assert window(DAYS[0], 7) == []
        assert window("2027-02-02", 7, daily.config.replace(tasks={"pltr": {}})) == []


def test_the_newest_dated_folder_with_files_is_the_day(tmp_path):
    for name in "20270102", "dt=2027-01-10", "2027-01-09", "2027-13-01", "archive":
        (tmp_path / name).mkdir()
        (tmp_path / name / "logs.csv").touch()
    (tmp_path / "2027-01-11").mkdir()
    assert days.newest(str(tmp_path)) == (datetime.date(2027, 1, 10), f"{tmp_path}/dt=2027-01-10")
    assert days.newest(f"{tmp_path}/20270102/") == (datetime.date(2027, 1, 2), f"{tmp_path}/20270102")
    with pytest.raises(InputError, match="archive is not one"):
        days.newest(f"{tmp_path}/archive")
