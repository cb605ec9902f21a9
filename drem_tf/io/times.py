"""A column of times, however it was stored or spelled, as numbers that put it in order."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.errors import InputError
from drem_tf.io import cells, sql

# Besides a strptime pattern, `data.time_format` may be one of these orders, or `NUMBER`.
ORDERS = {
    "DMY": ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y"),
    "MDY": ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"),
    "YMD": ("%y/%m/%d", "%y-%m-%d", "%y.%m.%d"),
}
NUMBER = "number"

_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_UNAMBIGUOUS = (*_NAMED_MONTHS, "%Y%m%dT%H%M%S")
# DuckDB expressions for the seconds since 1970 of the text `t`. PATTERNS is a list of strptime patterns.
_ISO = r"""CASE WHEN regexp_matches(t, '^\d{4}[-/.]')
    THEN epoch(try_cast(replace(t[:8], '.', '-') || t[9:] AS TIMESTAMPTZ)) END"""
_BY_PATTERN = "epoch(try_strptime(t, PATTERNS)::TIMESTAMPTZ)"
# A pattern that fails is slow, so the date and the clock are parsed apart, and not in every combination.
_BY_DATE = r"""epoch(try_strptime(regexp_replace(t, '[ T]\d+:.*', ''), PATTERNS)) + CASE WHEN contains(t, ':')
    THEN epoch(try_strptime(regexp_extract(t, '\d+:.*'),
        ['%H:%M:%S', '%H:%M', '%H:%M:%S.%f', '%I:%M:%S %p', '%I:%M %p'])::TIME)
    ELSE 0 END"""
_ADVICE = 'Set data.time_format to "DMY", "MDY" or "YMD", or to a pattern such as "%d/%m/%Y %H:%M".'


def to_times(values: pa.Array, decimal: str | None, time_format: str | None) -> np.ndarray:
    """Seconds since 1970 in UTC, with NaN for a missing value. Plain numbers keep their own unit.

    No value's reading depends on another's. With no `time_format`, a date that could be two days is refused.
    """
    values = cells.decoded(values)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        micros = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False)
        return micros.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    has_pattern = time_format not in (None, NUMBER, *ORDERS)
    numbers = None if has_pattern and cells.is_text(values) else _numbers(values, decimal)
    if numbers is not None and not has_pattern:
        return numbers
    if time_format == NUMBER:
        return cells.to_numbers(values, decimal)
    texts, indices = _distinct(values)
    if has_pattern:
        # A number has lost the zero of 01042024, or that of 31.10.
        texts = pc.replace_substring_regex(texts, r"^(\d(\d\d)+)$", r"0\1")
        if pa.types.is_floating(values.type):
            texts = pc.replace_substring_regex(texts, r"^(\d+\.\d)$", r"\10")
        readings = _parse(texts, _BY_PATTERN, [[time_format]])
        # The pattern may be meant for the table's other files.
        if numbers is not None and np.isnan(readings).all():
            return numbers
    else:
        readings = _parse_dates(texts, [time_format] if time_format else list(ORDERS))
    earliest, latest = np.fmin.reduce(readings), np.fmax.reduce(readings)
    form = f"in the form {time_format}" if time_format else "in a form that is known"
    cells.refuse((np.isnan(earliest) & ~cells.is_missing(texts))[indices], f"not a time {form}. {_ADVICE}")
    cells.refuse((earliest < latest)[indices], f"ambiguous: which part is the day? {_ADVICE}")
    return earliest[indices]


def infer_order(batches: Iterable[pa.Array], decimal: str | None) -> str | None:
    """The one key of `ORDERS` by which a whole column's dates can be read, if they need one and have one.

    It takes no more of the column's `batches` than it needs, which is usually the first.
    """
    orders = list(ORDERS)
    for values in map(cells.decoded, batches):
        if (numbers := _numbers(values, decimal)) is not None:
            if np.isnan(numbers).all():
                continue
            return None
        readings = _parse_dates(_distinct(values)[0], orders)
        readable = ~np.isnan(readings)
        is_time = readable.any(axis=0)
        if len(orders) == len(ORDERS) and (readings == readings[0])[:, is_time].all():
            return None
        orders = [order for order, own in zip(orders, readable, strict=True) if (own == is_time).all()]
        if len(orders) < 2:
            return next(iter(orders), None)
    return None


def refuse_unsortable(times: np.ndarray, column: str, time_format: str | None) -> None:
    """Refuses numbers whose order is not that of the times that they stand for."""
    times = times[~np.isnan(times)]
    if not time_format and len(times) and _as_dates(times[:100]):
        for pattern, days in _as_dates(distinct := np.unique(times)).items():
            if (np.diff(days) < 0).any():
                raise InputError(
                    f"The times in column {column!r} are ambiguous. They may be dates such as "
                    f"{distinct[-1]:.14g}, which do not sort as numbers. Set data.time_format to a pattern "
                    f'such as "{pattern}", or to "{NUMBER}".'
                )
    # From 2001 to 2096, seconds since 1970 go from 1e9 to 4e9. A finer unit is 1,000 times as many or more.
    recent = times[times >= 1e9]
    if len(recent) and recent.max() > 250 * recent.min():
        thousands, rest = np.divmod(np.log10(recent), 3)
        if (rest < np.log10(4)).all():
            coarse, fine = recent[thousands.argmin()], recent[thousands.argmax()]
            raise InputError(
                f"The times in column {column!r} are in several units, such as {coarse:.0f} and {fine:.0f} "
                "since 1970, so they cannot be put in order. Give them one unit. Dates and timestamps count "
                "as seconds."
            )


def _as_dates(numbers: np.ndarray) -> dict[str, np.ndarray]:
    """The patterns that do not start with the year and fit all of the numbers, with the days they give."""
    found = {}
    # Each layout, with the numbers' digits down to the year, and the power of ten that the year takes up.
    for pattern, digits, years in [
        ("{}.{}", np.where(np.abs(numbers * 100 - (numbers * 100).round()) < 1e-3, numbers * 100, 0), 1),
        ("{}{}", numbers, 1),
        ("{}{}%y", numbers, 100),
        ("{}{}%Y", numbers, 10_000),
        ("{}{}%Y%H%M", numbers // 1e4, 10_000),
        ("{}{}%Y%H%M%S", numbers // 1e6, 10_000),
    ]:
        rest, year = np.divmod(digits.round(), years)
        first, second = np.divmod(rest, 100)
        fits = (first >= 1) & (second >= 1) & ((years < 10_000) | (np.abs(year - 2040) <= 60))
        fits &= (numbers == numbers.round()) | ("." in pattern)
        for day, month, order in (first, second, ("%d", "%m")), (second, first, ("%m", "%d")):
            if (fits & (day <= 31) & (month <= 12)).all():
                found[pattern.format(*order)] = (year * 100 + month) * 100 + day
    return found


def _numbers(values: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The values as numbers, or None if some are not."""
    try:
        cells.to_numbers(values[:100], decimal)  # Most text is not numbers, and that is slow to find for all.
        return cells.to_numbers(values, decimal).astype(np.float64)
    except cells.BadCell:
        return None


def _distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values as text, and each row's index among them."""
    encoded = cells.to_text(values).dictionary_encode()
    return pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()


def _parse_dates(texts: pa.Array, orders: list[str]) -> np.ndarray:
    """[orders, texts] seconds, or NaN where a text is no time in that order."""
    readings = np.repeat(_parse(texts, _ISO, [[]]), len(orders), axis=0)
    if (rest := np.isnan(readings[0])).any():
        patterns = [[*ORDERS[order], *_UNAMBIGUOUS] for order in orders]
        readings[:, rest] = _parse(pc.filter(texts, rest), _BY_DATE, patterns)
    return readings


def _parse(texts: pa.Array, expression: str, patterns: list[list]) -> np.ndarray:
    """[lists of patterns, texts] the value of `expression` with each list."""
    import duckdb

    lists = (f"getvariable('patterns')[{at + 1}]" for at in range(len(patterns)))
    query = ", ".join(expression.replace("PATTERNS", each) for each in lists)
    with sql.connect() as database:
        database.execute("SET VARIABLE patterns = ?", [patterns])
        try:
            table = sql.relation(database, pa.table({"t": texts})).select(query).to_arrow_table()
        except duckdb.InvalidInputException as error:
            raise InputError(f"data.time_format cannot be used. {error}") from error
    return np.stack([column.to_numpy() for column in table.columns])
