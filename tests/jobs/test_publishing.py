"""The rules of publishing, on mock SavedModels. Tests of `fit` and `run` publish real ones."""

import datetime
import itertools
import json
import shutil
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.jobs import folders, publishing
from drem_tf.jobs.publishing import days, incumbents, replacement
from drem_tf.serving import versions
from tests.jobs.folders import in_use

CONFIG = Config.parse(
    {
        "data": {"request": "id", "time": "at"},
        "tasks": {"pctr": {}, "pltr": {}},
        "features": {"categorical": ["tag"], "numeric": ["age"]},
    }
)
NARROWER = CONFIG.replace(features={"numeric": []})


@pytest.fixture(scope="module", autouse=True)
def mock_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drem_tf.report.render", lambda results: f"report of {results['name']}")
        yield


@pytest.fixture(params=["disk", "store"])
def out(request, tmp_path):
    return str(tmp_path / "out") if request.param == "disk" else f"memory://{uuid.uuid4().hex}/out"


def candidate(scratch, out, good=True, config=CONFIG, missing=(), **lineage):
    """A model that has just been judged against the incumbent. Each of its files holds its name."""
    name = uuid.uuid4().hex
    folder = Path(scratch, name)
    for path in versions.GRAPH, "assets.extra/noise.json", f"../{name}.keras":
        files.write(folder / path, name)
    versions.write_config(folder, config)
    verdict = {"accepted": good, "reasons": [] if good else ["It is worse."], "notes": []}
    results = {"name": name, "verdict": verdict, "config": config.model_dump(mode="json")}
    results["census"] = {"rows": 100, "missing": dict(missing)}
    lineage = {"simulated": False, **lineage}
    made = publishing.Lineage(incumbents.version_id(incumbents.find(out, lineage["simulated"])), **lineage)
    return publishing.Candidate(str(folder), f"{folder}.keras", results, made)


def verdict(model):
    return versions.read_extra(model, "metrics.json")["verdict"]


def served(out):
    """The name of the model that a server takes, which is that of the highest number."""
    newest = max(map(int, files.children(f"{out}/serving")), default=None)
    return newest and files.read(f"{out}/serving/{newest}/{versions.GRAPH}").decode()


def assert_everything_describes(out, name):
    assert served(out) == name
    assert files.read(f"{versions.find(out)}/assets.extra/noise.json").decode() == name
    assert files.read(f"{out}/ranker.keras").decode() == name
    assert files.read(f"{out}/report.html").decode() == f"report of {name}"
    assert json.loads(files.read(f"{out}/metrics.json"))["name"] == name


def test_a_refused_model_is_kept_apart_with_its_report_until_it_is_forced(tmp_path, out):
    assert publishing.publish(out, candidate(tmp_path, out)) == f"{out}/serving/1"
    before, worse = in_use(out), candidate(tmp_path, out, good=False)
    assert publishing.publish(out, worse) == versions.find(f"{out}/refused") == f"{out}/refused"
    assert in_use(out) == before
    assert files.read(f"{out}/refused/report.html").decode() == f"report of {worse.results['name']}"

    forced = publishing.publish(out, worse, force=True)
    assert verdict(forced) == {"accepted": False, "forced": True, "reasons": ["It is worse."], "notes": []}
    assert incumbents.find(out) == forced == f"{out}/serving/2"
    assert_everything_describes(out, worse.results["name"])
    assert not verdict(publishing.publish(out, candidate(tmp_path, out), force=True))["forced"]


def test_a_folder_with_only_a_refused_model_has_none_to_score_with(tmp_path, out):
    publishing.publish(out, candidate(tmp_path, out, good=False))
    with pytest.raises(InputError, match=r"To use the refused one, give .*refused"):
        versions.find(out)


EVENTS = st.fixed_dictionaries(
    {
        "good": st.booleans(),
        "day": st.integers(1, 5),
        "narrower": st.sampled_from([False, False, True]),
        "overtaken": st.sampled_from([False, False, True]),
        "force": st.sampled_from([False, False, False, True]),
    }
)


@given(st.lists(EVENTS, max_size=6), st.booleans())
def test_after_any_days_in_any_order_the_served_model_is_an_accepted_or_a_forced_one(events, on_store):
    with tempfile.TemporaryDirectory() as scratch:
        out = f"memory://{uuid.uuid4().hex}" if on_store else f"{scratch}/out"
        name, day, config = None, "", None
        for event in events:
            today, ours = f"2027-01-0{event['day']}", NARROWER if event["narrower"] else CONFIG
            waiting = candidate(scratch, out, event["good"], ours, day=today)
            if event["overtaken"]:
                config = config or CONFIG
                publishing.publish(out, quicker := candidate(scratch, out, config=config, day=day))
                name = quicker.results["name"]
            folder = publishing.publish(out, waiting, event["force"], fixed_inputs=True)
            fit = event["good"] and today >= day and config in (None, ours) and not event["overtaken"]
            assert verdict(folder)["accepted"] == fit
            if fit or event["force"]:
                name, day, config = waiting.results["name"], today, ours
            if name:
                assert_everything_describes(out, name)
            else:
                assert served(out) is None


def test_of_writers_that_were_judged_against_one_incumbent_only_one_is_published(tmp_path, out, monkeypatch):
    publishing.publish(out, candidate(tmp_path, out))
    rivals = [candidate(tmp_path, out) for _ in range(2)]
    publish, folders = versions.publish, []

    def overtaken_at_the_last_moment(*arguments):
        monkeypatch.setattr(versions, "publish", publish)
        folders.append(publishing.publish(out, rivals[0]))
        return publish(*arguments)

    monkeypatch.setattr(versions, "publish", overtaken_at_the_last_moment)
    folders.append(publishing.publish(out, rivals[1]))
    assert folders == [f"{out}/serving/2", f"{out}/refused"]
    assert "was not compared with it" in verdict(folders[1])["reasons"][0]
    assert_everything_describes(out, rivals[0].results["name"])


def test_writers_that_hold_the_lock_are_judged_in_turn(tmp_path):
    def judge_and_publish(_):
        with folders.locked(out := tmp_path / "out"):
            return Path(publishing.publish(out, candidate(tmp_path, out))).name

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(judge_and_publish, range(4))) == ["1", "2", "3", "4"]


class Killed(BaseException):
    pass


def test_a_writer_may_be_killed_after_any_write(tmp_path, out, monkeypatch):
    def doomed(function):
        def write(path, *arguments):
            function(path, *arguments)
            if str(path).startswith(out) and next(writes) == fatal:
                raise Killed

        return write

    for fatal in itertools.count():  # noqa: B007
        files.remove(out)
        publishing.publish(out, first := candidate(tmp_path, out))
        second, writes = candidate(tmp_path, out), itertools.count()
        with monkeypatch.context() as patch:
            for name in "write", "create", "remove":
                patch.setattr(files, name, doomed(getattr(files, name)))
            try:
                publishing.publish(out, second)
                break
            except Killed:
                pass
        name = served(out)
        assert name in (first.results["name"], second.results["name"])
        assert files.exists(f"{versions.find(out)}/assets.extra/noise.json")
        publishing.publish(out, candidate(tmp_path, out, good=False))
        assert_everything_describes(out, name)
    assert fatal > 3
    assert not files.children(f"{out}/publishing")


def test_a_version_that_was_rolled_back_is_no_longer_the_incumbent(tmp_path):
    out = tmp_path / "out"
    publishing.publish(out, first := candidate(tmp_path, out, day="2027-01-01"))
    files.remove(publishing.publish(out, candidate(tmp_path, out, day="2027-01-03")))
    publishing.publish(out, candidate(tmp_path, out, good=False))
    assert_everything_describes(out, first.results["name"])
    assert publishing.publish(out, candidate(tmp_path, out, day="2027-01-02")) == f"{out}/serving/2"


@pytest.mark.parametrize(
    ("period", "accepted"), [([1, 9], False), ([1, 11], True), ([21, 30], True), ([], True)]
)
def test_logs_with_no_dated_folder_are_dated_by_their_times(tmp_path, period, accepted):
    publishing.publish(out := tmp_path / "out", candidate(tmp_path, out, period=[10, 20]))
    assert verdict(publishing.publish(out, candidate(tmp_path, out, period=period)))["accepted"] == accepted


@pytest.mark.parametrize(
    ("missing", "accepted"), [({"tag": 90}, True), ({"age": 30}, True), ({"age": 60}, False)]
)
def test_an_input_that_has_gone_missing_refuses_the_model(tmp_path, missing, accepted):
    publishing.publish(out := tmp_path / "out", candidate(tmp_path, out, missing={"tag": 80}))
    found = verdict(publishing.publish(out, candidate(tmp_path, out, missing=missing)))
    assert found["accepted"] == accepted
    assert all("'age' is missing in 60%" in reason for reason in found["reasons"])


def test_other_inputs_are_a_reason_or_a_note_that_names_the_columns(tmp_path):
    publishing.publish(out := tmp_path / "out", candidate(tmp_path, out))
    narrower = candidate(tmp_path, out, config=NARROWER)
    assert "'age' is gone" in verdict(publishing.publish(out, narrower, fixed_inputs=True))["reasons"][0]
    assert "'age' is gone" in verdict(publishing.publish(out, narrower))["notes"][0]
    assert served(out) == narrower.results["name"]


@pytest.mark.parametrize(
    ("sections", "changes"),
    [
        ({"training": {"seed": 1}, "tasks": {"pctr": {"weight": 3}}}, []),
        ({"tasks": {"pvtr": {}}}, ["'pvtr' is new"]),
        (
            {"features": {"categorical": ["tag", "age"], "numeric": []}},
            ["'age' was a number and is now a category"],
        ),
        (
            {"tasks": {"pltr": {"kind": "logit"}}},
            ["'pltr' was a task of kind probability and is now a task of kind logit"],
        ),
    ],
)
def test_what_counts_as_other_inputs(sections, changes):
    assert replacement.changed_inputs(CONFIG, CONFIG.replace(**sections)) == changes


def test_another_order_of_the_tasks_would_give_callers_weights_to_the_wrong_ones():
    swapped = CONFIG.model_copy(update={"tasks": dict(reversed(CONFIG.tasks.items()))})
    assert "is now pltr, pctr" in replacement.changed_inputs(CONFIG, swapped)[0]


def test_a_trial_on_simulated_logs_is_no_rival_and_never_follows_a_real_model(tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        trial = publishing.publish(out, candidate(tmp_path, out, simulated=True))
    assert versions.read_extra(trial, "metrics.json")["simulated"]
    assert (incumbents.find(out, simulated=True), incumbents.find(out)) == (str(out / "serving/2"), None)
    real = publishing.publish(out, candidate(tmp_path, out, config=NARROWER), fixed_inputs=True)
    assert real == str(out / "serving/3")
    with pytest.raises(InputError, match="serving/3 is a model of real logs"):
        incumbents.find(out, simulated=True)


def test_a_refused_model_that_an_earlier_release_served_is_passed_over_and_named(tmp_path):
    out = tmp_path / "out"
    for number, good in (1, True), (2, False):
        old = candidate(tmp_path, out, good)
        versions.write_extras(old.model, {"metrics.json": json.dumps(old.results)})
        shutil.copytree(old.model, out / f"serving/{number}")
    assert versions.find(out) == incumbents.find(out) == str(out / "serving/1")
    before = in_use(out)
    refused = publishing.publish(out, candidate(tmp_path, out, good=False))
    assert "takes version 2 for as long" in verdict(refused)["notes"][0]
    assert in_use(out) == before
    assert publishing.publish(out, candidate(tmp_path, out)) == str(out / "serving/3")
    assert "takes version 2 after a rollback" in verdict(out / "serving/3")["notes"][0]
    assert before.items() <= in_use(out).items()


def test_a_simulated_model_that_an_earlier_release_put_over_a_real_one_does_not_hide_it(tmp_path):
    files.make_folder(out := tmp_path / "out")
    parquet.write_table(pa.table({"id": range(7)}), out / "simulated.parquet")
    for number, rows in (1, 100), (2, 7):
        old = candidate(tmp_path, out)
        versions.write_extras(
            old.model, {"metrics.json": json.dumps(old.results | {"census": {"rows": rows}})}
        )
        shutil.copytree(old.model, out / f"serving/{number}")
    assert incumbents.find(out) == str(out / "serving/1")
    with pytest.raises(InputError, match="serving/1 is a model of real logs"):
        incumbents.find(out, simulated=True)


def test_the_newest_dated_folder_with_files_is_the_day(tmp_path):
    for name in "20270102", "dt=2027-01-10", "2027-01-09", "2027-13-01", "archive":
        files.write(tmp_path / name / "logs.csv", "")
    (tmp_path / "2027-01-11").mkdir()
    assert days.newest(str(tmp_path)) == f"{tmp_path}/dt=2027-01-10"
    assert days.date_of(days.newest(f"{tmp_path}/20270102/")) == datetime.date(2027, 1, 2).isoformat()
    with pytest.raises(InputError, match="archive is not one"):
        days.newest(f"{tmp_path}/archive")
