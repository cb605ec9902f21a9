import functools

import numpy as np
import pytest
from scipy import special

from drem_tf import evaluation
from drem_tf.data.simulator import simulate
from drem_tf.evaluation.measures import forecast
from tests.evaluation.scenes import KnownHeads, Linear, configured, flat_noise, requests_of, with_columns

MODEL = Linear([0.2, 1])
# Too sure of themselves, and too high.
WRONG = KnownHeads(2, slope=1.5, shift=-0.5)


def forecasts(requests, model=MODEL, heads=WRONG, parts=1):
    measure = functools.partial(evaluation.measure, scorers={"model": model}, strengths=(), heads=heads)
    chunks = map(requests.take, np.array_split(np.arange(len(requests)), parts))
    measured = [measure(chunk, noise=flat_noise(requests.config)) for chunk in chunks]
    return forecast.summarise(functools.reduce(evaluation.Measurements.merge, measured))["forecast"]


def top_rate(logs, scores, logits):
    """[K] the mean chance of feedback in each request's top 6, where all requests have 12 items."""
    top = np.argsort(-scores.reshape(-1, 12), axis=1)[:, :6] + logs.offsets[:-1, None]
    return special.expit(logits[top] - 0.4 * np.log(np.arange(1, 7))[:, None]).mean(axis=(0, 1))


def change(logs, logits):
    ours, theirs = MODEL(logs.requests), logs.requests.numbers("production_score")
    return top_rate(logs, ours, logits) / top_rate(logs, theirs, logits) - 1


@pytest.mark.parametrize("exposure", ["rank", "sampled"])
def test_held_out_feedback_corrects_heads_that_flatter_the_model(exposure):
    logs = simulate(8000, 12, tasks=2, variances=[0.1, 1.0], exposure=exposure)
    found, truth = forecasts(logs.requests), change(logs, logs.true_logits)
    for task, true in zip(found.values(), truth, strict=True):
        assert task["low"] < true < task["high"] < task["low"] + 0.12
    assert change(logs, 1.5 * logs.requests.logits - 0.5)[1] > found["pvtr"]["high"]
    assert (found["pvtr"]["unshown_share"] < 0.03) == (exposure == "sampled")


def test_where_everything_was_shown_it_is_the_plain_mean_of_the_feedback():
    logs = simulate(300, 12, tasks=2, shown=None, position_bias=0)
    requests = configured(logs.requests, data={"position": None})
    found = forecasts(requests, heads=KnownHeads(2, 0), parts=3)["pctr"]
    labels = requests.labels[:, 0].reshape(-1, 12)
    ours, theirs = (
        np.take_along_axis(labels, np.argsort(-scores.reshape(-1, 12))[:, :6], 1).mean()
        for scores in (MODEL(requests), requests.numbers("production_score"))
    )
    assert [found[key] for key in ("model", "production", "change", "unshown_share")] == pytest.approx(
        [ours, theirs, ours / theirs - 1, 0], abs=1e-6
    )


def test_chunks_change_nothing_and_production_itself_forecasts_no_change():
    requests = simulate(400, (3, 15), tasks=2).requests
    assert forecasts(requests, parts=4)["pvtr"] == pytest.approx(forecasts(requests)["pvtr"], abs=1e-5)
    same = forecasts(requests, lambda requests: requests.numbers("production_score"))["pctr"]
    assert [same["low"], same["change"], same["high"]] == pytest.approx([0, 0, 0], abs=1e-9)


def test_no_number_is_given_where_the_logs_cannot_support_one():
    requests = simulate(400, 20, tasks=2).requests
    unlabelled = configured(requests, tasks={"pctr": {}})
    short = configured(simulate(400, 5, tasks=2).requests, data={"position": None})
    table = {"request": np.arange(900) // 9, "user": np.arange(900) // 90, "p": np.linspace(0, 1, 900)}
    few = requests_of(table | {"y": np.arange(900) % 2}, {"p": {"label": "y"}}, data={"user": "user"})
    graded = with_columns(requests, click=2 * requests.numbers("click") - 1)
    cases = {
        "mostly never shown": forecasts(requests, Linear([-1, -1])),
        "too few positives": forecasts(requests.take(np.arange(5))),
        "too few users": forecasts(few, Linear([1]), KnownHeads(1)),
        "negative feedback": forecasts(graded, heads=KnownHeads(2, amounts=True)),
        "no label": forecasts(unlabelled),
        "no heads": forecasts(requests, heads=None),
        "every item is in the top": forecasts(short, heads=KnownHeads(2, 0)),
    }
    for reason, found in cases.items():
        first = next(iter(found.values()))
        assert (first["reason"], first["change"], first["low"], first["high"]) == (reason, None, None, None)
