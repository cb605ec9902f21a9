from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from drem_tf import evaluation
from drem_tf.data.hashing import mix, uniform
from drem_tf.data.simulator import simulate
from drem_tf.evaluation import gate
from drem_tf.noise import measure_noise
from tests.evaluation.scenes import Linear, flat_noise, requests_of

GOOD = Linear([1, 1, 1])


@pytest.fixture(scope="module")
def requests():
    return simulate(1500, 8, tasks=3).requests


@pytest.fixture(scope="module")
def earlier(requests):
    return measure_noise([requests], requests.config)


def judge(requests, model=GOOD, incumbent=None, **options):
    scorers = {"model": model} | ({"incumbent": incumbent} if incumbent else {})
    measured = evaluation.measure(
        requests, scorers, flat_noise(requests.config), strengths=[], for_report=False
    )
    return gate.judge(measured, requests.config, **options)


def configured(requests, **sections):
    return replace(requests, config=requests.config.replace(**sections))


def broken(requests, tasks, how):
    logits = requests.logits.copy()
    changes = {
        "shuffled": np.random.default_rng(0).permutation,
        "inverted": np.negative,
        "constant": np.zeros_like,
        "missing": lambda values: values * np.nan,
    }
    logits[:, tasks] = changes[how](logits[:, tasks])
    return requests.with_logits(logits)


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_shared_user_id_does_not_let_a_bad_model_through(requests, share):
    guests = (uniform(requests.keys) < share)[requests.owners]
    users = pa.array(np.where(guests, "guest", requests.text("user_id").to_numpy(False)))
    shared = replace(requests, table=requests.table.drop(["user_id"]).append_column("user_id", users))
    assert judge(shared).accepted
    assert not judge(shared, lambda rows: np.where(guests, -1, 1) * GOOD(rows)).accepted


def test_the_first_model_is_judged_against_the_sum_of_logits(requests):
    verdict = judge(requests)
    assert (verdict.accepted, verdict.rival, verdict.reasons, verdict.notes) == (
        True,
        "sum_of_logits",
        [],
        [],
    )
    assert len(verdict.checks) == 2 * 4


def test_a_worse_model_is_refused_by_the_name_of_the_measure(requests):
    verdict = judge(requests, Linear([1, 0.2, 0.2]), GOOD)
    assert not verdict.accepted
    assert verdict.reasons[0].startswith("GAUC under the estimated noise is 0.0")
    assert "behind the last accepted model over all test requests" in verdict.reasons[0]
    assert not any("activity" in reason and "noise" in reason for reason in verdict.reasons)


def test_a_sure_loss_within_the_tolerance_passes(requests):
    check = (verdict := judge(requests, Linear([1.25, 1, 1]))).checks[0]
    assert check.rival - check.model > 0
    assert verdict.accepted
    assert judge(
        configured(requests, evaluation={"tolerance": 0.1, "guard_tolerance": 0.1}), Linear([1, 0, 0])
    ).accepted


def test_a_large_loss_that_may_be_chance_passes_with_a_note(requests):
    verdict = judge(requests.take(np.arange(4)), Linear([1, 0, 0]))
    assert verdict.checks[0].rival - verdict.checks[0].model > 0.01
    assert verdict.accepted
    assert "few users (4)" in verdict.notes[0]


def test_the_guard_refuses_a_model_that_loses_real_feedback(requests):
    def knows_more(requests):
        return GOOD(requests) + 0.8 * np.nan_to_num(requests.labels - 0.35).sum(axis=1)

    (reason,) = judge(configured(requests, evaluation={"tolerance": 0.1}), GOOD, knows_more).reasons
    assert reason.startswith("GAUC on real feedback")


def test_harm_to_one_slice_is_refused_by_its_name(requests):
    def neglectful(requests):
        low = requests.text("activity").to_numpy(zero_copy_only=False) == "low"
        return np.where(low, Linear([1, 0, 0])(requests), GOOD(requests))

    verdict = judge(requests, neglectful, Linear([1, 0.4, 0.4]))
    assert verdict.checks[0].passed
    assert verdict.reasons
    assert all("where activity is 'low'" in reason for reason in verdict.reasons)


@pytest.mark.parametrize(
    ("scorer", "words"),
    [
        (
            lambda r: np.where(np.arange(len(r.owners)) == 3, np.nan, GOOD(r)),
            "no finite score to 1 of the 16",
        ),
        (lambda r: np.full(len(r.owners), np.inf), "no finite score to 16"),
        (lambda r: 1.0 * r.owners, "the same score"),
    ],
)
def test_unusable_scores_are_refused_however_few_the_requests(requests, scorer, words):
    few = requests.take(np.arange(2))
    assert words in judge(few, scorer).reasons[0]
    verdict = judge(few, GOOD, scorer)
    assert (verdict.accepted, verdict.rival) == (True, "sum_of_logits")
    assert words in verdict.notes[0]


def test_an_unusable_incumbent_does_not_let_a_bad_model_in(requests):
    assert not judge(requests, Linear([1, 0, 0]), Linear([0, 0, 0])).accepted


def test_faults_are_reasons_as_they_are(requests):
    assert judge(requests, faults=["It does not load."]).reasons == ["It does not load."]


def test_a_table_with_no_labels_says_that_it_has_no_guard():
    rng = np.random.default_rng(0)
    table = {"request": np.arange(1000) // 5, "p": rng.random(1000), "q": rng.random(1000)}
    requests = requests_of(table, {"p": {}, "q": {}})
    verdict = judge(requests, Linear([1, 1]))
    assert verdict.accepted
    assert "there is no guard" in verdict.notes[0]
    assert not judge(requests, Linear([1, -1])).accepted


def test_a_test_set_with_no_pairs_proves_nothing():
    (reason,) = judge(requests_of({"request": list("ab"), "p": [0.1, 0.2]}, {"p": {}}), Linear([1])).reasons
    assert "cannot be judged" in reason


@pytest.mark.parametrize("how", ["shuffled", "inverted"])
def test_a_faithful_model_of_a_broken_upstream_is_refused(requests, how):
    verdict = judge(broken(requests, [0, 1, 2], how), GOOD, GOOD)
    assert all(check.passed for check in verdict.checks)
    assert "do not beat chance on real feedback" in verdict.reasons[0]


@pytest.mark.parametrize("how", ["shuffled", "inverted", "constant", "missing"])
def test_one_broken_task_is_refused_only_if_it_used_to_work(requests, earlier, how):
    today = broken(requests, [1], how)
    (reason,) = judge(today, earlier=earlier).reasons
    assert "'pvtr'" in reason
    always = judge(today, earlier=measure_noise([today], today.config))
    assert always.accepted
    assert "'pvtr'" in always.notes[0]
    switched_off = configured(today, tasks={"pvtr": {"label": "view", "weight": 0}})
    assert judge(switched_off, Linear([1, 0, 1]), earlier=earlier).accepted


def test_little_feedback_is_not_taken_for_a_broken_upstream(requests, earlier):
    parts = [requests.take(np.arange(start, start + 12)) for start in range(0, 240, 12)]
    assert all(judge(part, earlier=earlier).accepted for part in parts)


def test_slices_that_are_left_out_or_lumped_are_named(requests):
    notes = judge(configured(requests, evaluation={"slices": ["request_id", "category"]})).notes
    assert notes[0] == "Of the 1,500 slices of request_id, the 100 largest were checked."
    assert "differ in category" in notes[1]


def test_chance_is_not_multiplied_by_the_number_of_slices(requests):
    def jittered(salt):
        return lambda requests: GOOD(requests) + uniform(mix(requests.row_keys, salt))

    groups = pa.array((requests.owners % 30).astype(str))
    sliced = replace(requests, table=requests.table.append_column("group", groups))
    sliced = configured(sliced, evaluation={"slices": ["group"], "tolerance": 0, "guard_tolerance": 0})
    verdicts = [judge(sliced, jittered(trial), jittered(100 + trial)) for trial in range(20)]
    # With 62 checks at 2.5% each, four in five would be refused.
    assert sum(not verdict.accepted for verdict in verdicts) <= 2
