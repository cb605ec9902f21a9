"""The output folder of a job: whose it is, and who is writing to it."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from drem_tf.errors import InputError
from drem_tf.io import files

SIMULATED = "simulated.parquet"

# What shows that a command has used a folder. `run` also writes what `fit` does, so it comes first.
_MARKERS = {"pipeline/ExampleGen": "run", "comparison.json": "compare", "serving": "fit", "refused": "fit"}
# Whose folder each command may use. `fit` lets a change of the model's inputs through, which `run`
# refuses. The others would write over the served model's report.
_MAY_WRITE_AFTER = {"run": {"run", "fit"}, "fit": {"fit"}, "compare": {"compare"}, "evaluate": set()}

log = logging.getLogger(__name__)


def claim(out: files.Path, command: str) -> None:
    """Makes the folder before any long work is done, and refuses one that another command uses."""
    out = os.fspath(out)
    if command == "compare" and files.is_url(out):
        raise InputError(f"`drem compare` writes to a local folder, which {out} is not.")
    if not out or (files.exists(out) and not files.is_folder(out)):
        raise InputError(f"The output folder {out!r} is not a folder.")
    files.make_folder(out)
    owners = [owner for marker, owner in _MARKERS.items() if files.exists(os.path.join(out, marker))]
    if owners and owners[0] not in _MAY_WRITE_AFTER[command]:
        raise InputError(f"{out} belongs to `drem {owners[0]}`. Give `drem {command}` another folder.")


def is_simulated(data: object, out: files.Path) -> bool:
    """Whether `data` is the table that a command writes into its folder when it is given no logs."""
    path = os.path.join(out, SIMULATED)
    return isinstance(data, str | os.PathLike) and os.path.realpath(data) == os.path.realpath(path)


def local_state(out: files.Path) -> Path:
    """A local folder for what cannot live on an object store, such as a lock. A local `out` is its own."""
    if not files.is_url(out):
        return Path(out)
    name = hashlib.sha256(repr((os.fspath(out).rstrip("/"),)).encode()).hexdigest()[:32]
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "drem_tf", name)


@contextlib.contextmanager
def locked(out: files.Path) -> Iterator[None]:
    """Waits for this machine's other writers to the folder. The system frees the lock of a killed one."""
    files.make_folder(local_state(out))
    lock = filelock.FileLock(local_state(out) / ".lock")
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        log.info("Waiting for another run on this folder to finish")
        held = lock.acquire()
    with held:
        yield
