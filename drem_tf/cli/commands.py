"""One function per command. Each returns its exit status, or None for 0."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from rich.console import Console

from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.jobs.compare import line_up

if TYPE_CHECKING:
    from drem_tf.jobs.outcome import Outcome

REFUSED = 3


def init(args: Namespace, console: Console) -> None:
    from drem_tf.data.draft import draft

    console.out(draft(args.data).rstrip())


def fit(args: Namespace, console: Console) -> None:
    data, config = _training_input(args)
    from drem_tf.jobs.fit import fit

    if outcome := fit(data, config, args.out):
        _show(outcome, console)


def run(args: Namespace, console: Console) -> int:
    data, config = _training_input(args)
    if args.window is not None and args.window < 1:
        raise InputError(f"--window is a number of days, from 1 up, not {args.window}.")
    from tfx_pipeline import runner

    window = args.window or 0
    if args.compile:
        runner.compile_spec(data, config, args.out, args.compile, args.image, args.beam_args, window)
        console.out(f"Pipeline spec  {args.compile}")
        return 0
    outcome = runner.run(data, config, args.out, args.beam_args, window)
    _show(outcome, console)
    return 0 if outcome.accepted else REFUSED


def noise(args: Namespace, console: Console) -> None:
    config = Config.load(args.config)
    out, page = args.out, args.out.removesuffix(".json") + ".html"
    if not out.endswith(".json"):
        raise InputError(f"--out must name a .json file, not {out}.")
    from beam import files, jobs
    from drem_tf.noise import NoiseModel
    from drem_tf.report import render_noise, terminal

    earlier = None
    if args.earlier:
        with files.downloaded(args.earlier) as path:
            earlier = NoiseModel.load(path)
    with files.uploaded(out) as path:
        model = jobs.noise(args.data, config, args.beam_args)
        model.save(path)
    files.write(page, render_noise(model, earlier).encode())
    console.print(terminal.noise_summary(model, earlier))
    console.out(f"\nNoise file  {out}\nReport      {page}")


def score(args: Namespace, console: Console) -> None:
    if args.beam_args or "://" in args.data or "://" in args.out:
        from beam import jobs

        jobs.score(args.model, args.data, args.out, args.beam_args, args.explain, args.decimal)
    else:
        from drem_tf.jobs.score import score

        score(args.model, args.data, args.out, args.explain, args.decimal)
    console.out(f"Scores  {args.out}")


def compare(args: Namespace, console: Console) -> None:
    data, config = _training_input(args)
    line_up.line_up(args.methods, config)
    from drem_tf.jobs.compare.job import compare
    from drem_tf.report import terminal

    results = compare(data, config, args.out, args.methods, args.seeds, args.budget, args.strengths)
    console.print(terminal.comparison_summary(results))
    console.out(f"\nReport  {os.path.join(args.out, 'report.html')}")


def data(args: Namespace, console: Console) -> None:
    from drem_tf.jobs import kuairand

    table, config = kuairand.prepare(args.folder, args.out, args.seed)
    console.out(f"{kuairand.CREDIT}\n\nTable   {table}\nConfig  {config}")


def _training_input(args: Namespace) -> tuple[str, Config]:
    """The table's path and its config, with the command line's choices on top."""
    if args.data and not args.config:
        raise InputError(f"--data needs --config. To draft one: drem init --data {args.data} > config.toml")
    config = Config.load(args.config) if args.config else None
    if not args.out or (args.data is None and "://" in args.out):
        raise InputError(f"--out must name a folder, and a local one for simulated logs, not {args.out!r}.")
    data = args.data
    if data is None or config is None:
        data, simulated = _simulated_logs(args.out)
        config = config or simulated
    if args.seed is not None:
        config = config.replace(training={"seed": args.seed})
    return data, config.choosing(args.backbone, args.method)


def _simulated_logs(out: str) -> tuple[str, Config]:
    from drem_tf.data.simulator import simulate
    from drem_tf.io import writer

    simulation, path = simulate(), os.path.join(out, "simulated.parquet")
    if not os.path.exists(path):  # Left alone, so that a second run finds its steps cached.
        with writer.replacing(path) as file:
            writer.write([simulation.table], file, path)
    return path, simulation.config


def _show(outcome: "Outcome", console: Console) -> None:
    from drem_tf.report import terminal

    console.print(terminal.summary(outcome.results))
    console.out(f"\nModel   {outcome.model or 'not pushed'}\nReport  {outcome.report}")
