import functools
import io
import json
import zipfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drem_tf import load_requests
from drem_tf.data.simulator import simulate
from drem_tf.errors import InputError
from drem_tf.noise import NoiseStatistics, estimate, measure_noise, statistics
from tests.noise.logs import altered, numbers

REQUESTS = simulate(600, (1, 60), tasks=2, rates=[0.4, 0.01], shown=20, new_item_noise=2).requests


def small_quotas():
    return mock.patch.multiple(statistics, CANDIDATE_ROWS=2000, FEEDBACK_ROWS=2000)


def merged(parts):
    return functools.reduce(NoiseStatistics.merge, map(NoiseStatistics.of, parts))


@settings(max_examples=5)
@given(st.integers(0, 1000), st.lists(st.integers(0, 600), max_size=8))
def test_chunking_and_order_change_nothing(seed, cuts):
    parts = np.split(np.random.default_rng(seed).permutation(600), sorted(cuts))
    with small_quotas():
        whole, pieces = NoiseStatistics.of(REQUESTS), merged(REQUESTS.take(part) for part in parts)
    assert pieces.candidates.trimmed().rows.equals(whole.candidates.rows)
    assert np.array_equal(pieces.feedback.trimmed().labels, whole.feedback.labels)
    expected, found = (numbers(estimate(s, REQUESTS.config).to_dict()) for s in (whole, pieces))
    assert found == pytest.approx(expected, rel=1e-6)


def test_size_is_bounded_and_a_rare_task_keeps_its_positives():
    with small_quotas():
        gathered = merged(REQUESTS.take(part) for part in np.split(np.arange(600), 30))
    assert gathered.feedback.rows.num_rows <= 3 * 2000
    assert 2000 <= gathered.candidates.trimmed().rows.num_rows < 2040
    assert 2000 <= gathered.feedback.trimmed(0).rows.num_rows < 2040
    in_a_pair = REQUESTS.sizes[REQUESTS.segment_ids] > 1
    assert gathered.feedback.trimmed(1).labels[:, 1].sum() == np.nansum(REQUESTS.labels[in_a_pair, 1])


def test_days_that_reuse_request_ids_stay_apart():
    days = [simulate(2500, 8, seed, tasks=1, variances=0.3, exposure="random").requests for seed in (0, 1)]
    model = measure_noise(days, days[0].config)
    assert model.requests == 5000
    assert model.variances == pytest.approx([0.3], abs=0.05)


def test_pairs_are_every_two_rows_of_a_group():
    sample = NoiseStatistics.of(REQUESTS.take(np.arange(10))).candidates
    rows = range(len(sample.group_ids))
    expected = [(i, j) for i in rows for j in rows if i < j and sample.group_ids[i] == sample.group_ids[j]]
    assert list(zip(*sample.pairs(), strict=True)) == expected


def test_bytes_round_trip():
    gathered = NoiseStatistics.of(REQUESTS)
    data = gathered.to_bytes()
    assert estimate(NoiseStatistics.from_bytes(data), REQUESTS.config) == estimate(gathered, REQUESTS.config)
    assert NoiseStatistics.from_bytes(data).merge(gathered).counts[0] == 1200
    with pytest.raises(InputError, match="damaged"):
        NoiseStatistics.from_bytes(data[:-100])


def test_a_newer_format_is_refused():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("header", json.dumps({"version": 99}))
    with pytest.raises(InputError, match="version 99"):
        NoiseStatistics.from_bytes(buffer.getvalue())


def test_statistics_of_other_settings_are_refused():
    gathered, other = NoiseStatistics.of(REQUESTS), altered(REQUESTS, noise={"segments": []})
    with pytest.raises(InputError, match=r"noise\.segments"):
        gathered.merge(NoiseStatistics.of(other))
    with pytest.raises(InputError, match=r"noise\.segments"):
        estimate(gathered, other.config)


def test_no_requests_are_refused():
    with pytest.raises(InputError, match="no requests"):
        measure_noise([], REQUESTS.config)


def test_every_form_of_data_and_config_is_measured_alike(tmp_path):
    logs = simulate(200, 6, tasks=2)
    frame, settings = logs.table.to_pandas(), logs.config.model_dump()
    frame.to_parquet(tmp_path / "logs.parquet")
    expected = numbers(measure_noise([load_requests(frame, settings)], logs.config).to_dict())
    for data in frame, logs.table, tmp_path / "logs.parquet", load_requests(frame, settings):
        assert numbers(measure_noise(data, settings).to_dict()) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(InputError, match="DataFrame"):
        measure_noise([1, 2], settings)
