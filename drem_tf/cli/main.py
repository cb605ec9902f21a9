"""Arguments in, exit status out."""

import argparse
import sys
from collections.abc import Callable, Sequence

from drem_tf.catalog import BACKBONES, METHODS
from drem_tf.errors import InputError
from drem_tf.version import VERSION

USER_MISTAKE = 2
INTERRUPTED = 130

_DATA = "a Parquet, CSV or JSON Lines file with a row per candidate, or a folder or glob of such files"
_CONFIG = "the TOML file that says what the columns mean; `drem init` drafts one"
_BEAM = "Arguments after -- go to Apache Beam."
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


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="drem",
        description="Fuse a recommender's noisy predictions into one score that the noise does not shake.",
        epilog="Exit status: 0 done, 2 a file or setting is wrong, 3 the gate refused the model.",
    )
    root.add_argument("--version", action="version", version=f"drem_tf {VERSION}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> Callable:
        sub = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)
        sub.add_argument(
            "-v", "--verbose", action="store_true", help="show the logs of TensorFlow, Beam and TFX"
        )
        sub.set_defaults(takes_beam_args=epilog == _BEAM)
        return sub.add_argument

    def training_job(add: Callable) -> None:
        add("--data", help=f"{_DATA} (default: simulated logs)")
        add("--config", help=_CONFIG)
        add("--out", required=True, metavar="DIR", help="the folder for the results")

    def model_choice(add: Callable) -> None:
        add(
            "--method",
            metavar="NAME",
            help=f"one of: {', '.join(METHODS)} (default: the config's, or drem_plus)",
        )
        add(
            "--backbone",
            metavar="NAME",
            help=f"one of: {', '.join(BACKBONES)} (default: the config's, or mlp)",
        )
        add("--seed", type=int, metavar="N", help="the training seed")

    add = command("init", "print a config drafted from a table's columns")
    add("--data", required=True, help=_DATA)

    add = command("run", "run the TFX pipeline, and push the model if it passes the gate", _BEAM)
    training_job(add)
    model_choice(add)
    add(
        "--window",
        type=int,
        metavar="DAYS",
        help="a daily run: train on the newest dated folder in --data, starting from the last pushed model, "
        "and measure the noise over this many days",
    )
    add("--compile", metavar="FILE", help="run nothing; write a Vertex AI / Kubeflow spec, .json or .yaml")
    add("--image", default=f"drem_tf:{VERSION}", help="the image for the spec's steps (default: %(default)s)")

    add = command("fit", "do the same job in one process, without TFX or Beam, and always export")
    training_job(add)
    model_choice(add)

    add = command("noise", "measure how noisy each prediction is", _BEAM)
    add("--data", required=True, help=_DATA)
    add("--config", required=True, help=_CONFIG)
    add(
        "--out",
        required=True,
        metavar="FILE.json",
        help="the noise file; its report goes beside it as FILE.html",
    )
    add("--earlier", metavar="FILE.json", help="an earlier noise file, to show what has drifted")

    add = command("score", "write the table again with `score` and `rank` columns", _BEAM)
    add("--model", required=True, metavar="DIR", help="the folder of a run or a fit, or a SavedModel's")
    add("--data", required=True, help=_DATA)
    add("--out", required=True, metavar="FILE", help="a .parquet, .csv or .jsonl file; on Beam, a folder")
    add("--explain", action="store_true", help="add each task's share of the score, and the remainder")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', where a text file leaves it open")

    add = command("compare", "train several methods with the same splits and budget, and compare them")
    training_job(add)
    model_choice(add)
    add(
        "--methods",
        nargs="+",
        default=["base", "drem_s", "drem_f", "drem", "drem_plus", "sum_tuned"],
        metavar="NAME",
        help="methods, backbones, pairs such as emer:drem, or lightgbm; leads are over the first "
        "(default: %(default)s)",
    )
    add("--seeds", type=int, default=3, metavar="N", help="models per contender (default: %(default)s)")
    add("--budget", type=int, default=3, metavar="N", help="settings that each tries (default: %(default)s)")
    add(
        "--strengths",
        nargs="+",
        type=float,
        default=[0.5, 1, 2],
        metavar="SD",
        help="standard deviations of the noise added at test time (default: %(default)s)",
    )

    add = command("data", "turn a public data set into a scored table and its config")
    add("name", choices=["kuairand"], help="KuaiRand-Pure, from Zenodo record 10439422")
    add("folder", metavar="DIR", help="the folder that holds the data set's files")
    add("--out", default="kuairand", metavar="DIR", help="the folder to write to (default: %(default)s)")
    add("--seed", type=int, default=0, metavar="N", help="the upstream model's seed")
    return root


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
