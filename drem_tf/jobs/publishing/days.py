"""Folders of logs that have a date for a name."""

import contextlib
import datetime
import os
import re

from drem_tf.errors import InputError
from drem_tf.io import files

_DATED = re.compile(r"(?:\w+=)?(\d{4})-?(\d\d)-?(\d\d)")


def date_of(data: object) -> str:
    """The date, as 2027-01-31, in the last part of a path; "" if it has none or `data` is no path."""
    name = os.path.basename(os.fspath(data).rstrip("/")) if isinstance(data, str | os.PathLike) else ""
    if match := _DATED.fullmatch(name):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, match.groups())).isoformat()
    return ""


def newest(data: str) -> str:
    """`data` if it is a dated folder, or else the newest one directly inside it that holds a file."""
    root = data.rstrip("/")
    if date_of(root):
        return root
    for name in sorted(filter(date_of, files.children(root)), key=date_of, reverse=True):
        if files.is_folder(folder := f"{root}/{name}") and files.find(folder):
            return folder
    raise InputError(
        "--window needs a folder of logs a day, named like 2027-01-31, 20270131 or dt=2027-01-31. "
        f"{data} is not one and holds none."
    )
