"""One column, however it was stored or spelled, as text or as numbers."""

import contextlib
import uuid
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.errors import InputError

_MISSING = ["", *r"nan na n/a #n/a <na> nat null (null) none nil undefined \n".split()]  # noqa: SIM905
_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y"], "1"),
    **dict.fromkeys(["false", "f", "no", "n"], "0"),
    **dict.fromkeys(_MISSING, "nan"),
}
_NUMBER = r"^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity))$"
_DECIMAL_ADVICE = (
    'Set data.decimal (for `drem score`, --decimal) to "," for decimal commas, or to "." for decimal points. '
    "One mark holds for the whole table."
)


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


def to_array(column: pa.ChunkedArray) -> pa.Array:
    """A column as one array. Older Arrow releases would copy it even if it has one chunk."""
    if column.num_chunks == 1:
        return column.chunk(0)
    if isinstance(column.type, pa.BaseExtensionType):  # They cannot join these, such as pandas's periods.
        stored = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
        return pa.ExtensionArray.from_storage(column.type, to_array(stored))
    return column.combine_chunks()


def to_text(values: pa.Array) -> pa.Array:
    """Strings, with "" for a missing value. A whole number reads the same from an integer or a float."""
    values = decoded(values)
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        refuse(
            np.abs(numbers) > limit, "a float too large to hold an id exactly. Store it as integer or text."
        )
        exact = numbers == np.round(numbers)
        integers = pa.array(np.where(exact, numbers, 0).astype(np.int64)).cast(pa.string())
        others = pa.array(numbers, mask=exact | np.isnan(numbers)).cast(pa.string())
        values = pc.if_else(exact, integers, others)
    elif pa.types.is_decimal(values.type):
        decimals = values.to_pylist()
        values = pa.array([d if d is None else str(int(d) if d == int(d) else float(d)) for d in decimals])
    elif is_binary(values):
        values = binary_as_text(values)
    values = values.cast(pa.string())
    return values.fill_null("") if values.null_count else values


def binary_as_text(values: pa.Array) -> pa.Array:
    """Each value as `spell_bytes` gives it. Some engines store all of their strings as bytes."""
    values = values.cast(pa.binary())
    if not matches(values, "[^ -~]").any():
        return values.cast(pa.string())
    encoded = values.dictionary_encode()
    return pa.array(list(map(spell_bytes, encoded.dictionary.to_pylist())), pa.string()).take(encoded.indices)


def spell_bytes(value: bytes) -> str:
    """Bytes as the text that they hold, or else as a UUID, or else in hexadecimal."""
    with contextlib.suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def respell(values: pa.Array, decimal: str | None, is_id: bool = False) -> pa.Array:
    """CSV text as a typed file would give it: the integer 3 is often written 3.0, and true as True.

    An id that is `NULL`, or another word for a missing value, becomes "". A category may be such a word.
    """
    encoded = values.dictionary_encode()
    words = pc.utf8_trim_whitespace(encoded.dictionary)
    words = pc.replace_substring_regex(words, rf"^(-?\d+)[{decimal or '.'}]0$", r"\1")
    booleans = pc.is_in(words, value_set=pa.array(["True", "TRUE", "False", "FALSE"]))
    words = pc.if_else(booleans, pc.ascii_lower(words), words)
    indices = encoded.indices
    # A spreadsheet saves a long number as 1.23457E+17, which makes many ids one.
    if (rounded := matches(words, r"^\d([.,]\d+)?[eE]\+[1-9]\d$")).any():
        refuse(
            rounded[indices.to_numpy()],
            "an id that was rounded, as spreadsheets do to long numbers. Export the column again, as text.",
        )
    words = pc.if_else(is_missing(words), "", words) if is_id else words
    return values if words.equals(encoded.dictionary) else words.take(indices)


def decimal_mark(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """The decimal mark in the first cells of text columns. `1,234` shows none, as it may be a thousand."""
    heads = [decoded(column.slice(0, 2000).combine_chunks()) for column in columns if is_text(column)]
    for mark in ".,":
        pattern = rf"^\s*-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))([eE][+-]?\d+)?\s*$"
        if any(matches(head, pattern).any() for head in heads):
            return mark
    return None


def to_numbers(values: pa.Array, decimal: str | None = None) -> np.ndarray:
    """Floats, with NaN for a missing value."""
    values = decoded(values)
    if values.type == pa.float32():
        return values.to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(values.type):
        raise BadCell(0, "not a number.")
    if not is_text(values):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if decimal == ",":
        if pc.any(pc.match_substring_regex(values, r"[^-\d,]")).as_py():
            values = _without_thousands(values, ".", ",")
            refuse(matches(values, r"\d\.\d"), f"written with a decimal point. {_DECIMAL_ADVICE}")
        values = pc.replace_substring(values, ",", ".")
    try:
        values[:100].cast(pa.float64())  # A cast that fails is slow, as it fails for every value.
        numbers = values.cast(pa.float64())
    except pa.ArrowInvalid:
        encoded = values.fill_null("").dictionary_encode()
        words, indices = encoded.dictionary, encoded.indices
        try:
            numbers = _spelled_numbers(_without_thousands(words, ",", ".") if decimal == "." else words).take(
                indices
            )
        except BadCell as bad:
            raise BadCell(pc.index(indices, bad.index).as_py(), bad.problem) from None
    return numbers.to_numpy(zero_copy_only=False)


def is_missing(words: pa.Array) -> np.ndarray:
    """Which strings stand for a missing value."""
    return pc.is_in(pc.ascii_lower(words), value_set=pa.array(_MISSING)).to_numpy(zero_copy_only=False)


def matches(values: pa.Array, pattern: str) -> np.ndarray:
    """Which strings have a match for a regular expression."""
    return pc.match_substring_regex(values, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def is_text(values: pa.Array | pa.Field) -> bool:
    """Whether a column holds strings."""
    type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return type in (pa.string(), pa.large_string())


def is_binary(values: pa.Array) -> bool:
    """Whether a column holds bytes."""
    return values.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(values.type)


def decoded(values: pa.Array) -> pa.Array:
    """A column of single values, in the plainest type that holds them."""
    if isinstance(values, pa.ExtensionArray):
        return decoded(values.storage)
    if pa.types.is_nested(values.type):
        raise BadCell(0, "not a single value. A column may be a list only if the predictions are lists too.")
    if pa.types.is_dictionary(values.type):
        return decoded(values.dictionary_decode())
    if values.type == pa.float16():
        return pa.array(values.to_numpy(zero_copy_only=False).astype(np.float32), from_pandas=True)
    return values


def _without_thousands(values: pa.Array, separator: str, decimal: str) -> pa.Array:
    """The same text without separators of thousands."""
    marks = f"[{separator} '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    grouped = matches(values, rf"^\s*[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?\s*$")
    if not grouped.any():
        return values
    return pc.if_else(grouped, pc.replace_substring_regex(values, marks, ""), values)


def _spelled_numbers(values: pa.Array) -> pa.Array:
    """The slow path of `to_numbers`, for text with spaces, words such as "yes", or a mistake."""
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(values)), "\N{MINUS SIGN}", "-")
    words = pa.array(_WORDS.values()).take(pc.index_in(text, value_set=pa.array(list(_WORDS))))
    text = pc.coalesce(words, text)
    refuse(matches(text, r"^[\d.,\s]+%$"), "a percentage. Write it as a fraction between 0 and 1.")
    refuse(matches(text, r"^[+-]?[\d.]*,\d+(e[+-]?\d+)?$"), f"ambiguous. {_DECIMAL_ADVICE}")
    refuse(~matches(text, _NUMBER), "not a number.")
    return pc.utf8_ltrim(text, "+").cast(pa.float64())
