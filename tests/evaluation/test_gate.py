import json
from dataclasses import replace

import numpy as np
import pytest

from drem_tf import evaluation
from drem_tf.data.hashing import mix, uniform
from drem_tf.data.simulator import simulate
from drem_tf.data.table_counts import TableCounts
from drem_tf.evaluation import gate
from drem_tf.noise import measure_noise
from tests.evaluation.scenes import KnownHeads, Linear, configured, flat_noise, requests_of, with_columns

GOOD = Linear([1, 1, 1])
HEADS = KnownHeads(3, slope=0.7)


@pytest.fixture(scope="module")
def requests():
    """Production is the sum of logits, which has not chosen the positions."""
    return configured(simulate(1500, 6, tasks=3, exposure="random").requests, data={"baseline": None})


@pytest.fixture(scope="module")
def earlier(requests):
    return measure_noise([requests], requests.config)


@pytest.fixture(scope="module")
def summary(requests, earlier):
    return gate.IncumbentSummary.of(results(requests, earlier))


def measured(requests, model=GOOD, incumbent=None, heads=HEADS):
    scorers = {"model": model} | ({"incumbent": incumbent} if incumbent else {})
    heads = heads if heads and len(requests.config.tasks) == len(heads.is_amount) else None
    noise = flat_noise(requests.config)
    return evaluation.measure(requests, scorers, noise, strengths=[], for_report=False, heads=heads)


def judge(requests, model=GOOD, rival=None, heads=HEADS, **options):
    return gate.judge(measured(requests, model, rival, heads), requests.config, **options)


def results(requests, noise, **options):
    return evaluation.results(measured(requests), noise, TableCounts.of(requests), [], **options)


def with_tasks(requests, **changes):
    tasks = requests.config.model_dump()["tasks"]
    return configured(requests, tasks={name: tasks[name] | change for name, change in changes.items()})


def made_for(config, scorer):
    """`scorer` with a config, as a served model has."""

    def score(requests):
        return scorer(replace(requests, config=config))

    score.config = config
    return score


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


def jittered(salt, size=1.0):
    return lambda requests: GOOD(requests) + size * uniform(mix(requests.row_keys, salt))


def informed(*amounts):
    """Better than any formula, as it has seen some of each task's feedback."""
    return lambda requests: GOOD(requests) + np.nan_to_num(requests.labels) @ np.array(amounts)


def test_the_first_model_is_judged_against_production_on_feedback_plain_and_perturbed(requests):
    verdict = judge(requests)
    assert (verdict.accepted, verdict.rival, verdict.notes, verdict.sound_logs) == (
        True,
        "sum_of_logits",
        [],
        True,
    )
    assert {check.measure for check in verdict.checks[:-1]} == {
        "feedback_gauc",
        "feedback_gauc_estimated_noise",
    }
    assert (len(verdict.checks), verdict.checks[-1].measure) == (2 * 4 + 1, "expected_gauc")


def test_agreement_with_the_predictions_decides_nothing_where_there_is_feedback(requests):
    found = measured(requests, informed(5, 5, 5))
    assert (found.values("gauc_sd_0", "model") - found.values("gauc_sd_0", "sum_of_logits")).mean < -0.05
    assert gate.judge(found, requests.config).accepted


def test_a_model_must_match_both_the_incumbent_and_production(requests):
    (reason,) = judge(requests, GOOD, informed(1, 1, 1)).reasons
    assert reason.startswith("GAUC on real feedback is 0.")
    assert "behind the incumbent model over all test requests" in reason
    (reason,) = judge(requests, jittered(1, 20), jittered(2, 40)).reasons
    assert "behind the sum of logits" in reason


def test_productions_formula_is_a_rival_under_noise_too(requests):
    verdict = judge(configured(requests, data={"formula": "pctr * pvtr * plvtr"}), jittered(1, 20))
    assert "behind the production score" in verdict.reasons[0]
    assert {
        (c.against, c.passed) for c in verdict.checks if c.kind == "overall" and "noise" in c.measure
    } == {("baseline", False)}


def test_a_model_that_only_wins_on_exact_inputs_is_refused(requests):
    def brittle(inputs):
        return GOOD(inputs) + 100 * (inputs.logits - requests.logits)[:, 0]

    (reason,) = judge(requests, brittle).reasons
    assert reason.startswith("GAUC on real feedback, under the estimated noise")


def test_position_bias_does_not_make_a_better_model_lose_to_production():
    logs = simulate(3000, 30, tasks=3, position_bias=1.0)
    better = {"model": lambda requests: logs.true_logits.sum(axis=1)}
    options = {"strengths": [], "for_report": False}
    plain, corrected = (
        evaluation.measure(logs.requests, better, flat_noise(logs.config), heads=heads, **options)
        for heads in (KnownHeads(3, 0.0), KnownHeads(3, 1.0))
    )
    assert not gate.judge(plain, logs.config).accepted
    assert gate.judge(corrected, logs.config).accepted


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_shared_user_id_does_not_let_a_bad_model_through(requests, share):
    guests = (uniform(requests.keys) < share)[requests.segment_ids]
    shared = with_columns(
        requests, user_id=np.where(guests, "guest", requests.text("user_id").to_numpy(False))
    )
    assert judge(shared).accepted
    found = measured(shared, lambda rows: np.where(guests, -1, 1) * GOOD(rows), heads=None)
    assert not gate.judge(found, shared.config).accepted
    (_, high), _ = (
        found.values("feedback_gauc", "model") - found.values("feedback_gauc", "product")
    ).interval()
    assert high < 0


def test_a_sure_loss_within_the_tolerance_passes(requests):
    lenient = configured(requests, evaluation={"tolerance": 0.2, "guard_tolerance": 0.2})
    check = (verdict := judge(lenient, jittered(1, 20))).checks[0]
    assert check.rival - check.model > check.margin
    assert verdict.accepted


def test_the_heads_expose_a_broken_model_where_the_feedback_is_too_little(requests):
    few = requests.take(np.arange(25))
    unaided = judge(few, jittered(1, 30), heads=None)
    assert unaided.accepted
    assert "few users" in unaided.notes[-1]
    assert judge(few, jittered(1, 30)).reasons[0].startswith("GAUC that the heads expect")


def test_harm_to_one_slice_is_refused_by_its_name(requests):
    def neglectful(requests):
        low = requests.text("activity").to_numpy(zero_copy_only=False) == "low"
        return np.where(low, -GOOD(requests), informed(3, 3, 3)(requests))

    (reason,) = judge(requests, neglectful).reasons
    assert "where activity is 'low'" in reason


def test_a_task_is_held_to_its_limit_against_production_even_at_weight_0(requests):
    favouring = informed(-2, 4, 4)
    assert judge(requests, favouring).accepted
    (reason,) = judge(with_tasks(requests, pctr={"max_loss": 0.002, "weight": 0}), favouring).reasons
    assert "for the task 'pctr'" in reason
    assert "Its max_loss is 0.002" in reason
    assert judge(with_tasks(requests, pctr={"max_loss": 0.3}), favouring).accepted


def test_a_task_is_guarded_against_the_incumbent_only_while_the_weights_are_its(requests, summary):
    favouring = informed(-2, 4, 4)
    (reason,) = judge(requests, favouring, GOOD, incumbent=summary).reasons
    assert "behind the incumbent model for the task 'pctr'" in reason
    doubled = with_tasks(requests, pctr={"weight": 2}, pvtr={"weight": 2}, plvtr={"weight": 2})
    assert not judge(doubled, favouring, GOOD, incumbent=summary).accepted
    assert judge(with_tasks(requests, pvtr={"weight": 3}), favouring, GOOD, incumbent=summary).accepted


def test_a_model_that_keeps_a_new_limit_need_not_match_an_incumbent_that_breaks_it(requests, summary):
    limited = with_tasks(requests, pctr={"max_loss": 0.002})
    verdict = judge(limited, GOOD, informed(-2, 4, 4), incumbent=summary)
    assert verdict.accepted
    assert "new limit on pctr" in verdict.notes[0]
    assert not judge(limited, GOOD, informed(2, 4, 4), incumbent=summary).accepted
    assert not judge(
        limited, GOOD, informed(-2, 4, 4), incumbent=replace(summary, config=limited.config)
    ).accepted


def test_a_task_to_avoid_is_judged_the_other_way_round(requests):
    avoiding = with_tasks(requests, pctr={"weight": -5})
    assert judge(avoiding, Linear([-5, 1, 1])).accepted
    assert not judge(avoiding, Linear([5, 1, 1])).accepted


@pytest.mark.parametrize(
    ("scorer", "words"),
    [
        (
            lambda r: np.where(np.arange(r.num_rows) == 3, np.nan, GOOD(r)),
            "no finite score to 1 of the 12",
        ),
        (lambda r: np.full(r.num_rows, np.inf), "no finite score to 12"),
        (lambda r: 1.0 * r.segment_ids, "the same score"),
    ],
)
def test_unusable_scores_of_either_model_refuse_however_few_the_requests(requests, scorer, words):
    few = requests.take(np.arange(2))
    assert words in judge(few, scorer).reasons[0]
    (reason,) = judge(few, GOOD, scorer).reasons
    assert words in reason
    assert "--force" in reason


def test_a_dead_production_score_refuses(requests):
    dead = with_columns(requests, production_score=np.full(requests.num_rows, np.nan, np.float32))
    (reason,) = judge(configured(dead, data={"baseline": "production_score"})).reasons
    assert "data.baseline" in reason


def test_the_incumbent_is_scored_while_the_table_has_its_columns_and_refuses_when_it_has_not(requests):
    incumbent = made_for(requests.config, informed(1, 1, 1))
    dropped = configured(requests, features={"numeric": []})
    assert "behind the incumbent model" in judge(dropped, GOOD, incumbent).reasons[0]
    gone = replace(dropped, table=dropped.table.drop(["duration"]))
    retyped = with_columns(dropped, duration=dropped.table["category"])
    for table in gone, retyped:
        (reason,) = judge(table, GOOD, incumbent).reasons
        assert "needs 'duration'" in reason
    assert "needs 'pctr'" in judge(with_tasks(requests, pctr={"kind": "logit"}), GOOD, incumbent).reasons[0]


def test_a_dropped_task_still_ends_in_a_verdict(requests, summary):
    values = requests.config.model_dump()
    del values["tasks"]["plvtr"]
    fewer = replace(requests, config=requests.config.parse(values))
    verdict = judge(fewer, Linear([1, 1]), made_for(requests.config, GOOD), KnownHeads(2), incumbent=summary)
    assert (verdict.accepted, verdict.rival) == (True, "incumbent")
    assert any("also served plvtr" in note for note in verdict.notes)


def test_faults_are_reasons_as_they_are(requests):
    assert judge(requests, faults=["It does not load."]).reasons == ["It does not load."]


def test_agreement_decides_where_no_task_has_labels():
    rng = np.random.default_rng(0)
    table = {"request": np.arange(1000) // 5, "p": rng.random(1000), "q": rng.random(1000)}
    requests = requests_of(table, {"p": {}, "q": {}})
    verdict = judge(requests, Linear([1, 1]))
    assert (verdict.accepted, verdict.measure) == (True, "gauc_estimated_noise")
    assert "No task has a label" in verdict.notes[0]
    assert not judge(requests, Linear([1, -1])).accepted


def test_a_test_set_with_no_pairs_proves_nothing():
    (reason,) = judge(requests_of({"request": list("ab"), "p": [0.1, 0.2]}, {"p": {}}), Linear([1])).reasons
    assert "cannot be judged" in reason


@pytest.mark.parametrize("value", [0, 1, np.nan])
@pytest.mark.parametrize("labels", [["view"], ["click", "view", "long_view"]])
def test_dead_labels_refuse_if_the_incumbent_had_live_ones(requests, summary, labels, value):
    dead = with_columns(requests, **dict.fromkeys(labels, np.full(requests.num_rows, value, np.float32)))
    verdict = judge(dead, GOOD, GOOD, incumbent=summary)
    assert len(verdict.reasons) == len(labels)
    assert not verdict.sound_logs
    assert judge(dead).accepted


def test_other_checks_that_can_no_longer_be_made_refuse(requests, summary):
    assert (
        "now has no label" in judge(with_tasks(requests, pvtr={"label": None}), incumbent=summary).reasons[0]
    )
    assert "too few to show" in judge(requests.take(np.arange(10)), incumbent=summary).reasons[0]
    assert judge(requests.take(np.arange(100)), incumbent=summary).accepted
    dead = with_columns(requests, view=np.zeros(requests.num_rows, np.float32))
    assert "cannot be checked" in judge(with_tasks(dead, pvtr={"max_loss": 0.01})).reasons[0]
    assert judge(with_tasks(dead, pvtr={"weight": 0}), Linear([1, 0, 1]), incumbent=summary).accepted


def test_positions_production_and_slices_that_the_incumbent_had_may_not_vanish(requests, summary):
    rows = requests.num_rows
    unplaced = with_columns(requests, position=np.full(rows, np.nan, np.float32))
    for table in unplaced, configured(requests, data={"position": None}):
        (reason,) = judge(table, incumbent=summary).reasons
        assert "Check data.position" in reason
    (reason,) = judge(requests, incumbent=replace(summary, met_production=True)).reasons
    assert "Restore data.formula or data.baseline" in reason
    (reason,) = judge(with_columns(requests, activity=[""] * rows), incumbent=summary).reasons
    assert "slices of 'activity'" in reason
    assert judge(configured(requests, evaluation={"slices": []}), incumbent=summary).accepted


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
    assert judge(with_tasks(today, pvtr={"weight": 0}), Linear([1, 0, 1]), earlier=earlier).accepted


def test_the_training_requests_show_a_broken_task_that_a_small_test_set_cannot(requests, earlier):
    today = broken(requests, [1], "shuffled")
    test, training = today.take(np.arange(40)), today.take(np.arange(40, 300))
    assert judge(test, earlier=earlier).accepted
    (reason,) = judge(test, earlier=earlier, noise=measure_noise([training], today.config)).reasons
    assert "'pvtr' does not beat chance on the training requests" in reason


def test_a_day_that_shows_nothing_does_not_erase_what_worked(requests, earlier, summary):
    silent = flat_noise(requests.config)
    second = gate.IncumbentSummary.of(results(requests, silent, earlier=earlier, incumbent=summary))
    assert not judge(broken(requests, [1], "shuffled"), earlier=silent, incumbent=second).accepted


def test_little_feedback_is_not_taken_for_a_broken_upstream(requests, earlier):
    parts = [requests.take(np.arange(start, start + 12)) for start in range(0, 240, 12)]
    assert all(judge(part, earlier=earlier).accepted for part in parts)


def test_slices_that_are_left_out_or_lumped_are_named(requests):
    grouped = with_columns(requests, group=(requests.segment_ids % 150).astype(str))
    notes = judge(configured(grouped, evaluation={"slices": ["group", "category"]})).notes
    assert notes[0].startswith("Of the 150 values of group, 100 were checked")
    assert "differ in category" in notes[1]


@pytest.mark.parametrize("user", ["someone", ""])
def test_a_slice_of_one_user_is_never_named(requests, earlier, user):
    theirs = requests.segment_ids < 60
    users = np.where(theirs, user, requests.text("user_id").to_numpy(False))
    planted = with_columns(requests, user_id=users, activity=np.where(theirs, "ann@example.org", "shared"))
    stale = earlier.to_dict()
    segment = {"variance": 0.1, "low": 0.1, "high": 0.1, "share": 0.1}
    stale["tasks"]["pctr"]["segments"] = {"activity": {"ann@example.org": segment}}
    text = json.dumps(results(planted, earlier, earlier=earlier.from_dict(stale)))
    assert "shared" in text
    assert "example.org" not in text


def test_chance_is_not_multiplied_by_the_number_of_slices(requests):
    sliced = with_columns(requests, group=(requests.segment_ids % 20).astype(str))
    sliced = configured(sliced, evaluation={"slices": ["group"], "tolerance": 0, "guard_tolerance": 0})
    verdicts = [judge(sliced, jittered(trial, 0.5), jittered(100 + trial, 0.5), None) for trial in range(12)]
    # With 87 checks at 2.5% each, most would be refused.
    assert sum(not verdict.accepted for verdict in verdicts) <= 1
