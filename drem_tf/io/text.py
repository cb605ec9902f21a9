"""A text file, however it is compressed and encoded, as blocks of whole lines in UTF-8."""

import io
import lzma
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from drem_tf.io import limits
from drem_tf.io.limits import Unreadable

# A codec's name in Arrow, the extension that announces it, and the bytes that start its files.
CODECS = {
    "gzip": (".gz", b"\x1f\x8b"),
    "zstd": (".zst", b"\x28\xb5\x2f\xfd"),
    "bz2": (".bz2", b"BZh"),
    "xz": (".xz", b"\xfd7zXZ"),
}
_FETCH = 1 << 20


class WrongEncoding(Unreadable):
    """The bytes are not text in the encoding that was given."""

    def __init__(self, encoding: str | None, line: int) -> None:
        super().__init__(
            f"is not {encoding or 'UTF-8'} text, at line {line:,}. If it is text at all, set data.encoding "
            '(for `drem init` and `drem score`, --encoding) to its own, such as "utf-16", "cp1252" or "gbk".'
        )


def codec_of(path: str) -> str | None:
    """The compression that a file's name announces."""
    return next((name for name, (ending, _) in CODECS.items() if path.lower().endswith(ending)), None)


class Lines:
    """The lines of a file, whose ends may be any mix of CR, LF and CRLF and stay as they are."""

    def __init__(self, file: BinaryIO, codec: str | None, encoding: str | None) -> None:
        self._file, self._encoding = file, encoding
        self._unpacked = self._count = 0
        stream: Any = io.BufferedReader(file, _FETCH)  # type: ignore[type-var]
        if codec:
            stream = lzma.open(stream) if codec == "xz" else pa.CompressedInputStream(stream, codec)  # noqa: SIM115
        try:
            # A byte that does not fit is let through, to be found in `read` at a known line.
            self._text = io.TextIOWrapper(stream, encoding or "utf-8", "surrogateescape", newline="")
        except LookupError:
            raise Unreadable(f"cannot be decoded, as {encoding!r} is not the name of an encoding.") from None

    @property
    def next_line(self) -> int:
        """The number of the line that `read` starts with, from 1."""
        return self._count + 1

    def blocks(self) -> Iterator[bytes]:
        """All that is left, in blocks. A line that is past the limit comes in parts."""
        return iter(lambda: self._read(_FETCH), b"")

    def read(self, size: int = 0) -> bytes:
        """About `size` characters, up to the end of a line. It is empty at the end of the file."""
        if len(block := self._read(size)) >= size + limits.MAX_LINE - 1:
            raise Unreadable(f"has a line of more than {limits.MAX_LINE >> 20} MB, which is the limit.")
        return block

    def _read(self, size: int) -> bytes:
        try:
            text = self._text.read(size)
            rest = self._text.readline(limits.MAX_LINE)
            text = text + rest if self._unpacked else (text + rest).removeprefix("\ufeff")
            block = text.encode()
        except UnicodeEncodeError as error:
            raise WrongEncoding(self._encoding, self.next_line + text.count("\n", 0, error.start)) from None
        except UnicodeError:
            raise WrongEncoding(self._encoding, self.next_line) from None
        if b"\0" in block[:4] and not self._unpacked:  # UTF-16 with no mark is also valid UTF-8.
            raise WrongEncoding(self._encoding, 1)
        self._unpacked += len(block)
        limits.check_unpacking(self._file.tell(), self._unpacked)
        self._count += block.count(b"\n") or block.count(b"\r")
        return block
