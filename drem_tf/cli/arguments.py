"""The commands and their options, with the text of --help."""

import argparse
import math
from collections.abc import Callable

from drem_tf.catalog import BACKBONES, METHODS
from drem_tf.jobs.compare import choices
from drem_tf.version import VERSION

DEFAULT_IMAGE = f"drem_tf:{VERSION}"

_DATA = (
    "a table with a row per candidate: a Parquet, ORC, Feather, CSV, JSON Lines or Excel file, or a folder "
    "or glob of such files"
)
_MODEL = "the --out of a fit or a run (its latest version is taken), its refused/ folder, or a SavedModel"
_ENCODING = "the encoding of text files that are not UTF-8, such as utf-16, cp1252 or gbk"
_CONFIG = "the TOML file that says what the columns mean; `drem init` drafts one"
_BEAM = "Arguments after -- go to Apache Beam."


def task_weights(text: str) -> dict[str, float]:
    """Parses the value of --weights.

    >>> task_weights("pctr=1, pltr=-0.5")
    {'pctr': 1.0, 'pltr': -0.5}
    """
    weights: dict[str, float] = {}
    for pair in text.split(","):
        name, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not name or not math.isfinite(weight):
            raise argparse.ArgumentTypeError(f"{pair!r} is not TASK=NUMBER, as in pctr=1,pltr=3")
        if name in weights:
            raise argparse.ArgumentTypeError(f"{name!r} is given twice")
        weights[name] = weight
    return weights


def parser() -> argparse.ArgumentParser:
    """The parser of everything that comes before `--`."""
    root = argparse.ArgumentParser(
        prog="drem",
        description="Fuse a recommender's predictions into one score, and test it against your formula.",
        epilog="To start, run `drem fit --out trial`, which trains on simulated logs. `drem COMMAND --help` "
        "lists a command's options. Exit status: 0 done, 2 a file or setting is wrong, 3 the model was "
        "refused, 130 interrupted.",
    )
    root.add_argument("--version", action="version", version=f"drem_tf {VERSION}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> Callable:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        sub = commands.add_parser(name, help=purpose, description=description, epilog=epilog)
        sub.add_argument(
            "-v", "--verbose", action="store_true", help="show the logs of TensorFlow, Beam and TFX"
        )
        sub.set_defaults(takes_beam_args=epilog == _BEAM)
        return sub.add_argument

    def training_job(add: Callable) -> None:
        add("--data", metavar="PATH", help=f"{_DATA} (default: simulated logs)")
        add("--config", metavar="FILE", help=f"{_CONFIG} (needed with --data)")
        add("--out", required=True, metavar="DIR", help="the folder for the results")

    def model_choice(add: Callable) -> None:
        add(
            "--method",
            metavar="NAME",
            help=f"how to train; one of: {', '.join(METHODS)} (default: the config's, or feedback)",
        )
        add(
            "--backbone",
            metavar="NAME",
            help=f"the model to train; one of: {', '.join(BACKBONES)} (default: the config's, or else heads "
            "for the feedback methods and mlp for the others)",
        )
        add("--seed", type=int, metavar="N", help="the training seed (default: the config's)")

    def weights(add: Callable) -> None:
        add(
            "--weights",
            type=task_weights,
            metavar="TASK=N,...",
            help="other weights for some tasks, such as pctr=1,pltr=3; the rest keep theirs",
        )

    def force(add: Callable) -> None:
        add("--force", action="store_true", help="publish the model even if it is refused, and record that")

    add = command("init", "print a config, drafted from a table's columns")
    add("--data", required=True, metavar="PATH", help=_DATA)
    add("--encoding", metavar="NAME", help=_ENCODING)

    add = command("fit", "train and evaluate a model, and publish it if it passes the gate")
    training_job(add)
    model_choice(add)
    force(add)

    add = command(
        "run", "do what fit does in a TFX pipeline, which caches its steps and can run daily", _BEAM
    )
    training_job(add)
    model_choice(add)
    force(add)
    add(
        "--window",
        type=int,
        metavar="DAYS",
        help="a daily run: train on the newest dated folder in --data, starting from the model in service, "
        "and measure the noise over this many days",
    )
    add("--compile", metavar="FILE", help="run nothing; write a Vertex AI / Kubeflow spec, .json or .yaml")
    add(
        "--image",
        help="the container image of Beam's workers and of a spec's steps "
        f"(a spec's default: {DEFAULT_IMAGE})",
    )
    add("--artifacts", metavar="DIR", help="the folder for the steps' outputs (default: pipeline/ in --out)")

    add = command("noise", "measure how noisy each prediction is", _BEAM)
    add("--data", required=True, metavar="PATH", help=_DATA)
    add("--config", required=True, metavar="FILE", help=_CONFIG)
    add(
        "--out",
        required=True,
        metavar="FILE.json",
        help="the noise file; its report goes beside it as FILE.html",
    )
    add("--earlier", metavar="FILE.json", help="an earlier noise file, to show what has drifted")

    add = command("score", "write the table again with `score` and `rank` columns", _BEAM)
    add("--model", required=True, metavar="DIR", help=_MODEL)
    add("--data", required=True, metavar="PATH", help=_DATA)
    add("--out", required=True, metavar="FILE", help="a .parquet, .csv or .jsonl file; on Beam, a folder")
    add("--explain", action="store_true", help="add each task's share of the score, and the remainder")
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark of text files, '.' or ',', if their numbers do not show it",
    )
    add("--encoding", metavar="NAME", help=_ENCODING)
    weights(add)

    add = command(
        "evaluate", "evaluate a trained model on new logs, and show what has drifted since its training"
    )
    add("--model", required=True, metavar="DIR", help=_MODEL)
    add("--data", required=True, metavar="PATH", help=_DATA)
    add("--out", required=True, metavar="DIR", help="another folder, for report.html and metrics.json")
    add(
        "--config",
        metavar="FILE",
        help="a config for these logs (default: the one that the model was trained with)",
    )
    weights(add)

    add = command("export", "write the default model as ONNX or JSON, which need no TensorFlow")
    add("--model", required=True, metavar="DIR", help=_MODEL)
    add("--out", required=True, metavar="FILE", help="a .onnx or .json file")

    add = command("compare", "train several methods with the same splits and budget, and compare them")
    training_job(add)
    model_choice(add)
    add(
        "--methods",
        nargs="+",
        default=list(choices.DEFAULT_METHODS),
        metavar="NAME",
        help="methods, backbones, pairs such as emer:drem, or lightgbm; each is compared with the first "
        "(default: %(default)s)",
    )
    add(
        "--seeds",
        type=int,
        default=3,
        metavar="N",
        help="how many models to train for each method (default: %(default)s)",
    )
    add(
        "--budget",
        type=int,
        default=3,
        metavar="N",
        help="how many settings each method tries (default: %(default)s)",
    )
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
    add("--seed", type=int, default=0, metavar="N", help="the seed of the model that makes the predictions")
    return root
