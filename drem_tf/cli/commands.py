"""One function per command. Each returns its exit status, or None for 0."""

import logging
import os
from argparse import Namespace
from typing import TYPE_CHECKING

from rich.console import Console

from drem_tf.cli.arguments import DEFAULT_IMAGE
from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.jobs.compare import choices

if TYPE_CHECKING:
    from drem_tf.jobs.outcome import Outcome

REFUSED = 3

log = logging.getLogger(__name__)


def init(args: Namespace, console: Console) -> None:
    from drem_tf.data.draft import draft

    console.out(draft(args.data, args.encoding).rstrip())


def fit(args: Namespace, console: Console) -> int:
    data, config = _training_input(args)
    from drem_tf.jobs.fit import fit

    outcome = fit(data, config, args.out, force=args.force)
    return _show(outcome, console) if outcome else 0


def run(args: Namespace, console: Console) -> int:
    if args.window is not None and args.window < 1:
        raise InputError(f"--window is a number of days, from 1 up, not {args.window}.")
    if args.window and not args.data:
        raise InputError("--window needs --data, a folder with a dated folder of logs for each day.")
    data, config = _training_input(args)
    options = {"window": args.window or 0, "force": args.force, "artifacts": args.artifacts}
    if args.compile:
        from tfx_pipeline import spec

        image = args.image or DEFAULT_IMAGE
        spec.write(data, config, args.out, args.compile, image, args.beam_args, **options)
        console.out(f"Pipeline spec  {args.compile}")
        return 0
    from tfx_pipeline import runner

    return _show(runner.run(data, config, args.out, args.beam_args, image=args.image, **options), console)


def noise(args: Namespace, console: Console) -> None:
    config = Config.load(args.config)
    out, page = args.out, args.out.removesuffix(".json") + ".html"
    if not out.endswith(".json"):
        raise InputError(f"--out must name a .json file, not {out}.")
    from beam import jobs
    from drem_tf.io import files
    from drem_tf.noise import NoiseModel
    from drem_tf.report import render_noise, terminal

    earlier = None
    if args.earlier:
        with files.local(args.earlier) as path:
            earlier = NoiseModel.load(path)
    with files.replacing_path(out) as path:
        model = jobs.noise(args.data, config, args.beam_args)
        model.save(path)
    files.write(page, render_noise(model, earlier))
    console.print(terminal.noise_summary(model, earlier))
    console.out(f"\nNoise file  {out}\nReport      {page}")


def score(args: Namespace, console: Console) -> None:
    options = {name: getattr(args, name) for name in ("explain", "decimal", "weights", "encoding")}
    if args.beam_args or "://" in args.data or "://" in args.out:
        from beam import jobs

        jobs.score(args.model, args.data, args.out, args.beam_args, **options)
    else:
        from drem_tf.jobs.score import score

        score(args.model, args.data, args.out, **options)
    console.out(f"Scores  {args.out}")


def evaluate(args: Namespace, console: Console) -> None:
    config = Config.load(args.config) if args.config else None
    from drem_tf.jobs.evaluate import evaluate
    from drem_tf.report import terminal

    evaluation = evaluate(args.model, args.data, args.out, config, args.weights)
    console.print(terminal.summary(evaluation.results))
    console.out(f"\nReport  {evaluation.report}")


def export(args: Namespace, console: Console) -> None:
    from drem_tf.jobs.export import export

    export(args.model, args.out)
    console.out(f"Model  {args.out}")


def compare(args: Namespace, console: Console) -> None:
    data, config = _training_input(args)
    choices.configs_for(args.methods, config)
    from drem_tf.jobs.compare.job import compare
    from drem_tf.report import terminal

    results = compare(data, config, args.out, args.methods, args.seeds, args.budget, args.strengths)
    console.print(terminal.comparison_summary(results))
    console.out(f"\nReport  {os.path.join(args.out, 'report.html')}")


def data(args: Namespace, console: Console) -> None:
    from drem_tf.data import kuairand

    table, config = kuairand.prepare(args.folder, args.out, args.seed)
    console.out(f"{kuairand.CREDIT}\n\nTable   {table}\nConfig  {config}")


def _training_input(args: Namespace) -> tuple[str, Config]:
    """The table's path and its config, with the command line's choices on top."""
    if args.data == "":
        raise InputError("--data is empty. Give it the path of the logs.")
    if args.data and not args.config:
        raise InputError(f"--data needs --config. To draft one: drem init --data {args.data} > config.toml")
    config = Config.load(args.config) if args.config else None
    if not args.out or (args.data is None and "://" in args.out):
        raise InputError(f"--out must name a folder, and a local one for simulated logs, not {args.out!r}.")
    data = args.data
    if data is None or config is None:
        data, simulated = _simulated_logs(args.out, args.command)
        config = config or simulated
    if args.seed is not None:
        config = config.replace(training={"seed": args.seed})
    return data, config.choosing(args.backbone, args.method)


def _simulated_logs(out: str, command: str) -> tuple[str, Config]:
    """Writes simulated logs into `out`, and returns their path and their config."""
    from pyarrow import parquet

    from drem_tf.data.simulator import simulate
    from drem_tf.io import files
    from drem_tf.jobs import folders
    from drem_tf.jobs.publishing import incumbents

    # Both refuse a folder of real results before anything is written to it.
    folders.claim(out, command)
    incumbents.find(out, simulated=True)
    log.warning("No --data was given, so the logs are simulated. The results say nothing of your users")
    simulation, path = simulate(), os.path.join(out, folders.SIMULATED)
    if not os.path.exists(path):  # Left alone, so that a second run finds its steps cached.
        with files.replacing(path) as file:
            parquet.write_table(simulation.table, file)
    return path, simulation.config


def _show(outcome: "Outcome", console: Console) -> int:
    """Prints the verdict, and returns the exit status that goes with it."""
    from drem_tf.report import terminal

    console.print(terminal.summary(outcome.results))
    console.out(f"\nModel   {outcome.model}\nReport  {outcome.report}")
    if outcome.published:
        return 0
    console.out("Nothing that is in use has changed. To publish this model all the same, add --force.")
    return REFUSED
