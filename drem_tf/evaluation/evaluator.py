"""One pass over test requests: scores them with every scorer, and takes every measure."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.data.requests import Requests
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import Measurements, Sums, by_user
from drem_tf.evaluation.formulas import Scorer
from drem_tf.evaluation.measures import (
    attribution,
    calibration,
    drift,
    flip_probability,
    forecast,
    gauc,
    ranking_metrics,
    top_k,
)
from drem_tf.evaluation.position_bias import Feedback, FeedbackModel
from drem_tf.evaluation.scorers import missing_inputs, perturbable, perturbed, score, with_rivals
from drem_tf.noise import NoiseModel

# The standard deviations of added noise that the DrEM paper tests with.
STRENGTHS = (0.0, 0.5, 1.0, 2.0)


def measure(
    requests: Requests,
    scorers: Mapping[str, Scorer],
    noise: NoiseModel,
    *,
    strengths: Sequence[float] = STRENGTHS,
    for_report: bool = True,
    heads: FeedbackModel | None = None,
    production: str | None = None,
) -> Measurements:
    """Measures `scorers`, production and the built-in formulas on the same requests and noise draws.

    Args:
        requests: The test requests.
        scorers: Functions from requests to a score for each row, by name. The gate judges the one called
            "model", and holds it against "incumbent" if there is one.
        noise: The noise of the predictions. Each GAUC is also taken with this noise added to the inputs.
        strengths: Standard deviations of further noise, with which each GAUC is taken again.
        for_report: Whether to add what only the report needs, such as the forecast and the heat map.
        heads: Corrects the feedback for position, and gives the forecast. By default, the model's `heads`.
        production: The built-in formula that stands for production if the config gives none of its own, or
            if there are positions and no heads. By default, the one in the model's `tuning`, or else the sum
            of logits.

    Returns:
        Measurements, which merge with those of other requests.

    >>> from drem_tf.data.simulator import simulate
    >>> logs = simulate(200, tasks=1)
    >>> scorers = {"model": lambda requests: requests.logits[:, 0]}
    >>> measure(logs.requests, scorers, NoiseModel.given({"pctr": 0.1})).values("gauc_sd_0", "model").mean
    1.0
    """
    config, model = requests.config, scorers.get(names.MODEL)
    heads = heads or getattr(model, "heads", None)
    scorers = with_rivals(scorers, config, noise)
    production = _production(config, scorers, heads, production)
    under_noise = perturbable(scorers, config)
    missing = missing_inputs(requests, getattr(scorers.get(names.INCUMBENT), "config", config))
    if missing and names.INCUMBENT in scorers:
        scorers[names.INCUMBENT] = lambda requests: np.full(requests.num_rows, np.nan)
    strengths = tuple(sorted({0.0, *strengths}))

    # The measures that are averaged over users, as sums for each request.
    scores, feedback = score(scorers, requests), Feedback.of(requests, heads)
    sums = gauc.measure(requests, feedback, scores) | gauc.measure_predictions(requests, feedback)
    sums |= ranking_metrics.sums(feedback, scores, config)
    if heads is not None:
        expected = heads.expected(requests)
        sums |= gauc.measure_expected(feedback, scores, expected, heads.is_amount)
    for strength, inputs in perturbed(requests, noise, strengths):
        perturbed_scores = score({name: scorers[name] for name in under_noise}, inputs)
        sums |= gauc.measure(requests, feedback, perturbed_scores, strength)
        if strength is None:
            noisy = perturbed_scores

    # The other measures, as sums over all the requests.
    first_rows, items = requests.offsets[requests.segment_ids], None
    totals: Sums = {
        "requests": np.array(len(requests)),
        "rows": np.array(requests.num_rows),
        "not finite": np.array([np.isinf(column).sum() for column in scores.values()]),
        "varied": np.array([np.sum(column != column[first_rows]) for column in scores.values()]),
    }
    if for_report:
        top, items = top_k.measure(requests, scores, noisy, production)
        totals |= top | flip_probability.measure(requests, noise, noisy)
        if own_heads := getattr(model, "heads", None):
            totals |= drift.measure(requests, own_heads.features)
        if hasattr(model, "explain"):
            totals |= attribution.measure(requests, scores[names.MODEL], model)
        if heads is not None:
            totals |= calibration.measure(requests, heads)
            if model is not None:
                totals |= forecast.measure(requests, heads, expected, scores[names.MODEL], scores[production])
    return Measurements(
        config,
        tuple(scorers),
        production,
        strengths,
        by_user(requests, sums),
        totals,
        items,
        frozenset(missing),
        corrected=heads is not None and _has_positions(requests),
    )


def measure_all(
    chunks: Iterable[Requests],
    scorers: Mapping[str, Scorer],
    noise: NoiseModel,
    config: Config,
    *,
    strengths: Sequence[float] = STRENGTHS,
    for_report: bool = True,
    heads: FeedbackModel | None = None,
    production: str | None = None,
) -> Measurements:
    """`measure` for chunks of requests that were read with `config`, merged. There may be no chunks."""
    measure_chunk = functools.partial(
        measure,
        scorers=scorers,
        noise=noise,
        strengths=strengths,
        for_report=for_report,
        heads=heads,
        production=production,
    )
    parts = map(measure_chunk, chunks)
    if (first := next(parts, None)) is None:
        return measure_chunk(Requests(columns.schema(config).empty_table(), np.zeros(1, int), config))
    return functools.reduce(Measurements.merge, parts, first)


def _production(
    config: Config, scorers: Mapping[str, Scorer], heads: FeedbackModel | None, stand_in: str | None
) -> str:
    """The name of the scorer that stands for production."""
    # Feedback that is not corrected for position flatters the score that chose the positions beyond any use.
    biased = heads is None and config.data.position and any(task.label for task in config.tasks.values())
    if names.BASELINE in scorers and not biased:
        return names.BASELINE
    stand_in = stand_in or getattr(scorers.get(names.MODEL), "tuning", {}).get("production")
    return stand_in if stand_in in names.FORMULAS else names.SUM_OF_LOGITS


def _has_positions(requests: Requests) -> bool:
    """Whether the shown rows were logged at two positions or more."""
    if not (column := requests.config.data.position):
        return False
    positions = requests.numbers(column)[requests.shown]
    return bool(np.nanmin(positions, initial=np.inf) < np.nanmax(positions, initial=-np.inf))
