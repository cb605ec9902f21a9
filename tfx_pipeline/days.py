"""Dated folders, which daily runs take as spans."""

import datetime
import re

from beam import files
from drem_tf.errors import InputError

_DATED = re.compile(r"(?:\w+=)?(\d{4})-?(\d\d)-?(\d\d)")


def newest(data: str) -> tuple[datetime.date, str]:
    """The date and path of `data` if it is a dated folder, or else of the newest one directly inside it."""
    root = data.rstrip("/")
    if day := _date(root.rsplit("/", 1)[-1]):
        return day, root
    below = (path.removeprefix(f"{root}/").split("/") for path, _ in files.system(root).list(root))
    found = [(day, f"{root}/{name}") for name in {p[0] for p in below if len(p) > 1} if (day := _date(name))]
    if not found:
        raise InputError(
            "--window needs a folder of logs a day, named like 2027-01-31, 20270131 or dt=2027-01-31. "
            f"{data} is not one and holds none."
        )
    return max(found)


def _date(name: str) -> datetime.date | None:
    match = _DATED.fullmatch(name)
    try:
        return datetime.date(*map(int, match.groups())) if match else None
    except ValueError:
        return None
