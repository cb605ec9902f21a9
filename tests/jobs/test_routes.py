"""The same rows get the same scores from a DataFrame, from any of its files, and on Beam."""

import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import drem_tf
from drem_tf.jobs.score import score

# Categories that files respell. Each value has an effect of its own on the clicks.
CATEGORIES = {
    "version": pd.Series(["10.0", "10", "1.10", "1.1", " 7", "True", "NA", "007"]),
    "day": pd.Series(pd.date_range("2024-03-01", periods=4)),
    "hour": pd.Series(pd.date_range("2024-03-01", periods=4, freq="90min", tz="Asia/Tokyo")),
    "date": pd.Series([datetime.date(2024, 3, day) for day in (1, 2, 3)]),
    "ratio": pd.Series([0.1, 2.0, 1e-5, 1 / 3], dtype="float32"),
    "count": pd.Series([3, 4, None], dtype=float),
    "fee": pd.Series([Decimal("1.50"), Decimal("2.00")]),
    "flag": pd.Series([True, False]),
}
CONFIG = {
    "data": {"request": ["shard", "request"]},
    "tasks": {"pctr": {"label": "click"}, "pltr": {"label": "like"}},
    "features": {"categorical": list(CATEGORIES), "numeric": ["length"]},
    "evaluation": {"slices": ["length"]},
}


def logs(seed, rows):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"shard": rng.integers(2, size=rows), "request": rng.integers(rows // 16, size=rows)}
    )
    frame = frame.assign(pctr=rng.beta(2, 2, rows), pltr=rng.beta(1, 4, rows).astype("float32"))
    frame["length"] = frame.request % 3 * 1234.5
    logit = np.log(frame.pctr / (1 - frame.pctr))
    for name, values in CATEGORIES.items():
        codes = rng.integers(len(values), size=rows)
        frame[name] = values[codes].reset_index(drop=True)
        logit += np.linspace(-0.8, 0.8, len(values))[codes]
    return frame.assign(click=rng.logistic(size=rows) < logit, like=rng.random(rows) < frame.pltr)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    drem_tf.fit(logs(0, 6000), CONFIG, folder := tmp_path_factory.mktemp("model"), force=True)
    return drem_tf.load(folder)


def new_rows(seed):
    """Rows without labels, in which some predictions are missing and some categories unseen."""
    frame, rng = logs(seed, 200).drop(columns=["click", "like"]), np.random.default_rng(seed)
    frame.loc[rng.random(200) < 0.1, "pltr"] = np.nan
    frame.loc[rng.random(200) < 0.1, "version"] = "11.0"
    return frame.set_axis(rng.permutation(200))


ROUTES = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "b.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "b.parquet": lambda frame, path: frame.astype({"ratio": float, "version": "category"}).to_parquet(path),
    "a.feather": lambda frame, path: frame.reset_index().to_feather(path),
}


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize("route", ROUTES)
def test_scores_do_not_depend_on_the_file(model, tmp_path, route, seed, caplog):
    frame = new_rows(seed)
    ROUTES[route](frame, tmp_path / route)
    score(model.folder, tmp_path / route, tmp_path / "out.parquet")
    found, expected = pd.read_parquet(tmp_path / "out.parquet"), model.score(frame)
    np.testing.assert_array_equal(found[["score", "rank"]], expected)
    assert "not seen" not in caplog.text


@pytest.mark.parametrize("route", ["a.csv", "a.parquet"])
def test_beam_gives_those_scores_too(model, tmp_path, route):
    from beam import jobs

    frame, weights = new_rows(4), {"pltr": 3}
    ROUTES[route](frame, tmp_path / route)
    jobs.score(model.folder, tmp_path / route, tmp_path / "out.parquet", weights=weights)
    found, expected = pd.read_parquet(tmp_path / "out.parquet"), model.score(frame, weights=weights)
    np.testing.assert_array_equal(found[["score", "rank"]], expected)
    assert not np.allclose(expected.score, model.score(frame).score)


@pytest.mark.parametrize("name", CATEGORIES)
def test_each_category_counts_and_is_named_when_it_is_all_unseen(model, name, caplog):
    frame = new_rows(5)
    assert not np.allclose(
        model.score(frame.assign(**{name: "new"})).score, model.score(frame).score, atol=0.01
    )
    assert [record.message.split(" were")[0] for record in caplog.records] == [
        f"100% of the values in column {name!r}"
    ]


@pytest.mark.slow
def test_scoring_imports_no_library_that_it_does_not_need(model, tmp_path):
    new_rows(1).to_csv(tmp_path / "a.csv")
    words = ["score", "--model", model.folder, "--data", f"{tmp_path}/a.csv", "--out", f"{tmp_path}/b.csv"]
    code = f"import sys; from drem_tf.cli.main import main; assert not main({words}); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "scipy", "duckdb", "matplotlib", "apache_beam"} & set(imported)
