"""Why a file could not be read or written, in the same terms for a disk and an object store."""

import contextlib
import errno
import re
from collections.abc import Iterator

from drem_tf.errors import InputError


class StorageError(InputError):
    """A file could not be read or written, through no fault of its content."""


class Missing(StorageError):
    """There is no such file, folder or bucket."""


class Denied(StorageError):
    """The file may not be read or written, or the store was given no valid credentials."""


class Throttled(StorageError):
    """The store still asked for fewer requests after its client had retried."""


class Full(StorageError):
    """The disk or the quota has no room left."""


class AlreadyExists(StorageError):
    """Something is already at a path that had to be new."""


# Each kind with its errno values, the words that the stores' clients use for it, and what the user is told.
_CAUSES = (
    (
        Full,
        {errno.ENOSPC, errno.EDQUOT, errno.EFBIG},
        "No space left on device|database or disk is full",
        "there is no space left",
    ),
    (
        Throttled,
        {errno.EBUSY},
        r"SlowDown|Throttl|TooManyRequests|rateLimitExceeded|reduce your request rate|, 429$",
        "the store is throttling requests. Try again later, or with fewer workers",
    ),
    (
        Denied,
        {errno.EACCES, errno.EPERM, errno.EROFS},
        r"^PermissionError|^\w*Credentials\w*Error|^OSError: Forbidden|, 401$",
        "access is denied",
    ),
    (AlreadyExists, {errno.EEXIST}, "^FileExistsError", "something else is already there"),
    (Missing, {errno.ENOENT}, "^FileNotFoundError", "it does not exist"),
)


def explain(error: Exception, action: str) -> StorageError:
    """The error to raise when `action`, such as "read logs.csv", failed with `error`."""
    message = " ".join(str(getattr(error, "strerror", None) or error).split())[:300]
    code, described = getattr(error, "errno", None), f"{type(error).__name__}: {message}"
    for kind, codes, words, reason in _CAUSES:
        if code in codes or re.search(words, described):
            detail = "" if kind in (Missing, AlreadyExists) else f" ({message})"
            return kind(f"Cannot {action}: {reason}{detail}.")
    return StorageError(f"Cannot {action}: {message.rstrip('.')}.")


@contextlib.contextmanager
def explained(action: str, only: type[StorageError] = StorageError) -> Iterator[None]:
    """Turns the failures of calls to a file system, whose clients share no base class, into `StorageError`.

    A failure whose cause is not of the kind `only` passes unchanged.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not isinstance(failure := explain(error, action), only):
            raise
        raise failure from error


def needing_space(action: str) -> contextlib.AbstractContextManager[None]:
    """Turns a full disk into `Full`, whichever library met it, and lets every other error pass."""
    return explained(action, only=Full)
