import math

import numpy as np
import pytest
from scipy import special

from drem_tf.errors import InputError
from drem_tf.evaluation import formulas
from drem_tf.evaluation.sql_formula import SqlFormula
from drem_tf.noise import NoiseModel
from tests.evaluation.scenes import flat_noise, requests_of

NAN = math.nan


def with_formula(formula, **columns):
    table = {"request": ["a"] * 3, "pctr": [0.1, 0.2, 0.4], "P Like": [0.5, 0.0, 0.25]}
    table |= {"tab": ["x", "y", ""], "age": [1.0, 2.0, 3.0], "click": [0, 1, 0]} | columns
    features = {"categorical": ["tab"], "numeric": ["age"]}
    return requests_of(
        table, {"pctr": {"label": "click"}, "P Like": {}}, data={"formula": formula}, features=features
    )


def scores_by_pctr(requests):
    formulas.check_production(requests.config, [requests])
    return formulas.production(requests.config)(requests)[np.argsort(requests.numbers("pctr"))]


def test_built_in_formulas_follow_their_definitions():
    table = {"request": ["a"] * 3, "p": [0.1, 0.2, 0.4], "t": [5.0, NAN, 20.0], "z": [-1.0, 0.0, 2.0]}
    requests = requests_of(table, {"p": {"weight": -2}, "t": {"kind": "amount"}, "z": {"kind": "logit"}})
    noise = flat_noise(requests.config).to_dict()
    for name, mean in ("p", 0.25), ("t", 8.0), ("z", 0.0):
        noise["tasks"][name]["mean"] = mean
    p, z, t = (requests.numbers(name) for name in "pzt")

    def filled(terms):
        return np.nan_to_num(terms, nan=np.nanmean(terms))

    expected = {
        "sum_of_logits": -2 * special.logit(p) + filled(np.log(t)) + z,
        "product": np.log((1 + p / 0.25) ** -2 * (1 + special.expit(z) / 0.5)) + filled(np.log(1 + t / 8)),
        "expected_value": -2 * p / 0.25 + filled(t / 8) + special.expit(z) / 0.5,
    }
    for name, scorer in formulas.built_in(requests.config, NoiseModel.from_dict(noise)).items():
        assert scorer(requests) == pytest.approx(expected[name], abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ('pctr^1.2 * (1 + 20 * "P Like")^0.8', [0.1**1.2 * 11**0.8, 0.2**1.2, 0.4**1.2 * 6**0.8]),
        ("CASE tab WHEN 'x' THEN 10 ELSE 1 END * PCTR -- boosted", [1, 0.2, 0.4]),
        (
            "if(tab IN ('y', 'z') OR tab IS NULL, ln(age), -1)::DOUBLE + (age BETWEEN 2 AND 2)::INT",
            [-1, math.log(2) + 1, math.log(3)],
        ),
        ("pctr^200 / 2", [0.1**200 / 2, 0.2**200 / 2, 0.4**200 / 2]),
    ],
)
def test_productions_formula_is_computed_for_each_row(formula, expected):
    assert scores_by_pctr(with_formula(formula)) == pytest.approx(expected, rel=1e-4, abs=0)


def test_columns_work_under_any_name():
    names = ['a "b', "score", "items", "c1", "Score"]
    columns = {name: np.array([10.0**at]) for at, name in enumerate(names)}
    assert SqlFormula('"a ""b" + score + items + c1', names)(columns) == [1111]
    with pytest.raises(InputError, match="differ only in case"):
        SqlFormula("score + Score", names)


def test_a_missing_prediction_is_null_and_otherwise_takes_its_requests_mean_logit():
    missing = {"P Like": [0.2, NAN, 0.8]}
    assert scores_by_pctr(with_formula('coalesce("P Like", 7)', **missing)) == pytest.approx([0.2, 7, 0.8])
    assert scores_by_pctr(with_formula('"P Like"', **missing)) == pytest.approx([0.2, 0.5, 0.8])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("pctr +", "not a valid expression"),
        ("pctrr", "Did you mean 'pctr'"),
        ("click", "no task or feature"),
        ("items.pctr", "no task or feature"),
        ("current_user", "no task or feature"),
        ("2", "reads no task"),
        ("pctr, age", "one expression"),
        ("pctr FROM 'logs.csv'", "one expression"),
        ("pctr; COPY items TO 'copy.csv'", "one expression"),
        ("pctr UNION SELECT 1", "one expression"),
        ("pctr) AS DOUBLE), (1", "not a valid expression"),
        ("pctr\0 + 1", "NUL"),
        ("pctr + (SELECT count(*) FROM read_text('logs.csv'))", "a subquery"),
        ("pctr + length(getenv('HOME'))", "calls 'getenv'"),
        ("pctr + current_setting('threads')", "calls 'current_setting'"),
        ("pctr * random()", "calls 'random'"),
        ("pctr / sum(pctr)", "calls 'sum'"),
        ("pctr / sum(pctr) OVER ()", "a window function"),
        ("COLUMNS('p.*')", "COLUMNS"),
        ("length(repeat(tab, 1000000000))", "calls 'repeat'"),
        ("length(tab::INTEGER[100000])", "casts to"),
        ("nullif(" * 40 + "pctr" + ", 1)" * 40, "too costly"),
        ("CASE /* when */ " * 40 + "pctr" + " WHEN 1 THEN 1 WHEN 2 THEN 2 END" * 40, "too costly"),
        ("greatest(" + "pctr*2," * 900 + "1)", "too costly"),
        ("tab + pctr", "cannot be computed"),
        ('pctr / "P Like"', "where pctr is 0.2, P Like is 0"),
        ("CASE WHEN tab = 'x' THEN 1 END", "no finite score"),
    ],
    ids=lambda value: value[:30].replace("\0", ""),
)
def test_a_bad_formula_is_refused_by_its_fault(formula, words):
    with pytest.raises(InputError, match=r"^data\.formula") as refusal:
        scores_by_pctr(with_formula(formula))
    assert words in str(refusal.value)


def test_the_logarithm_of_0_is_refused():
    with pytest.raises(InputError, match=r"logarithm of zero|P Like is 0"):  # DuckDB 1 and 2
        scores_by_pctr(with_formula('ln("P Like")'))


def test_a_row_that_fails_only_once_it_is_perturbed_stops_nothing():
    requests = with_formula("ln(pctr - 0.05)")
    scores = formulas.production(requests.config)(requests.with_logits(requests.logits - 1))
    assert np.isnan(scores).sum() == 1


def test_the_formula_comes_before_the_logged_score():
    requests = with_formula("pctr")
    both, logged = (requests.config.replace(data={"baseline": "age", "formula": f}) for f in ("pctr", None))
    assert formulas.production(both)(requests) == pytest.approx(requests.numbers("pctr"))
    assert formulas.production(logged)(requests) == pytest.approx(requests.numbers("age"))
    assert formulas.production(logged.replace(data={"baseline": None})) is None
