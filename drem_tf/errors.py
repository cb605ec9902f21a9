"""The error that stands for a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, column or setting is wrong. The command line prints the message and exits with status 2.

    >>> drem_tf.Config.parse({"data": {"reqest": "id"}, "tasks": {"pctr": {}}})
    Traceback (most recent call last):
    drem_tf.errors.InputError: The config: data: 'reqest' is not a setting. Did you mean 'request'?
    """


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or all of them when none is near."""
    known = list(known)
    near = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"The choices are: {', '.join(known)}."


def check_version(what: str, found: object, supported: int) -> None:
    """Refuses a stored file that this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what} has no valid format version (found {found!r}).")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {supported}. Upgrade drem_tf."
        )
