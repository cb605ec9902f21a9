"""Fitting the heads, in bounded memory.

The first part of the training requests settles the layout, the prior's strength, the position effects and the
pair loss's weight. Each further part then refines the coefficients, with the fit so far as its prior.
"""

import math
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
from drem_tf.feedback.options import FOR_EVALUATION, Options
from drem_tf.feedback.solver import Solver
from drem_tf.feedback.warm_start import WarmStart
from drem_tf.noise import NoiseModel

# A part ends once it has this many labels on shown rows, or this many predictions in all.
_PART_LABELS, _PART_PREDICTIONS = 1_200_000, 12_000_000


@dataclass(frozen=True, eq=False)
class FitResult:
    """The heads, what the next day's fit can start from, and the mean losses after each Newton step."""

    heads: FittedHeads
    warm_start: WarmStart
    history: list[dict[str, float]]


def fit_heads(train: Iterable[Requests], config: Config, noise: NoiseModel) -> FittedHeads:
    """Fits the default model's heads, with no validation requests, tuning or export.

    Args:
        train: Chunks of requests, which can be gone through twice.
        config: Names the tasks, their labels and the features.
        noise: The noise of each prediction, as from `measure_noise`.

    Returns:
        The heads. Calling them on `Requests` gives each row's score.

    Example:
        >>> logs = drem_tf.simulate(300, tasks=2)
        >>> noise = drem_tf.measure_noise([logs.requests], logs.config)
        >>> heads = fit_heads([logs.requests], logs.config, noise)
        >>> heads(logs.requests).shape == (logs.requests.num_rows,)
        True
    """
    return fit(train, (), config, noise, FeatureStatistics.of(train, config)).heads


def fit_for_evaluation(
    train: Iterable[Requests], config: Config, noise: NoiseModel, statistics: FeatureStatistics
) -> FittedHeads:
    """Heads that are not served, and give the position effects by which other models are measured."""
    return fit(train, (), config, noise, statistics, options=FOR_EVALUATION).heads


def fit(
    train: Iterable[Requests],
    validation: Iterable[Requests],
    config: Config,
    noise: NoiseModel,
    statistics: FeatureStatistics,
    warm_start: WarmStart | None = None,
    options: Options | None = None,
) -> FitResult:
    """Fits the heads with `options`, or else the config's. The result depends on the rows, and on no seed.

    Each task uses `warm_start`, from the incumbent model, unless that is clearly worse on `validation`.
    """
    options, remaining = options or Options.of(config), parts(train)
    first = next(remaining, None)
    if first is None or not (first.sizes > 1).any():
        raise InputError("No training request has two items, so it has no pairs. Check data.request.")
    design = FeedbackDesign(first, config, noise.select(config.tasks), statistics.with_bins(BINS), options)
    solver = Solver(design, options, next(parts(validation), None))
    rows = design.feedback(first)
    prior, fitted = solver.first_part(first, rows, warm_start)
    request_effects = fitted.mean.table[design.shared_rows :]
    for requests in remaining if design.labelled.any() else ():
        fitted = solver.further_part(requests, fitted)

    # The first part is also the one to calibrate on, so it gets its requests' effects back.
    table = np.concatenate([fitted.mean.table[: design.shared_rows], request_effects])
    heads = calibrated(
        design, fitted._replace(mean=Point(fitted.mean.dense, table)), first, rows, options.mix
    )
    return FitResult(heads, WarmStart.of(design, prior, fitted), solver.history)


def parts(chunks: Iterable[Requests]) -> Iterator[Requests]:
    """The requests in parts that are each large enough to fit on, and small enough to hold."""
    pieces = (piece for chunk in filter(len, chunks) for piece in _cut(chunk))
    return map(grouping.joined, gathered(pieces, _PART_PREDICTIONS, _PART_LABELS))


def gathered(
    chunks: Iterable[Requests], predictions: float, labels: float = math.inf
) -> Iterator[list[Requests]]:
    """Consecutive chunks in groups, each of which ends once it has that many predictions or shown labels."""
    group, size = [], np.zeros(2, int)
    for chunk in chunks:
        group.append(chunk)
        size += len(chunk.config.tasks) * np.array([chunk.num_rows, chunk.shown.sum()])
        if (size >= [predictions, labels]).any():
            yield group
            group, size = [], np.zeros(2, int)
    if group:
        yield group


def _cut(chunk: Requests) -> Iterable[Requests]:
    """With many tasks, one chunk has the labels of many parts. Its pieces have those of about 3 at most."""
    count = min(1 + int(chunk.shown.sum()) * len(chunk.config.tasks) // (3 * _PART_LABELS), len(chunk))
    return map(chunk.take, np.array_split(np.arange(len(chunk)), count)) if count > 1 else [chunk]
