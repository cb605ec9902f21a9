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
from drem_tf.report import findings, formats, terminal
from tests.evaluation.scenes import Linear, requests_of, results_of

ODD_NAMES = ["<script>x</script>", '"><img src=x>', r"$\frac{$ & $a$", "_点击率", "[/red] {{7*7}}", "values"]


class Page(HTMLParser):
    """A page's words, its tags and the words in its figures."""

    def __init__(self, html):
        super().__init__()
        self.parts, self.tags, self.addresses = [], set(), []
        self.feed(html[html.index("<body>") :])
        self.text = re.sub(r"\s+", " ", "".join(self.parts))
        figures = [base64.b64decode(a.split(",")[1]) for a in self.addresses if a.startswith("data:")]
        self.figures = [[words.strip() for words in ElementTree.fromstring(f).itertext()] for f in figures]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.parts.append(data)


def printed(renderable):
    Console(file=(file := io.StringIO()), width=200).print(renderable)
    return file.getvalue()


@pytest.fixture(scope="module")
def requests():
    return simulate(600, 12, tasks=2, variances=[0.1, 0.6], new_item_noise=2, replicas=1).requests


@pytest.fixture(scope="module")
def noise(requests):
    return measure_noise([requests], requests.config)


@pytest.fixture(scope="module")
def results(requests, noise):
    return json.loads(json.dumps(results_of(requests, {"model": Linear([1, 0.8])}, noise), allow_nan=False))


def test_the_page_leads_with_the_answer_and_holds_every_part(results):
    page = Page(report.render(results))
    lead = results["evaluation"]["measures"]["gauc_estimated_noise"]["leads"]["sum_of_logits"]
    parts = [
        "The gate accepted the model",
        f"Against the sum of logits, the model is ahead under the estimated noise ({lead['mean']:+.4f}",
        "Against the production score",
        "this feedback is biased",
        "The noisiest prediction is pvtr",
        "age = new",
        "Calibration and variance",
        "Where the model gains on the sum of logits",
        "NDCG@3 by task",
        "By slice",
        "long tail",
        "What raising one task wins",
        "The gate's checks",
        "The table has 7,200 rows",
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert len(page.figures) == 5
    assert not re.search(r"\b(None|nan)\b", page.text)


def test_the_page_is_self_contained_and_repeatable(results):
    html = report.render(results)
    assert all(address.startswith(("data:image/svg+xml", "#")) for address in Page(html).addresses)
    assert "url(" not in html
    assert html == report.render(results)


def test_a_refusal_gives_its_reasons_first(requests, noise):
    results = results_of(
        requests, {"model": Linear([0, 1]), "incumbent": Linear([1, 1])}, noise, ["No load."]
    )
    for text in Page(report.render(results)).text, printed(terminal.summary(results)):
        assert (
            text.index("The gate refused the model.")
            < text.index("No load.")
            < text.index("The tolerance is")
        )
        assert "Against the last accepted model, the model is behind" in text


def test_the_terminal_shows_the_model_beside_the_sum_of_logits(results):
    measures = results["evaluation"]["measures"]
    row = next(line for line in printed(terminal.summary(results)).splitlines() if "pvtr" in line)
    assert row.split()[2:] == [
        f"{measures[measure]['values'][scorer]['tasks']['pvtr']:.4f}"
        for measure in ("gauc_estimated_noise", "feedback_gauc")
        for scorer in ("model", "sum_of_logits")
    ]


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text():
    rng = np.random.default_rng(0)
    table = {name: rng.random(900) for name in ODD_NAMES}
    table |= {"request": np.arange(900) // 9, "y": 1 * (rng.random(900) < table["values"])}
    table["<b>slice"] = np.array(ODD_NAMES)[table["request"] % 6]
    sections = {"evaluation": {"slices": ["<b>slice"]}, "noise": {"segments": ["<b>slice"]}}
    requests = requests_of(table, {name: {"label": "y"} for name in ODD_NAMES}, **sections)
    noise = measure_noise([requests], requests.config)
    results = results_of(requests, {"model": Linear([1] * 6)}, noise, ["<u>[bold]fault"], earlier=noise)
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
        ("aaaaaaaabb", Linear([1, 1]), "there is no guard"),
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
    assert [formats.standing(x, 0.1) for x in (0.2, 0.1, -0.2, None)] == ["ahead", "level", "behind", "level"]


@pytest.mark.slow
def test_the_noise_report_needs_no_tensorflow():
    script = (
        "import sys; from drem_tf import noise, report; from drem_tf.report import terminal;"
        "report.render_noise(noise.NoiseModel.given({'p': 1})); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
