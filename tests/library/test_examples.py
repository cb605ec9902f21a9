import doctest
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, least",
    [("swap_the_loss", 0.7), ("wrap_a_scorer", 0.7), ("custom_loop", 0.7), ("with_keras_rs", 0.6)],
)
def test_each_example_learns(name, least):
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["gauc"] > least


def test_the_api_page_prints_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "api.md").read_text().replace("```", "")
    page = doctest.DocTestParser().get_doctest(text, {}, "api.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(page)
    assert attempted and not failed
