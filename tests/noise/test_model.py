import json

import numpy as np
import pytest

from drem_tf.data.simulator import simulate
from drem_tf.errors import InputError
from drem_tf.noise import NoiseModel, drift
from tests.noise.logs import altered, measure


def day(number, **options):
    return simulate(
        3000, 8, **{"tasks": 2, "variances": 0.2, "first_request": 3000 * number} | options
    ).requests


@pytest.fixture(scope="module")
def model():
    return measure(day(0))


def test_a_file_round_trips(model, tmp_path):
    path = tmp_path / "new folder" / "noise[1].json"
    model.save(path)
    assert NoiseModel.load(path) == model
    assert json.loads(path.read_text())["tasks"]["pctr"]["variance"] == model.tasks["pctr"].variance


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Cannot read"),
        ("[]", "no valid format version"),
        ('{"version": 2}', "Upgrade"),
        ('{"version": 1, "tasks": {"a": {"variance": -1}}}', "tasks.a.variance"),
    ],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "noise.json").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        NoiseModel.load(tmp_path / "noise.json")
    assert "noise.json" in str(error.value)


def test_the_bucket_table_gives_the_item_variances():
    requests = day(0, noise_slope=0.7)
    requests = altered(requests, {"pvtr": np.round(requests.numbers("pvtr"))})
    model = measure(requests)
    edges, table = model.bucket_table()
    assert len(model.tasks["pvtr"].edges) < edges.shape[1]
    places = (requests.logits[:, :, None] >= edges).sum(axis=-1)
    assert np.array_equal(table[np.arange(2), places], model.item_variances(requests))


def test_tasks_are_matched_by_name():
    assert NoiseModel.given({"pvtr": 0.5, "pctr": 0.25}).item_variances(day(0))[0].tolist() == [0.25, 0.5]
    with pytest.raises(InputError, match="no task 'pvtr'"):
        NoiseModel.given({"pctr": 0.25}).item_variances(day(0))


def test_like_days_show_no_drift(model):
    assert not any(task.drifted for number in (1, 2, 3) for task in drift(model, measure(day(number))))


def test_drift_names_what_changed(model):
    steady, noisier, added = drift(model, measure(day(1, tasks=3, variances=[0.2, 0.8, 0.2])))
    assert "variance" not in " ".join(steady.changes)
    assert "variance rose" in noisier.changes[0]
    assert (added.earlier, added.changes) == (None, ("The task is new.",))
    assert "bias moved" in drift(model, measure(day(1, bias=1)))[0].changes[0]
    inverted = day(1).with_logits(-day(1).logits)
    assert "no longer beat chance" in drift(model, measure(inverted))[0].changes[0]
