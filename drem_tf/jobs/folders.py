"""The output folder of a job, made and checked before any long work."""

import os

import tensorflow as tf

from drem_tf.errors import InputError

# What shows that a command has used a folder. `run` also writes what `fit` does, so it comes first.
_MARKS = {"run": "pipeline/ExampleGen", "compare": "comparison.json", "fit": "metrics.json"}
# `fit` would put a refused model where the server looks, and `compare` has a report.html of its own.
_SHARES = {"run": {"run", "fit"}, "fit": {"fit"}, "compare": {"compare"}}


def claim(out: str | os.PathLike[str], command: str) -> None:
    out = os.fspath(out)
    if command == "compare" and "://" in out:
        raise InputError(f"`drem compare` writes to a local folder, which {out} is not.")
    try:
        tf.io.gfile.makedirs(out)
        if not out or not ("://" in out or os.path.isdir(out)):
            raise InputError(f"The output folder {out!r} is not a folder.")
        marked = [owner for owner, mark in _MARKS.items() if tf.io.gfile.exists(os.path.join(out, mark))]
    except tf.errors.OpError as error:
        raise InputError(f"Cannot make the output folder {out!r}: {error.message}") from error
    if marked and marked[0] not in _SHARES[command]:
        raise InputError(f"{out} belongs to `drem {marked[0]}`. Give `drem {command}` another folder.")
