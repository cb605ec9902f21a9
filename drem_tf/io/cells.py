"""One column, however it was stored or spelled, as text, numbers or times."""

from collections.abc import Iterable

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.errors import InputError
from drem_tf.io.text_files import connect, relation

_MISSING = ["", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n"]
WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y"], "1"),
    **dict.fromkeys(["false", "f", "no", "n"], "0"),
    **dict.fromkeys(_MISSING, "nan"),
}
_NUMBER = r"^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity))$"

_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y")


class BadCell(InputError):
    """The value at `index` cannot be used; `problem` finishes a sentence about it."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def __str__(self) -> str:
        return f"A value is {self.problem}"


def refuse(bad: np.ndarray, problem: str) -> None:
    """Raises `BadCell` for the first True."""
    if bad.any():
        raise BadCell(int(bad.argmax()), problem)


def to_text(values: pa.Array) -> pa.Array:
    """Strings, with "" for a missing value. A whole number reads the same from an integer or a float."""
    values = _decoded(values)
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        refuse(
            np.abs(numbers) > exact, "a float too large to hold an id exactly. Store it as integer or text."
        )
        whole = numbers == np.round(numbers)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        others = pa.array(numbers, mask=whole | np.isnan(numbers)).cast(pa.string())
        values = pc.if_else(whole, integers, others)
    elif pa.types.is_decimal(values.type):
        decimals = values.to_pylist()
        values = pa.array([d if d is None else str(int(d) if d == int(d) else float(d)) for d in decimals])
    return values.cast(pa.string()).fill_null("")


def respell(values: pa.Array, decimal: str | None) -> pa.Array:
    """CSV text as a typed file would give it: the integer 3 is often written 3.0, and true as True."""
    encoded = pc.utf8_trim_whitespace(values).dictionary_encode()
    words = pc.replace_substring_regex(encoded.dictionary, rf"^(-?\d+)[{decimal or '.'}]0$", r"\1")
    booleans = pc.is_in(words, value_set=pa.array(["True", "TRUE", "False", "FALSE"]))
    return pc.if_else(booleans, pc.ascii_lower(words), words).take(encoded.indices)


def refuse_rounded(ids: pa.Array) -> None:
    """A spreadsheet saves a long number as 1.23457E+17, which makes many ids one."""
    refuse(
        _matches(ids, r"^\d([.,]\d+)?[eE]\+[1-9]\d$"),
        "an id that was rounded, as spreadsheets do to long numbers. Export the column again, as text.",
    )


def decimal_mark(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """The mark in the first cells of text columns, where it cannot be a separator of thousands."""
    heads = [column.slice(0, 2000).combine_chunks() for column in columns if _is_text(column)]
    for mark in ".,":
        pattern = rf"^\s*-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))([eE][+-]?\d+)?\s*$"
        if any(_matches(head, pattern).any() for head in heads):
            return mark
    return None


def to_numbers(values: pa.Array, decimal: str | None = None) -> np.ndarray:
    """Floats, with NaN for a missing value."""
    values = _decoded(values)
    if values.type == pa.float32():
        return values.to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(values.type):
        raise BadCell(0, "not a number.")
    if not _is_text(values):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if decimal == ",":
        values = pc.replace_substring(_ungrouped(values, ".", ","), ",", ".")
    try:
        numbers = values.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = _spelled_numbers(_ungrouped(values, ",", ".") if decimal == "." else values)
    return numbers.to_numpy(zero_copy_only=False)


def to_times(values: pa.Array, decimal: str | None, time_format: str | None) -> np.ndarray:
    """Seconds since 1970 in UTC, with NaN for a missing value. Plain numbers keep their own unit."""
    values = _decoded(values)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        micros = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False)
        return micros.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    if not (time_format and _is_text(values)):
        try:
            return to_numbers(values, decimal).astype(np.float64)
        except BadCell:
            pass
    encoded = pc.utf8_trim_whitespace(to_text(values)).dictionary_encode()
    indices = encoded.indices.to_numpy()
    missing = pc.is_in(pc.utf8_lower(encoded.dictionary), value_set=pa.array(_MISSING))
    given = ~missing.to_numpy(zero_copy_only=False)
    readings = _readings(encoded.dictionary, time_format)
    unread = [np.isnan(reading) & given for reading in readings]
    advice = 'Set data.time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M".'
    refuse(min(unread, key=np.sum)[indices], f"not a time in a form that is known. {advice}")
    complete = [reading for reading, gaps in zip(readings, unread, strict=True) if not gaps.any()]
    refuse(((complete[0] != complete[-1]) & given)[indices], f"ambiguous: day or month first? {advice}")
    return complete[0][indices]


def _readings(texts: pa.Array, time_format: str | None) -> list[np.ndarray]:
    """The times with the day first and with the month first, or in the one given format."""
    iso = "CASE WHEN regexp_matches(t, '^\\d{4}') THEN try_cast(t AS TIMESTAMPTZ) END"
    spelled = "try_strptime(t, getvariable('formats'))::TIMESTAMPTZ"
    seconds = f"epoch({spelled})" if time_format else f"epoch(coalesce({iso}, {spelled}))"
    choices = [
        [date + clock for date in (*order, *_NAMED_MONTHS) for clock in _CLOCKS]
        for order in (_DAY_FIRST, _MONTH_FIRST)
    ]
    readings = []
    with connect() as database:
        for formats in [[time_format]] if time_format else choices:
            database.execute("SET VARIABLE formats = ?", [formats])
            try:
                times = relation(database, pa.table({"t": texts})).select(seconds).to_arrow_table()
            except duckdb.InvalidInputException as error:
                raise InputError(f"data.time_format cannot be used. {error}") from error
            readings.append(times.column(0).to_numpy())
    return readings


def _ungrouped(values: pa.Array, separator: str, decimal: str) -> pa.Array:
    """Without separators of thousands."""
    marks = f"[{separator} '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    grouped = _matches(values, rf"^\s*[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?\s*$")
    return (
        pc.if_else(grouped, pc.replace_substring_regex(values, marks, ""), values)
        if grouped.any()
        else values
    )


def _spelled_numbers(values: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(values)), "\N{MINUS SIGN}", "-")
    words = pa.array(WORDS.values()).take(pc.index_in(text, value_set=pa.array(list(WORDS))))
    text = pc.coalesce(words, text, "nan")
    refuse(_matches(text, r"^[\d.,\s]+%$"), "a percentage. Write it as a fraction between 0 and 1.")
    refuse(
        _matches(text, r"^[+-]?\d*,\d+(e[+-]?\d+)?$"),
        'ambiguous. Set data.decimal (for `drem score`, --decimal) to "," for decimal commas, '
        'or to "." for thousands.',
    )
    refuse(~_matches(text, _NUMBER), "not a number.")
    return pc.utf8_ltrim(text, "+").cast(pa.float64())


def _matches(values: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(values, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string())


def _decoded(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        raise BadCell(0, "not a single value. The table must be flat, with a row per candidate.")
    if pa.types.is_dictionary(values.type):
        return values.dictionary_decode()
    if values.type == pa.float16():
        return pa.array(values.to_numpy(zero_copy_only=False).astype(np.float32))
    return values
