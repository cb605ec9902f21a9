"""`drem noise` on a dask.distributed scheduler with two worker processes, all on loopback."""

import os
import signal

import distributed
import pytest

from beam import jobs
from drem_tf.errors import InputError
from tests.beam import tables

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on_dask(client, folder, config):
    return jobs.noise(
        folder, config, ["--runner=DaskRunner", f"--dask_client_address={client.scheduler.address}"]
    )


def test_two_workers_share_the_work_and_give_the_local_result(client, logs):
    folder, _, config = logs
    tables.assert_same_json(on_dask(client, folder, config).to_dict(), jobs.noise(folder, config).to_dict())
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_bad_cell_is_a_users_mistake(client, logs):
    folder, _, config = logs
    with pytest.raises(InputError, match=r"column 'duration'.*outside \[0, 1\].*kind\.$"):
        on_dask(client, folder, config.replace(tasks={"duration": {}}, features={"numeric": []}))


def test_a_worker_killed_midway_changes_nothing(client, logs, tmp_path):
    folder, _, config = logs
    killed = str(tmp_path / "killed")

    class DieOnce(distributed.WorkerPlugin):
        """Kills the first worker that holds the results of three tasks."""

        done = 0

        def transition(self, key, start, finish, **_):
            self.done += start == "executing" and finish == "memory"
            if self.done == 3 and not os.path.exists(killed):
                os.mkdir(killed)
                os.kill(os.getpid(), signal.SIGKILL)

    before = set(client.run(os.getpid).values())
    client.register_plugin(DieOnce())
    measured = on_dask(client, folder, config)
    assert len(before - set(client.run(os.getpid).values())) == 1
    tables.assert_same_json(measured.to_dict(), jobs.noise(folder, config).to_dict())
