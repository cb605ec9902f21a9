"""Runs a command, and turns a user's mistake into one message and an exit status."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from drem_tf.cli.arguments import parser
from drem_tf.errors import InputError
from drem_tf.io import failures

USER_MISTAKE = 2
INTERRUPTED = 130

# What to install when a command's import fails.
_EXTRAS = {
    "apache_beam": "beam",
    "tfx": "tfx",
    "ml_metadata": "tfx",
    "tensorflow_transform": "tfx",
    "lightgbm": "lightgbm",
    "onnx": "onnx",
    "onnxruntime": "onnx",
}
_QUICKER = (
    "That can take pip very long. Quicker, in the source folder, on Python 3.13 (for 3.10, tfx-1.16.lock):"
    "\n  pip install --no-deps -r requirements/tfx-1.21.lock"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `drem` with the given arguments, or else the process's, and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words else len(words)
    root = parser()
    args = root.parse_args(words[:cut])
    args.beam_args = words[cut + 1 :]
    if args.beam_args and not args.takes_beam_args:
        root.error(f"`drem {args.command}` does not use Beam, so it takes no arguments after --")
    try:
        return _run(args)
    except (Exception, KeyboardInterrupt) as error:
        if _was_interrupted(error):
            print("drem: Interrupted. No file or model was left half written.", file=sys.stderr)
            return INTERRUPTED
        if not (problem := _explain(error, args.command)):
            raise
        print(f"drem: {problem}", file=sys.stderr)
        return USER_MISTAKE


def _run(args: Namespace) -> int:
    from drem_tf.cli import commands, terminal

    with (
        failures.needing_space("write the results or their temporary files"),
        terminal.attached(args.verbose) as output,
    ):
        return getattr(commands, args.command)(args, output) or 0


def _was_interrupted(error: BaseException | None) -> bool:
    """DuckDB and Beam raise errors of their own in the place of a KeyboardInterrupt."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _explain(error: BaseException, command: str) -> str | None:
    """A message for an error that the user can mend, or None for one that is ours."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError):
        return f"Cannot use {error.filename}: {error.strerror}."
    if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(str(error.name).partition(".")[0])):
        if command == "run" or extra == "tfx":
            return f'This needs the tfx extra: pip install "drem_tf[tfx]"\n{_QUICKER}'
        return f'This needs the {extra} extra: pip install "drem_tf[{extra}]"'
    return None
