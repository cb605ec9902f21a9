"""Fitting the heads, in bounded memory.

The first part of the training requests settles the layout, the prior's strength, the position effects and the
pair loss's weight. Each further part then refines the coefficients, with the fit so far as its prior.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.feedback.calibration import calibrated
from drem_tf.feedback.design import BINS, FeedbackDesign
from drem_tf.feedback.heads import FittedHeads
from drem_tf.feedback.newton import Point
from drem_tf.feedback.options import Options
from drem_tf.feedback.solver import Solver
from drem_tf.feedback.warm_start import WarmStart
from drem_tf.noise import NoiseModel

# A part ends once it has this many labels on shown rows, or this many predictions in all.
_PART_LABELS, _PART_PREDICTIONS = 1_200_000, 12_000_000


@dataclass(frozen=True, eq=False)
class Fitted:
    heads: FittedHeads
    evidence: WarmStart
    history: list[dict[str, float]]  # the mean losses after each Newton step


def fit_heads(train: Iterable[Requests], config: Config, noise: NoiseModel) -> FittedHeads:
    """Heads for the requests in `train`, which can be gone through twice, with no validation requests."""
    return fit(train, (), config, noise, FeatureStatistics.of(train, config)).heads


def fit(
    train: Iterable[Requests],
    validation: Iterable[Requests],
    config: Config,
    noise: NoiseModel,
    statistics: FeatureStatistics,
    earlier: WarmStart | None = None,
) -> Fitted:
    """Fits the heads. The result depends on the rows alone, and on no seed.

    Args:
        earlier: From the last accepted model. Each task uses it unless that is clearly worse on `validation`.
    """
    noise = noise.select(config.tasks)
    options, remaining = Options.of(config), parts(train)
    first = next(remaining, None)
    if first is None or not (first.sizes > 1).any():
        raise InputError("No training request has two items, so it has no pairs. Check data.request.")
    design = FeedbackDesign(first, config, noise, statistics.with_bins(BINS), options)
    solver = Solver(design, options, next(parts(validation), None))
    rows = design.feedback(first)
    prior, fitted = solver.first_part(first, rows, earlier)
    shared = design.starts[-1]
    request_effects = fitted.mean.table[shared:]
    for requests in remaining if design.labelled.any() else ():
        fitted = solver.further_part(requests, fitted)
    for_first = Point(fitted.mean.dense, np.concatenate([fitted.mean.table[:shared], request_effects]))
    heads = calibrated(design, fitted._replace(mean=for_first), first, rows, options.mix)
    return Fitted(heads, WarmStart.of(design, prior, fitted), solver.history)


def parts(chunks: Iterable[Requests]) -> Iterator[Requests]:
    """The requests in parts that are each large enough to fit on, and small enough to hold."""
    held: list[Requests] = []
    for chunk in filter(len, chunks):
        tasks = len(chunk.config.tasks)
        pieces = min(1 + int(chunk.shown.sum()) * tasks // (3 * _PART_LABELS), len(chunk))
        for requests in (
            map(chunk.take, np.array_split(np.arange(len(chunk)), pieces)) if pieces > 1 else [chunk]
        ):
            held.append(requests)
            rows, shown = np.sum([(part.table.num_rows, part.shown.sum()) for part in held], axis=0)
            if rows * tasks >= _PART_PREDICTIONS or shown * tasks >= _PART_LABELS:
                yield grouping.joined(held)
                held = []
    if held:
        yield grouping.joined(held)
