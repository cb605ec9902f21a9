import doctest
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, least",
    [
        ("swap_the_loss", 0.7),
        ("wrap_a_scorer", 0.7),
        ("custom_loop", 0.7),
        ("with_keras_rs", 0.6),
        ("heads_and_mix", 0.65),
    ],
)
def test_each_example_learns(name, least):
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["gauc"] > least


@pytest.mark.parametrize("name", ["api.md", "noise.md"])
def test_each_page_prints_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / name).read_text().replace("```", "")
    page = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(page)
    assert attempted and not failed
