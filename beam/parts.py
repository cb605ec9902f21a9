"""A job's output folder, in which the earlier job's files stand until all the new ones are written."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from drem_tf.errors import InputError
from drem_tf.io import files, reader
from drem_tf.io.pieces import Piece
from drem_tf.io.text import codec_of

SUCCESS = "_SUCCESS"

# What a job leaves in the folder, finished or killed. Nothing else is ever replaced.
_PART = re.compile(r"scores-\d+\.[\w.]+")
_UNFINISHED = re.compile(r"\.partial-\w+")


def path(out: str, number: int) -> str:
    """The file in `out` for one piece. Its name ends as the folder's does, such as in .csv.gz."""
    stem, ending = os.path.splitext(out)
    return f"{out}/scores-{number:06d}{os.path.splitext(stem)[1] if codec_of(out) else ''}{ending}"


@contextlib.contextmanager
def replacing(out: str, pieces: Sequence[Piece], encoding: str | None) -> Iterator[list[str]]:
    """A hidden path for each piece's scores. They replace the files in `out` if the block ends with no error.

    Args:
        out: The folder, whose name ends as its files' names will.
        pieces: The input. One with no rows needs no file.
        encoding: That of the input's text files.
    """
    earlier, new = _earlier(out, pieces), not files.exists(out)
    names = [os.path.basename(path(out, number)) for number in range(len(pieces))]
    staging = f"{out}/.partial-{uuid.uuid4().hex}"
    try:
        files.write(f"{staging}/{SUCCESS}", b"")  # A folder that cannot be written fails now, and not last.
        yield [f"{staging}/{name}" for name in names]
        written = set(files.children(staging))
        for name, piece in zip(names, pieces, strict=True):
            if name not in written and next(reader.read(piece, None, encoding), None) is not None:
                raise InputError(
                    f"The scores of {piece.path} did not appear in {out}. "
                    "Give an --out that every worker shares with this machine."
                )
    except BaseException:
        with contextlib.suppress(InputError):  # The first error is the one to report.
            files.remove(staging)
            if new and not files.children(out):
                files.remove(out)
        raise
    _commit(staging, out, written & set(names), earlier)


def _earlier(out: str, pieces: Sequence[Piece]) -> list[str]:
    """The names in `out`, which must all be a job's own, and none of them its input."""
    names = files.children(out)
    others = [out] if files.exists(out) and not files.is_folder(out) else []
    others += [
        f"{out}/{name}"
        for name in names
        if not (name == SUCCESS or _PART.fullmatch(name) or _UNFINISHED.fullmatch(name))
    ]
    others += [piece.path for piece in pieces if os.path.dirname(_real(piece.path)) == _real(out)]
    if others:
        raise InputError(f"On Beam, --out is a folder for the scores alone, and {others[0]} is in the way.")
    return names


def _commit(staging: str, out: str, names: set[str], earlier: list[str]) -> None:
    """Moves the files in. An object store cannot swap folders, so the marker is absent meanwhile."""
    like = [f"{out}/{name}" for name in earlier if _PART.fullmatch(name) and name in names][:1]
    files.remove(f"{out}/{SUCCESS}")
    with ThreadPoolExecutor(16) as pool:  # A store takes a round trip for each file.
        list(pool.map(lambda name: files.move(f"{staging}/{name}", f"{out}/{name}", like), names))
        list(pool.map(files.remove, [f"{out}/{name}" for name in set(earlier) - names]))
    files.move(f"{staging}/{SUCCESS}", f"{out}/{SUCCESS}")
    files.remove(staging)


def _real(name: str) -> str:
    return name if files.is_url(name) else os.path.realpath(name)
