import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.slow
def test_the_readmes_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    exec(example, names := {})
    assert names["frame"].groupby("request_id")["rank"].min().eq(1).all()


@pytest.mark.slow
def test_the_tutorial_goes_from_a_formula_to_two_arms_and_an_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, drem = {}, f'drem() {{ PYTHONPATH="{ROOT}" "{sys.executable}" -m drem_tf "$@"; }}\n'
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    ):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("config.toml").write_text(code)
        else:
            subprocess.run(["bash", "-ec", drem + code], check=True)
    bold, cautious = names["arms"].values()
    assert bold.problem is None and cautious.problem is None
    assert bold.weights["pctr"] < cautious.weights["pctr"]
    exported = json.loads(Path("ranker.json").read_text())["tasks"]
    assert {task["name"]: task["weight"] for task in exported} == pytest.approx(bold.weights)
    assert (names["logs"]["rank_bold"] != names["logs"]["rank_cautious"]).any()
    measures = json.loads(Path("model/metrics.json").read_text())["evaluation"]["measures"]
    assert measures["feedback_gauc"]["leads"]["baseline"]["tasks"]["pltr"] > 0
    assert Path("check/report.html").exists()
