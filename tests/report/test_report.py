import base64
import io
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.console import Console

from drem_tf import report
from drem_tf.data.simulator import simulate
from drem_tf.noise import NoiseModel, measure_noise
from drem_tf.report import decision, findings, formats, terminal
from tests.evaluation.scenes import KnownHeads, Linear, configured, requests_of, results_of

ODD_NAMES = ["<script>x</script>", '"><img src=x>', r"$\frac{$ & $a$", "_点击率", "[/red] {{7*7}}", "values"]


class Page(HTMLParser):
    """A page's words, its tags and the words in its figures."""

    def __init__(self, html):
        super().__init__()
        self.parts, self.tags, self.addresses = [], set(), []
        self.feed(html.split("<body>")[-1])
        self.text = re.sub(r"\s+", " ", "".join(self.parts))
        figures = [base64.b64decode(a.split(",")[1]) for a in self.addresses if a.startswith("data:")]
        self.figures = [[words.strip() for words in ElementTree.fromstring(f).itertext()] for f in figures]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.parts.append(data)


def printed(renderable, width=200):
    Console(file=(file := io.StringIO()), width=width).print(renderable)
    return file.getvalue()


@pytest.fixture(scope="module")
def requests():
    return simulate(600, 12, tasks=2, variances=[0.1, 0.6], new_item_noise=2, replicas=1).requests


@pytest.fixture(scope="module")
def noise(requests):
    return measure_noise([requests], requests.config)


def point(x, y, weight):
    return {"gauc": [x, y], "weights": {"pctr": 1, "pvtr": weight}}


@pytest.fixture(scope="module")
def results(requests, noise):
    limited = configured(requests, tasks={"pctr": {"label": "click", "max_loss": 0.05}})
    found = results_of(limited, {"model": Linear([1, 0.8])}, noise, heads=KnownHeads(2))
    curves = {
        "tasks": ["pctr", "pvtr"],
        "model": [point(0.66, 0.55, 0), point(0.64, 0.6, 2.5)],
        "formulas": {"product": [point(0.65, 0.54, 0), point(0.62, 0.59, 3)]},
        "production": {"gauc": [0.63, 0.57]},
        "chosen": point(0.65, 0.58, 1),
    }
    found |= {
        "tuning": {"trade_offs": [curves], "weights": {"pctr": 1.4, "pvtr": 1}},
        "formula": "score = head[pctr] < 1",
    }
    return json.loads(json.dumps(found, allow_nan=False))


@pytest.fixture(scope="module")
def html(results):
    return report.render(results)


def test_the_page_leads_with_the_answer_and_holds_every_part(results, html):
    page = Page(html)
    lead = results["evaluation"]["measures"]["feedback_gauc"]["leads"]["baseline"]
    parts = [
        "the gate accepted the model",
        f"production's logged score ({lead['mean']:+.4f}",
        "-0.05 held",
        "corrected for the position",
        "rests on items that were never shown",
        "The model scores with --weights pctr=1.4,pvtr=1",
        "Where the model loses",
        "--weights pctr=1,pvtr=2.5",
        "Miscalibrated, or noisy?",
        "score = head[pctr] < 1",
        "The noisiest prediction is pvtr",
        "age = new",
        "NDCG@3, by task",
        "Where the model gains on the sum of logits",
        "long tail",
        "The gate's checks",
        "The table has 7,200 rows",
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert {"production", "chosen", "product", "GAUC of pvtr", "2"} <= set(page.figures[0])
    assert not re.search(r"\b(None|nan)\b", page.text)


def test_launching_is_advised_only_for_a_lead_beyond_chance(requests, noise):
    def headline(model):
        return decision.headline(results_of(requests, {"model": model}, noise, heads=KnownHeads(2)))[0]

    def knows_the_feedback(requests):
        return np.nan_to_num(requests.labels).sum(axis=1)

    assert headline(knows_the_feedback).startswith("Launch an online test")
    assert headline(lambda requests: requests.numbers("production_score")).startswith("No case to launch yet")


def test_the_slices_where_the_model_loses_are_listed(requests, noise):
    def neglectful(requests):
        low = requests.text("activity").to_numpy(zero_copy_only=False) == "low"
        return np.where(low, -1, 1) * np.nan_to_num(requests.labels).sum(axis=1)

    results = results_of(requests, {"model": neglectful}, noise, heads=KnownHeads(2))
    assert {part["value"] for part, _ in decision.losses(results)} == {"low"}
    assert "It loses where activity is 'low'." in printed(terminal.summary(results))


def test_a_miscalibrated_prediction_is_told_from_a_noisy_one():
    logs = simulate(4000, 6, tasks=3, variances=[0, 0, 1], position_bias=0, bias=0, request_error=0).requests
    logs = logs.with_logits(logs.logits + np.array([0, 1, 0]))
    heads = KnownHeads(3, 0, shift=np.array([0, -1, 0]))
    results = results_of(logs, {"model": Linear([1, 1, 1])}, measure_noise([logs], logs.config), heads=heads)
    noise, calibration = findings.noise_models(results)[0], results["evaluation"]["calibration"]
    found = [findings.diagnosis(task, calibration[name])[0] for name, task in noise.tasks.items()]
    assert found[:2] == ["no fault found", "miscalibrated"]
    assert found[2].endswith("noisy")
    assert calibration["pvtr"]["before"]["ratio"] == pytest.approx(
        np.mean(logs.numbers("pvtr")) / logs.labels[:, 1].mean()
    )
    assert calibration["pvtr"]["after"]["error"] < 0.03 < 0.4 < calibration["pvtr"]["before"]["error"]


def test_a_raw_score_of_grades_has_a_calibration_only_after_the_heads():
    logs = simulate(100, 6, tasks=1, kinds="logit").requests
    results = results_of(logs, {"model": Linear([1])}, heads=KnownHeads(1, amounts=True))
    assert list(results["evaluation"]["calibration"]["pctr"]) == ["after"]
    assert "Not known." in Page(report.render(results)).text


def test_a_result_prints_briefly_and_gives_frames_and_a_plot(results):
    result = report.ModelResult(results)
    assert len(repr(result)) < 300
    table, lead = result.table(), results["evaluation"]["measures"]["feedback_gauc"]["leads"]["baseline"]
    assert list(table.index) == ["pctr", "pvtr", "weighted mean"]
    assert table.loc["pvtr", "high"] == lead["tasks"]["pvtr"] + lead["task_margins"]["pvtr"]
    assert table.loc["pctr", "forecast"] == results["evaluation"]["forecast"]["pctr"]["change"]
    assert (len(result.slices()), len(result.history())) == (9, 3)
    plot = result.plot()
    assert [label.get_text() for label in plot.axes[0].get_yticklabels()] == list(table.index)[::-1]
    assert plot._repr_png_().startswith(b"\x89PNG")
    assert "-0.05 held" in result._repr_html_()


def test_simulated_logs_and_a_forced_model_are_announced(results):
    marked = results | {
        "simulated": True,
        "verdict": results["verdict"] | {"accepted": False, "forced": True},
    }
    for text in Page(report.ModelResult(marked)._repr_html_()).text, printed(terminal.summary(marked)):
        assert "These logs are simulated" in text
        assert "Refused, but published with --force." in text


def test_the_page_is_self_contained_and_repeatable(results, html):
    assert all(address.startswith(("data:image/svg+xml", "#")) for address in Page(html).addresses)
    assert "url(" not in html
    assert html == report.render(results)


def test_a_refusal_gives_its_reasons_first(requests, noise):
    scorers = {"model": Linear([-1, -1]), "incumbent": Linear([1, 1])}
    results = results_of(requests, scorers, noise, ["No load."])
    for text in Page(report.render(results)).text, printed(terminal.summary(results)):
        assert text.index("Do not launch") < text.index("No load.") < text.index("The tolerance is")
        assert "It is behind the incumbent model" in text


def test_the_terminal_prints_the_table_of_the_first_screen(results):
    gauc, forecast = (
        results["evaluation"]["measures"]["feedback_gauc"],
        results["evaluation"]["forecast"]["pctr"],
    )
    cells = [f"{gauc['values'][scorer]['tasks']['pctr']:.4f}" for scorer in ("baseline", "model")]
    lead = gauc["leads"]["baseline"]
    cells += [f"{lead['tasks']['pctr']:+.4f}", f"±{lead['task_margins']['pctr']:.4f}", "-0.05", "held"]
    cells += [
        f"{forecast['change']:+.1%}",
        f"({100 * forecast['low']:+.1f}",
        "to",
        f"{100 * forecast['high']:+.1f})",
    ]
    rows = [line.split() for line in printed(terminal.summary(results), width=80).splitlines()]
    assert ["pctr", *cells] in rows
    assert "pctr" in printed(terminal.summary(results), width=70).split("pvtr")[0]


def test_a_limit_that_only_chance_excuses_is_borderline():
    limits = [
        decision.Row("p", 1, 0.6, 0.6 + x, x, 0.01, 0.002, held).limit
        for x, held in [(0, True), (-0.005, True), (-0.1, False)]
    ]
    assert limits == ["-0.002 held", "-0.002 borderline", "-0.002 broken"]


def test_a_clear_win_on_one_task_is_not_hidden_by_a_rare_one(results):
    def headline(pvtr, margin):
        changed = json.loads(json.dumps(results))
        changed["evaluation"]["measures"]["feedback_gauc"]["leads"]["baseline"] = {
            "mean": 0.01,
            "margin": 0.05,
            "tasks": {"pctr": 0.03, "pvtr": pvtr},
            "task_margins": {"pctr": 0.01, "pvtr": margin},
        }
        return decision.headline(changed)

    assert headline(-0.01, 0.1)[0].endswith("beats production's logged score on pctr.")
    assert headline(-0.01, 0.005)[1] == "unsure"


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text():
    rng = np.random.default_rng(0)
    table = {name: rng.random(900) for name in ODD_NAMES}
    table |= {"request": np.arange(900) // 9, "y": 1 * (rng.random(900) < table["values"])}
    table["<b>slice"] = np.array(ODD_NAMES)[table["request"] % 6]
    sections = {"evaluation": {"slices": ["<b>slice"]}, "noise": {"segments": ["<b>slice"]}}
    requests = requests_of(table, {name: {"label": "y"} for name in ODD_NAMES}, **sections)
    noise = measure_noise([requests], requests.config)
    results = results_of(
        requests, {"model": Linear([1] * 6)}, noise, ["<u>[bold]fault"], noise, KnownHeads(6)
    )
    curves = {
        "tasks": ODD_NAMES[:2],
        "model": [{"gauc": [0.6, 0.6], "weights": {ODD_NAMES[0]: 1}}],
        "formulas": {},
    }
    results |= {"tuning": {"trade_offs": [curves]}, "formula": ODD_NAMES[0]}
    html = report.render(results)
    page = Page(html)
    assert not page.tags & {"script", "u"}
    assert "<b>slice" not in html
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    for text in page.text, printed(terminal.summary(results)), printed(terminal.noise_summary(noise)):
        assert all(name in text for name in ODD_NAMES)
    assert "<u>[bold]fault" in printed(terminal.summary(results))
    assert set(ODD_NAMES) <= set(
        Page(report.render_noise(NoiseModel.given(dict.fromkeys(ODD_NAMES, 1)))).figures[0]
    )


def test_control_characters_do_not_break_a_figure():
    assert "a b" in Page(report.render_noise(NoiseModel.given({"a\x01b": 0.1}))).figures[0]


@pytest.mark.parametrize(
    ("ids", "model", "words"),
    [
        ("aaaaaaaabb", Linear([1, 1]), "No task has a label"),
        ("aabbccddee", Linear([1, 1]), "No test request has more than 6 candidates"),
        ("abcdefghij", Linear([1, 1]), "cannot be judged"),
        ("aaaaaaaabb", Linear([np.nan, 1]), "no finite score"),
        ("aaaaaaaabb", Linear([0, 0]), "the same score"),
    ],
)
def test_bare_and_broken_cases_still_get_a_report(ids, model, words):
    table = {"request": list(ids), "item": list("klmnopqrst"), "p": np.linspace(0, 1, 10), "z": [0.0] * 10}
    requests = requests_of(table, {"p": {}, "z": {"kind": "logit"}}, data={"item": "item"})
    results = results_of(requests, {"model": model}, measure_noise([requests], requests.config))
    json.dumps(results, allow_nan=False)
    text = Page(report.render(results)).text
    assert words in text
    assert "The noise of p and z could not be measured." in text
    assert not re.search(r"\b(None|nan)\b", text + printed(terminal.summary(results)))


def test_the_noise_report_shows_what_drifted():
    earlier, later = NoiseModel.given({"a": 0.1, "b": 0.2, "old": 1}), NoiseModel.given({"a": 0.1, "b": 0.5})
    assert "drifted" not in Page(report.render_noise(later)).text
    for text in (
        Page(report.render_noise(later, earlier)).text,
        printed(terminal.noise_summary(later, earlier)),
    ):
        assert "b and old drifted" in text
        assert "rose from 0.2 to 0.5" in text
    assert findings.drifted(later, later) == ["Since the earlier measurement, no prediction drifted."]


def test_formats():
    assert [formats.brief(n) for n in (0, 950, 9_960, 3_400_000)] == ["0", "950", "10k", "3.4M"]
    assert [formats.signed(x, 2) for x in (-0.001, -0.25, None)] == ["+0.00", "-0.25", "-"]
    assert [formats.outcome(x, 0.1) for x in (0.2, 0.1, -0.2, None)] == ["ahead", "level", "behind", "level"]


@pytest.mark.slow
def test_noise_evaluation_and_the_report_need_no_tensorflow():
    script = (
        "import sys, drem_tf.data.simulator, drem_tf.report.terminal;"
        "from drem_tf import evaluation, noise, report;"
        "report.render_noise(noise.NoiseModel.given({'p': 1})); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
