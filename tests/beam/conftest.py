import pytest

from drem_tf.data import grouping
from tests.beam import tables


@pytest.fixture(autouse=True)
def several_shards(monkeypatch):
    monkeypatch.setattr(grouping, "SHARD_ROWS", tables.SHARD_ROWS)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The folder of a table, the table and its config."""
    table, config = tables.small_logs()
    return tables.write(table, tmp_path_factory.mktemp("logs")), table, config
