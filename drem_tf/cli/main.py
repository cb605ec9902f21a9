"""Arguments in, exit status out."""

import sys
from collections.abc import Sequence

from drem_tf.cli.arguments import parser
from drem_tf.errors import InputError

USER_MISTAKE = 2
INTERRUPTED = 130

# What to install when a command's import fails.
_EXTRAS = {
    "apache_beam": "beam",
    "tfx": "tfx",
    "ml_metadata": "tfx",
    "tensorflow_transform": "tfx",
    "lightgbm": "lightgbm",
}
_LOCK = (
    "\nThat can take pip very long. Quicker, in the source folder, on Python 3.13 (for 3.10, tfx-1.16.lock):"
    "\n  pip install --no-deps -r requirements/tfx-1.21.lock"
)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words else len(words)
    root = parser()
    args = root.parse_args(words[:cut])
    args.beam_args = words[cut + 1 :]
    if args.beam_args and not args.takes_beam_args:
        root.error(f"`drem {args.command}` does not use Beam, so it takes no arguments after --")

    from drem_tf.cli import commands, terminal

    try:
        with terminal.attached(args.verbose) as output:
            return getattr(commands, args.command)(args, output) or 0
    except InputError as error:
        problem = str(error)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        problem = f"Cannot use {error.filename}: {error.strerror}."
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRAS:
            raise
        extra = "tfx" if args.command == "run" else _EXTRAS[package]
        problem = f'This needs the {extra} extra: pip install "drem_tf[{extra}]"' + _LOCK * (extra == "tfx")
    except KeyboardInterrupt:
        return INTERRUPTED
    print(f"drem: {problem}", file=sys.stderr)
    return USER_MISTAKE
