"""Which of the files in a folder or a glob make up the table, so that each row is read once."""

import contextlib
import fnmatch
import glob
import logging
import os
import re
import urllib.parse

from drem_tf.errors import InputError
from drem_tf.io import files, listing
from drem_tf.io.failures import Denied

# What a table format keeps beside its data. Such a folder also holds rows that were deleted or replaced.
_TABLE_LOGS = {
    "Delta Lake": r"_delta_log/",
    "Apache Hudi": r"\.hoodie/",
    "Apache Iceberg": r"metadata/[^/]*\.metadata\.json(\.gz)?",
    "Apache Paimon": r"snapshot/snapshot-\d+",
    "Hive ACID": r"(delete_)?delta_\d{7}_\d{7}(_\w+)?/",
}
_LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata")
# Any other file may hold rows, so it is read or refused, and never passed over.
_NOT_DATA = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|changelog|makefile)(\.txt)?"
    r"|((.*[._-])?(manifest|schema|metadata)|metrics|config|noise|dataset_info|state)(\.json)?"
    r"|.*\.(md|rst|html?|pdf|docx?|png|jpe?g|svg|toml|ya?ml|ini|cfg|sql|py|ipynb|sh|crc|md5|sha\d+(sum)?|lock)"
    r"|thumbs\.db|(md5|sha\d+)sums|~\$.*|(success|done)",
    re.IGNORECASE,
)
_UNFINISHED = re.compile(r".*\.(tmp|temp|part|partial|inprogress|crdownload|_COPYING_)")

_logger = logging.getLogger(__name__)


def table_files(pattern: str) -> list[files.File]:
    """The files of the table that a path or a glob names, in order of path."""
    table_formats = []

    def keep(below: str) -> bool:
        table_formats.extend(_table_formats(below))
        folder, name = os.path.split(below)
        if re.fullmatch(r"_[^=]*\.\w+", name) and not _is_hidden(folder):
            _logger.warning("Leaving out %s, whose name starts with _", below)
        return not _is_hidden(below)

    found = files.find(pattern, keep)
    if [file.path for file in found] == [pattern]:
        return found
    _refuse_table_formats(pattern, table_formats)
    kept = []
    for file in found:
        name = os.path.basename(file.path)
        if _NOT_DATA.fullmatch(name) or (name.lower().endswith((".txt", ".log")) and _is_prose(file)):
            _logger.warning("Leaving out %s, which is not a table", file.path)
        elif _UNFINISHED.fullmatch(name):
            raise InputError(
                f"{file.path} is named as a file that is still being written. Wait, or remove it."
            )
        elif file.size or not is_part(name):
            kept.append(file)
    if not kept:
        problem = "holds no rows" if found else "does not exist, or holds no files"
        raise InputError(f"{pattern} {problem}. Give a table's file, a folder of such files, or a glob.")
    return kept


def is_part(path: str) -> bool:
    """Whether Spark or Hive named the file. They write an empty one for a partition with no rows."""
    return bool(re.match(r"part-|\d+_\d+", os.path.basename(path)))


def partition(path: str, pattern: str) -> tuple[tuple[str, str | None], ...]:
    """The columns that a file's folders supply when they are named `column=value`."""
    below = "" if path == pattern else path.removeprefix(os.path.dirname(_root(pattern)))
    folders = [folder.split("=", 1) for folder in below.split("/")[:-1] if "=" in folder]
    return tuple(
        (name, None if value == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(value))
        for name, value in folders
    )


def would_hold(pattern: str, path: str) -> bool:
    """Whether a new file at `path` would be one of the `table_files` of a folder or a glob."""
    root = _root(pattern)
    start, target = (each if files.is_url(each) else os.path.realpath(each) for each in (root or ".", path))
    below = target[len(start) :].lstrip("/")
    if not target.startswith(f"{start.rstrip('/')}/") or _is_hidden(below):
        return False
    parts, rest = below.split("/"), pattern.removeprefix(root).strip("/")
    if "**" in rest:
        return fnmatch.fnmatchcase(below, rest.replace("**/", "*"))
    steps = rest.split("/") if rest else []
    return len(steps) <= len(parts) and all(map(fnmatch.fnmatchcase, parts, steps))


def _root(pattern: str) -> str:
    """The folder in which the search starts."""
    if glob.has_magic(pattern) and (files.is_url(pattern) or not os.path.exists(pattern)):
        return listing.glob_root(pattern)
    return pattern.rstrip("/")


def _is_hidden(below: str) -> bool:
    """Whether a path is a tool's own or set aside, by the rule of Spark, Hive and Arrow."""
    return any(part.startswith((".", "_")) and "=" not in part for part in below.split("/"))


def _table_formats(below: str) -> list[str]:
    """The table format to whose log a path belongs, if any."""
    return [name for name, mark in _TABLE_LOGS.items() if re.search(rf"(^|/){mark}$", below)]


def _refuse_table_formats(pattern: str, names: list[str]) -> None:
    """A glob or a partition's folder does not reach the log, so that is also sought at the table's top."""
    root = files.absolute(_root(pattern))
    tops = {root, re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", root)}
    tops.discard("" if glob.has_magic(pattern) else root)  # A folder's own listing has been seen.
    for folder in (f"{top}/{name}" for top in tops if not top.endswith("/") for name in _LOG_FOLDERS):
        with contextlib.suppress(Denied):  # A user may be let into one partition alone.
            for child in files.children(folder):
                names += _table_formats(f"{os.path.basename(folder)}/") + _table_formats(f"metadata/{child}")
    if names:
        raise InputError(
            f"{pattern} is in the {names[0]} table format, whose files also hold rows that were deleted or "
            "replaced. Export the live rows to Parquet with that format's own tools."
        )


def _is_prose(file: files.File) -> bool:
    """Whether a small file has no cell that is a number, and so no prediction."""
    if file.size > 1 << 20:
        return False
    text = files.read(file.path).replace(b"\0", b"")
    in_cell = re.search(rb'(?m)[,;\t|\x01] ?"?-?[\d.]+"?([,;\t|\x01]|\r?$)|(^|\s)"?-?0[.,]\d', text)
    between_spaces = re.findall(rb"(?<!\S)-?\d+\.\d+(?![^\s,;|])", text)  # One may be a version's number.
    return not in_cell and len(between_spaces) < 2
