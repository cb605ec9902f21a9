"""The user's `data.formula`: checked against a list of what it may contain, then run by DuckDB.

The check reads DuckDB's own parse tree, and admits only columns, constants, arithmetic, comparisons, CASE and
the functions in `FUNCTIONS`. None of those can read a file, another row or a setting, or build a large value.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import duckdb
import numpy as np

from drem_tf.errors import InputError, suggest

FUNCTIONS = ["abs", "cbrt", "exp", "ln", "log", "log10", "log2", "mod", "pi", "pow", "power", "sign", "sqrt"]
FUNCTIONS += ["acos", "asin", "atan", "atan2", "cos", "cosh", "sin", "sinh", "tan", "tanh"]
FUNCTIONS += ["ceil", "ceiling", "floor", "round", "trunc"]
FUNCTIONS += ["greatest", "least", "if", "coalesce", "ifnull", "nullif"]
FUNCTIONS += ["isfinite", "isnan", "contains", "starts_with", "ends_with", "length", "lower", "upper"]
# The most operations for one row. A product of 64 terms such as (1 + 20 * p)^0.8 takes 512.
MAX_OPERATIONS = 2000

_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "^", "**"}
_PLAIN = {"CONSTANT", "COLUMN_REF", "CASE", "COMPARISON", "CONJUNCTION", "BETWEEN", "TYPE"}
_TYPES = ["double", "float", "decimal", "integer", "bigint", "boolean", "varchar"]
_OPERATORS = {"OPERATOR_COALESCE", "OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_OPERATORS |= {"COMPARE_IN", "COMPARE_NOT_IN"}
_DESCRIPTIONS = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "* or COLUMNS"}
_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}


class SqlFormula:
    """One expression that gives a number for each row of a table.

    Args:
        text: The expression, in DuckDB's SQL.
        columns: The columns that it may read.

    Raises:
        InputError: If the text is anything else.

    >>> SqlFormula("a^2 + 1", ["a"])({"a": np.array([1.0, 3.0])}).tolist()
    [2.0, 10.0]
    """

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.text = text
        known = {name.lower(): name for name in columns}
        used, operations = set(), 0
        for node, repeats in _nodes(_parse(text)):
            _require_allowed(node)
            operations += repeats
            if node["class"] == "COLUMN_REF":
                name = ".".join(node["column_names"])
                if name.lower() not in known:
                    raise _error(f"reads {name!r}, which is no task or feature. {suggest(name, columns)}")
                used.add(name if name in columns else known[name.lower()])
        if operations > MAX_OPERATIONS:
            raise _error(f"is too costly: it takes over {MAX_OPERATIONS:,} operations for each row.")
        if not used:
            raise _error("reads no task or feature, so it gives every item the same score.")
        if len({name.lower() for name in used}) < len(used):
            raise _error("reads two columns whose names differ only in case, which SQL cannot tell apart.")
        self.columns = [name for name in columns if name in used]

    def __call__(self, columns: Mapping[str, np.ndarray], strict: bool = False) -> np.ndarray:
        """[M] values. NaN stands for NULL, and for an error such as ln(0), which raises if `strict`."""
        value = f"CAST(({self.text}\n) AS DOUBLE)"
        inputs = ", ".join(_input(f"c{at}", name, columns[name]) for at, name in enumerate(self.columns))
        query = f"SELECT {value if strict else f'TRY({value})'} AS score FROM (SELECT {inputs} FROM items)"
        with duckdb.connect(config=_SETTINGS) as connection:
            connection.register("items", {f"c{at}": columns[name] for at, name in enumerate(self.columns)})
            try:
                return np.ma.filled(connection.execute(query).fetchnumpy()["score"], np.nan)
            except duckdb.Error as error:
                raise _error(f"cannot be computed: {str(error).splitlines()[0]}") from None


def _input(column: str, name: str, values: np.ndarray) -> str:
    """The SQL that gives a column its name, and makes an empty text NULL."""
    value = f"nullif({column}, '')" if values.dtype == object else column
    return value + ' AS "' + name.replace('"', '""') + '"'


def _error(problem: str) -> InputError:
    return InputError(f"data.formula {problem}")


def _parse(text: str) -> dict[str, Any]:
    """The parse tree of `text`, which must be one expression and nothing more."""
    if "\0" in text:
        raise _error("holds a NUL character.")
    _refuse_case_of_case(text)
    with duckdb.connect(config=_SETTINGS) as connection:
        trees = connection.execute(
            "SELECT json_serialize_sql(?), json_serialize_sql('SELECT 1')", [f"SELECT {text}"]
        )
        try:
            parsed, plain = map(json.loads, trees.fetchall()[0])
        except RecursionError:
            raise _error("is too costly: it is nested too deeply.") from None
    if parsed["error"] and parsed["error_type"] == "parser":
        raise _error(f"is not a valid expression: {parsed['error_message']}")
    queries = [statement["node"] for statement in parsed.get("statements", ())]
    expressions = queries[0].pop("select_list", []) if len(queries) == 1 else []
    bare = plain["statements"][0]["node"]
    del bare["select_list"]
    if len(expressions) != 1 or queries != [bare] or expressions[0].get("alias"):
        raise _error("must be one expression, such as pctr * (1 + 20 * pltr), with no other part of a query.")
    return expressions[0]


def _refuse_case_of_case(text: str) -> None:
    """The parser copies x for each WHEN in `CASE x WHEN ...`, so a CASE inside x grows exponentially."""
    source = text.encode()
    keywords = (source[at:] for at, kind in duckdb.tokenize(text) if kind == duckdb.token_type.keyword)
    words = [word[0].lower() for rest in keywords if (word := re.match(rb"(?i)(case|when)\b", rest))]
    if b"case case" in b" ".join(words):
        raise _error("is too costly: it has a CASE between another CASE and its first WHEN.")


def _nodes(tree: dict[str, Any]) -> Iterator[tuple[dict[str, Any], int]]:
    """Each expression, and how often it is computed: BETWEEN and nullif read an argument twice."""
    pending: list[tuple[Any, int]] = [(tree, 1)]
    while pending:
        node, repeats = pending.pop()
        if isinstance(node, dict):
            if "class" in node:
                yield node, repeats
            if node.get("class") == "BETWEEN" or node.get("function_name", "").lower() == "nullif":
                repeats *= 2
            node = list(node.values())
        if isinstance(node, list):
            pending += [(child, repeats) for child in node]


def _require_allowed(node: dict[str, Any]) -> None:
    kind = node["class"]
    if kind == "FUNCTION":
        parts = node.get("catalog"), node.get("schema"), node["function_name"]
        name = ".".join(filter(None, parts)).lower()
        if name not in _ARITHMETIC and name not in FUNCTIONS:
            raise _error(
                f"calls {name!r}, which a formula may not use. The functions are: {', '.join(FUNCTIONS)}."
            )
    elif kind == "CAST":
        # DuckDB 1 resolves the type's name while it parses, and DuckDB 2 does not.
        name = node["cast_type"]["id"] if "cast_type" in node else node["type_expr"]["type_name"]
        if name.lower() not in _TYPES:
            raise _error(f"casts to {name}. The types are: {', '.join(_TYPES)}.")
    elif kind not in _PLAIN and node["type"] not in _OPERATORS:
        what = _DESCRIPTIONS.get(kind, node["type"].lower().replace("_", " "))
        raise _error(f"uses {what}. It may only combine one row's tasks and features.")
