"""No value that belongs to one person is named in the noise file."""

import functools
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drem_tf import Config, load_requests, measure_noise
from drem_tf.data.simulator import simulate
from drem_tf.io import spill
from drem_tf.noise import NoiseStatistics, estimate

# Lists this long are sampled as several groups, none of which may count as a request of its own.
LOGS = simulate(60, 40, tasks=1, features=False)
FRAME = LOGS.table.to_pandas()[["request_id", "pctr", "click"]]
NUMBER = FRAME.groupby("request_id").ngroup().to_numpy()


def config(user="person", **features):
    settings = {"data": {"request": "request_id", "user": user}, "tasks": {"pctr": {"label": "click"}}}
    return Config.parse(settings | {"noise": {"segments": ["tag"]}, "features": features})


def named(model):
    return set(model.tasks["pctr"].segments.get("tag", ()))


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from(["person", None]), st.sampled_from([2, 5]))
def test_a_value_needs_enough_users_or_else_requests_over_all_chunks(seed, user, least):
    random = np.random.default_rng(seed)
    people, tags = (np.minimum(random.geometric(0.3, 60), 9)[NUMBER].astype(str) for _ in range(2))
    frame = FRAME.assign(person=people, tag=np.where(people == "1", "ann@example.com", tags))
    settings = config(user, min_count=least)
    requests = load_requests(frame, settings)
    parts = [NoiseStatistics.of(requests.take(part)).to_bytes() for part in np.split(np.arange(60), 4)]
    model = estimate(
        functools.reduce(NoiseStatistics.merge, map(NoiseStatistics.from_bytes, parts)), settings
    )
    counts = frame.groupby("tag")[user or "request_id"].nunique()
    assert named(model) == set(counts.index[counts >= least])
    assert not user or "example.com" not in model.model_dump_json()


@pytest.mark.parametrize("person", [NUMBER % 3, ""])
def test_user_ids_and_rows_without_one_name_no_segment(person):
    frame = FRAME.assign(person=person, tag=NUMBER % 3)
    assert not named(measure_noise(frame, config(min_count=1)))


def test_statistics_of_version_1_open_and_merge_but_count_as_one_user():
    frame = FRAME.assign(person=NUMBER, tag=NUMBER % 2)
    new, buffer = NoiseStatistics.of(load_requests(frame, config())), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(new.to_bytes())) as source, zipfile.ZipFile(buffer, "w") as archive:
        for name in source.namelist():
            data = source.read(name)
            if name == "header":
                data = json.dumps(json.loads(data) | {"version": 1})
            elif name.endswith(".groups"):
                data = spill.serialize(spill.deserialize([data]).drop(["user"]))
            archive.writestr(name, data)
    old = NoiseStatistics.from_bytes(buffer.getvalue())
    assert estimate(old, config(None)) == estimate(new, config(None))
    assert not named(estimate(old, config()))
    assert named(estimate(old.merge(new), config())) == {"0", "1"}
