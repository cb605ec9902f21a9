import functools
import json
import math
import pickle
import re
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics

from drem_tf import evaluation, feedback
from drem_tf.data.simulator import simulate
from drem_tf.evaluation import accumulator, names, pairs, scorers
from drem_tf.noise import NoiseModel, measure_noise
from tests.evaluation.scenes import KnownHeads, Linear, flat_noise, requests_of, with_columns

NAN = math.nan


def column(name):
    return lambda requests: requests.numbers(name)


def scored(table, tasks=None, **sections):
    """Measures the column "s" as the model's scores."""
    requests = requests_of(
        table, tasks or {"p": {"label": "y"}}, features={"numeric": ["s"], "min_count": 1}, **sections
    )
    return evaluation.measure(requests, {"model": column("s")}, flat_noise(requests.config))


def leaves(value):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ((f"{key}/{path}", leaf) for path, leaf in leaves(item))
    else:
        yield "", value


@pytest.fixture(scope="module")
def logs():
    requests = simulate(300, (1, 14), tasks=3, shown=5).requests
    return requests, measure_noise([requests], requests.config)


ROW = st.tuples(
    st.integers(0, 5),
    st.sampled_from([0.1, 0.2, 0.5, NAN]),
    st.sampled_from([0.0, 1.0, NAN]),
    st.sampled_from([-1.0, 0.0, 2.0]),
)


def plain_gauc(rows, reference):
    """Eq. 15, pair by pair. Requests r and r + 3 belong to one user."""
    credits, impressions = defaultdict(list), defaultdict(int)
    for request in {row[0] for row in rows}:
        items = [row for row in rows if row[0] == request]
        impressions[request % 3] += max(1, sum(not math.isnan(row[2]) for row in items))
        for a, b in combinations(items, 2):
            if (gap := a[reference] - b[reference]) and not math.isnan(gap):
                credits[request % 3].append((1 + np.sign(gap * (a[3] - b[3]))) / 2)
    total = sum(impressions[user] for user in credits)
    return sum(impressions[user] * np.mean(c) for user, c in credits.items()) / total if total else NAN


@given(st.lists(ROW, min_size=1, max_size=25))
def test_gauc_is_the_papers_mean_over_users(rows):
    request, p, y, s = map(list, zip(*rows, strict=True))
    table = {"request": request, "user": [r % 3 for r in request], "p": p, "y": y, "s": s}
    measured = scored(table, data={"user": "user"})
    for measure, reference in (names.gauc_at(0), 1), (names.FEEDBACK_GAUC, 2):
        assert measured.values(measure, "model").mean == pytest.approx(
            plain_gauc(rows, reference), nan_ok=True
        )
    json.dumps(evaluation.summarise(measured), allow_nan=False)


def test_gauc_is_not_pooled_over_users():
    # One request has 1 of 2 pairs right and the other 3 of 3, which pooled would give 0.8.
    table = {"request": list("aaabbb"), "p": [0.3, 0.1, 0.1, 0.3, 0.2, 0.1], "s": [2, 1, 3, 3, 2, 1]}
    assert scored(table, {"p": {}}).values(names.gauc_at(0), "model").mean == pytest.approx(0.75)


def test_a_request_of_one_class_is_left_out_and_counted():
    measured = scored({"request": list("aabb"), "p": [0.2, 0.1] * 2, "y": [0, 0, 1, 0], "s": [1, 2, 1, 2]})
    guard = evaluation.summarise(measured)["measures"][names.FEEDBACK_GAUC]
    assert guard["values"]["model"]["mean"] == 0
    assert guard["users"] == {"p": 1}


def test_rows_that_were_not_shown_are_no_negatives():
    table = {"request": ["a"] * 3, "p": [0.3, 0.2, 0.1], "y": [0, 1, 0], "seen": [0, 1, 1], "s": [3, 2, 1]}
    measured = scored(table, data={"shown": "seen"})
    assert measured.values(names.FEEDBACK_GAUC, "model").mean == measured.values(names.MRR, "model").mean == 1


def test_requests_with_no_user_id_are_not_one_user():
    table = {"request": list("aabb"), "user": [""] * 4, "p": [0.2, 0.1] * 2, "y": [1, 0] * 2, "s": [1, 2] * 2}
    assert scored(table, data={"user": "user"}).user_count == 2


def test_list_metrics_average_within_each_user_and_then_over_users(logs):
    requests, noise = logs
    scores, by_user = Linear([1, 2, 3])(requests), defaultdict(list)
    for r, user in enumerate(requests.first("user_id").to_pylist()):
        rows = (requests.segment_ids == r) & requests.shown
        labels, ours = requests.labels[rows, 1], scores[rows]
        if labels.any():
            first = 1 + np.argmax(labels[np.argsort(-ours)])
            ndcg = metrics.ndcg_score([labels], [ours], k=3) if len(labels) > 1 else 1
            by_user[user].append([ndcg, first <= 3, 1 / first])
    expected = np.mean([np.mean(values, axis=0) for values in by_user.values()], axis=0)
    measured = evaluation.measure(requests, {"model": Linear([1, 2, 3])}, noise)
    found = [measured.values(name, "model").tasks[1] for name in (names.NDCG, names.HIT_RATE, names.MRR)]
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_mean_uses_the_task_weights_and_skips_tasks_with_no_value():
    table = {"request": ["a"] * 2, "p": [0.2, 0.1], "q": [0.1, 0.2], "r": [0.5, 0.5], "s": [2, 1]}
    values = scored(table, {"p": {"weight": 3}, "q": {}, "r": {}}).values(names.gauc_at(0), "model")
    assert values.tasks == pytest.approx([1, 0, NAN], nan_ok=True)
    assert values.mean == 0.75


@pytest.mark.parametrize("cells", [accumulator.MAX_CELLS, 150])
def test_chunks_and_their_order_change_nothing(logs, monkeypatch, cells):
    monkeypatch.setattr(accumulator, "MAX_CELLS", cells)
    requests, noise = logs
    measure = functools.partial(
        evaluation.measure, scorers={"model": Linear([1, 2, 3])}, noise=noise, heads=KnownHeads(3)
    )
    shuffled = np.random.default_rng(0).permutation(len(requests))
    parts = [measure(requests.take(indices)) for indices in np.split(shuffled, [1, 1, 120])]
    merged = functools.reduce(evaluation.Measurements.merge, pickle.loads(pickle.dumps(parts)))
    whole, pieced = (dict(leaves(evaluation.summarise(m))) for m in (measure(requests), merged))
    assert pieced == pytest.approx(whole, abs=1e-5)
    assert len(merged.users.keys) <= cells // 3
    assert whole["requests/"] == 300
    assert merged.user_count / whole["share_of_users/"] == pytest.approx(260, rel=0.3)


def test_a_chunk_in_which_nothing_was_shown_merges_with_the_others(logs):
    requests, noise = logs
    unseen = with_columns(requests, shown=np.zeros(requests.num_rows, np.float32))
    alone, merged = (
        evaluation.measure_all(
            chunks, {"model": Linear([1, 1, 1])}, noise, requests.config, heads=KnownHeads(3)
        )
        for chunks in ([requests], [unseen, requests, unseen])
    )
    assert merged.values(names.NDCG, "model").tasks == pytest.approx(alone.values(names.NDCG, "model").tasks)


def test_no_chunks_give_empty_measurements(logs):
    requests, noise = logs
    heads = feedback.fit_heads([requests], requests.config, noise)
    measured = evaluation.measure_all([], {"model": heads}, noise, requests.config, heads=heads)
    summary = evaluation.summarise(measured)
    assert summary["requests"] == 0
    assert summary["measures"][names.PERTURBED_GAUC]["values"]["model"]["mean"] is None


def test_the_added_noise_has_the_strength_variance_and_correlation_asked_for():
    requests = simulate(500, 20, tasks=2).requests
    noise = NoiseModel.given({"pvtr": 0.5, "pctr": 0.1}).to_dict()
    noise["tasks"]["pctr"]["correlation"], noise["tasks"]["pvtr"]["correlation"] = (
        {"pvtr": 0.6},
        {"pctr": 0.6},
    )
    perturbed = scorers.perturbed(requests, NoiseModel.from_dict(noise), [0, 0.35])
    added = {name: np.cov((other.logits - requests.logits).T) for name, other in perturbed}
    linked = 0.6 * 0.05**0.5
    assert added[None] == pytest.approx(np.array([[0.1, linked], [linked, 0.5]]), rel=0.05)
    assert added[0.35] == pytest.approx(0.35**2 * np.eye(2), abs=0.005)


def test_seeds_can_be_averaged_and_compared_at_any_strength(logs):
    requests, noise = logs
    seeds = {"a/0": Linear([1, 1, 1]), "a/1": Linear([1, 1, 0]), "b/0": Linear([0, 0, 1])}
    measured = evaluation.measure(requests, seeds, noise, strengths=[0.35], for_report=False)
    values = functools.partial(measured.values, names.gauc_at(0.35))
    assert values("a/0", "a/1").tasks == pytest.approx((values("a/0").tasks + values("a/1").tasks) / 2)
    assert values("a/0").mean == pytest.approx(values("sum_of_logits").mean)
    (low, high), tasks = (lead := values("a/0", "a/1") - values("b/0")).interval()
    assert 0 < low < lead.mean < high
    assert tasks[2, 1] < 0 < tasks[0, 0]
    assert "heat_map" not in evaluation.summarise(measured)


def test_the_production_score_is_not_credited_with_resisting_noise(logs):
    measured = evaluation.measure(logs[0], {}, logs[1])
    assert measured.has(names.gauc_at(0), "baseline")
    assert not measured.has(names.PERTURBED_GAUC, "baseline")
    assert not measured.has(names.gauc_at(1), "baseline")


def test_a_slice_is_measured_as_its_requests_alone(logs):
    requests, noise = logs
    slices = {value: part for _, value, part in evaluation.measure(requests, {}, noise).slices()}
    assert list(slices) == ["high", "medium", "low"]
    low = requests.take(np.flatnonzero(np.array(requests.first("activity").to_pylist()) == "low"))
    alone = evaluation.measure(low, {}, noise)
    for measure in names.PERTURBED_GAUC, names.NDCG:
        assert slices["low"].values(measure, "product").mean == pytest.approx(
            alone.values(measure, "product").mean
        )


def test_blank_and_varying_slice_values_are_named():
    table = {
        "request": list("aabbcc"),
        "tab": ["x", "x", "", "", "x", "y"],
        "p": [0.2, 0.1] * 3,
        "s": [1] * 6,
    }
    measured = scored(table, {"p": {}}, evaluation={"slices": ["tab"]})
    assert {value for _, value, _ in measured.slices()} == {"x", "(missing)", "(mixed)"}


def test_the_heat_map_buckets_pairs_by_eq_10():
    requests = simulate(200, 4, tasks=2).requests
    noise = NoiseModel.given({"pctr": 0.1, "pvtr": 0.6})
    heat = evaluation.summarise(evaluation.measure(requests, {"model": Linear([1, 0])}, noise))
    logits, (first, second) = requests.logits.reshape(200, 4, 2), np.triu_indices(4, 1)
    flips = special.ndtr(-np.abs(logits[:, first] - logits[:, second]) / np.sqrt(2 * noise.variances))
    for k in range(2):
        assert heat["heat_map"]["pairs"][k] == np.histogram(flips[..., k], 10, (0, 0.5))[0].tolist()
    # A scorer that follows one task keeps each of its pairs unless the noise flips it.
    assert heat["heat_map"]["right"]["model"][0] == pytest.approx(1 - np.arange(0.025, 0.5, 0.05), abs=0.16)


def test_the_top_of_the_list():
    table = {
        "request": list("aaaabbbc"),
        "item": list("wxyzwxvu"),
        "p": [0.4, 0.3, 0.2, 0.1, 0.6, 0.5, 0.1, 0.9],
        "s": [4, 1, 3, 2, 3, 2, 1, 1],
    }
    measured = scored(table, {"p": {}}, data={"item": "item"}, evaluation={"top_k": 2})
    top = evaluation.summarise(measured)["top"]
    assert (top["requests"], top["reference"]) == (2, "sum_of_logits")
    model = top["scorers"]["model"]
    assert model["mean_predictions"] == pytest.approx([(0.4 + 0.2 + 0.6 + 0.5) / 4])
    assert (model["overlap"], model["stability"], model["coverage"]) == (0.75, 1, 0.6)
    assert top["scorers"]["sum_of_logits"]["long_tail_share"] == 0.5


def test_drivers_and_steering_match_a_model_that_is_known():
    requests = simulate(300, 5, tasks=3).requests
    requests = requests.with_logits(np.random.default_rng(0).normal(size=requests.logits.shape))
    config = requests.config.replace(data={"user": None})
    requests = type(requests)(requests.table, requests.offsets, config)
    models = {"model": Linear([2, 1, 0]), "doubled": Linear([2, 2, 0])}
    measured = evaluation.measure(requests, models, flat_noise(config))
    summary = evaluation.summarise(measured)
    assert summary["drivers"]["tasks"] == pytest.approx([0.8, 0.2, 0], abs=0.03)
    assert summary["drivers"]["remainder"] == pytest.approx(0, abs=1e-5)
    change = measured.values(names.gauc_at(0), "doubled") - measured.values(names.gauc_at(0), "model")
    assert summary["steering"][1] == pytest.approx(change.tasks, abs=1e-5)
    assert change.tasks[0] < 0 < change.tasks[1]


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2, -math.inf]), st.sampled_from([0, 1, 2, NAN])), min_size=2)
)
def test_counting_pairs_by_sorting_is_the_same_as_listing_them(rows):
    scores, labels = np.array(rows).T
    offsets, both = np.array([0, 1, len(rows)]), np.stack([labels, -scores.clip(-9)], 1)
    arguments = offsets, np.stack([scores, np.arange(len(rows))], 1), both
    listed = [*pairs.count(*arguments), pairs.count_by_task(*arguments)]
    with mock.patch.object(pairs, "_MAX_ROWS_TO_LIST", 1):
        found = [*pairs.count(*arguments), pairs.count_by_task(*arguments)]
    assert [x.tolist() for x in found] == [x.tolist() for x in listed]


def test_a_long_list_is_measured_whole():
    p = np.random.default_rng(0).permutation(np.linspace(0.01, 0.99, 3000))
    measured = scored({"request": ["a"] * 3000, "p": p, "s": np.minimum(p, 0.5)}, {"p": {}})
    # A quarter of the pairs lie wholly above 0.5, where the scores tie.
    assert measured.values(names.gauc_at(0), "model").mean == pytest.approx(0.875, abs=1e-3)
    # It does not read the perturbed inputs, so only the sampling of pairs can move its value.
    assert measured.values(names.gauc_at(1), "model").mean == pytest.approx(0.875, abs=3e-3)
    assert measured.users.sums[names.gauc_at(1)] == pytest.approx(3000 * 2999 / 2, rel=1e-3)


def test_the_manuals_example_runs():
    page = Path(__file__).parents[2] / "docs" / "evaluation.md"
    (example,) = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    exec(example, found := {})
    assert found["measured"].corrected
    assert found["low"] < found["lead"].mean < found["high"]
