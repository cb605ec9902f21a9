"""One pass over test requests, which gives `Measurements`."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.requests import Requests
from drem_tf.evaluation import formulas, names, pairs, ranks, scoring
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.formulas import Scorer
from drem_tf.evaluation.grouped_sums import GroupedSums, adder
from drem_tf.evaluation.measures import (
    attribution,
    calibration,
    drift,
    flip_probability,
    forecast,
    ranking_metrics,
    top_k,
)
from drem_tf.evaluation.measures.gauc import Feedback, FeedbackModel, impressions, user_keys
from drem_tf.noise import NoiseModel

STRENGTHS = (0.0, 0.5, 1.0, 2.0)
# Users times tasks. Past this a sample of users is kept, which takes about 30 MB for each scorer.
MAX_CELLS = 500_000

Sums = dict[Hashable, np.ndarray]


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
    production = production or getattr(model, "tuning", {}).get("production")
    production = production if production in names.FORMULAS else names.SUM_OF_LOGITS
    scorers = scoring.with_rivals(scorers, config, noise)
    live = scoring.perturbable(scorers, config)
    lacking = scoring.lacking(requests, getattr(scorers.get(names.INCUMBENT), "config", config))
    if lacking and names.INCUMBENT in scorers:
        scorers[names.INCUMBENT] = lambda requests: np.full(requests.table.num_rows, np.nan)
    strengths = tuple(sorted({0.0, *strengths}))

    scores, feedback = scoring.score(scorers, requests), Feedback.of(requests, heads)
    expected = None if heads is None else heads.expected(requests)
    sums: Sums = {
        "requests": np.ones((len(requests), 1), np.float32),
        "anonymous": _anonymous(requests)[:, None].astype(np.float32),
        "impressions": impressions(requests)[:, None].astype(np.float32),
    }
    sums |= _gaucs(requests, feedback, 0.0, list(scorers), scores)
    sums |= _other_feedback_measures(requests, feedback, list(scorers), scores[feedback.rows])
    if heads is not None and expected is not None:
        chances = np.where(heads.is_amount | np.isnan(feedback.labels), np.nan, expected[feedback.rows])
        sums |= _expected_gauc(feedback, chances, list(scorers), scores[feedback.rows])
    for strength, inputs in scoring.perturbed(requests, noise, strengths):
        perturbed_scores = scoring.score({name: scorers[name] for name in live}, inputs)
        sums |= _gaucs(requests, feedback, strength, live, perturbed_scores)
        if strength is None:
            noisy = dict(zip(live, perturbed_scores.T, strict=True))

    totals: Sums = {
        "requests": np.array(len(requests)),
        "rows": np.array(len(scores)),
        "not finite": np.isinf(scores).sum(axis=0),
        "varied": (scores != scores[requests.offsets[requests.segment_ids]]).sum(axis=0),
    }
    # Feedback that is not corrected for position flatters the score that chose the positions beyond any use.
    if names.BASELINE in scorers and (heads is not None or not config.data.position or not _labelled(config)):
        production = names.BASELINE
    items = None
    if for_report:
        clean = dict(zip(scorers, scores.T, strict=True))
        top, items = top_k.measure(requests, clean, noisy, production)
        totals |= top | flip_probability.measure(requests, noise, noisy)
        if own_heads := getattr(model, "heads", None):
            totals |= drift.measure(requests, own_heads.features)
        if hasattr(model, "explain"):
            totals |= attribution.measure(requests, clean[names.MODEL], model)
        if heads is not None and expected is not None:
            totals |= calibration.measure(requests, heads)
            if model is not None:
                totals |= forecast.measure(requests, heads, expected, clean[names.MODEL], clean[production])
    return Measurements(
        config,
        tuple(scorers),
        production,
        strengths,
        _by_user(requests, sums),
        totals,
        items,
        frozenset(lacking),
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
    """`measure` over any number of chunks of requests that were read with `config`, none included."""

    def one(requests: Requests) -> Measurements:
        return measure(
            requests,
            scorers,
            noise,
            strengths=strengths,
            for_report=for_report,
            heads=heads,
            production=production,
        )

    parts = map(one, chunks)
    first = next(parts, None) or one(Requests(columns.schema(config).empty_table(), np.zeros(1, int), config))
    return functools.reduce(Measurements.merge, parts, first)


def feedback_cutoff(config: Config) -> int:
    """The k of NDCG and HR. They rank the shown items only, where at `top_k` every scorer would hit."""
    return (config.evaluation.top_k + 1) // 2


def _sums(
    measure: str, scorers: Sequence[str], values: np.ndarray, total: np.ndarray, count: np.ndarray
) -> Sums:
    """One measure's entries in `Measurements.users`, from `values` [R, S, K] and the two [R, K] divisors."""
    sums: Sums = {(measure, name): values[:, s] for s, name in enumerate(scorers)}
    return sums | {measure: total} | ({} if count is total else {("count", measure): count})


def _gaucs(
    requests: Requests, feedback: Feedback, strength: float | None, scorers: Sequence[str], scores: np.ndarray
) -> Sums:
    """GAUC against the logged predictions and against feedback, of scores on inputs with this noise."""
    agreement, on_feedback = names.PERTURBED_GAUC, names.PERTURBED_FEEDBACK_GAUC
    if strength is not None:
        agreement, on_feedback = names.gauc_at(strength), names.feedback_gauc_at(strength)
    # With noise added, a GAUC is a random draw anyway, and a sample of a long list's pairs serves as well.
    keys, shown_keys = (
        (None, None) if strength == 0 else (requests.row_keys, requests.row_keys[feedback.rows])
    )
    counts = pairs.count(requests.offsets, scores, requests.logits * feedback.directions, sample_by=keys)
    sums = _sums(agreement, scorers, *counts)
    counts = pairs.count(
        feedback.offsets, scores[feedback.rows], feedback.labels, feedback.weights, shown_keys
    )
    return sums | _sums(on_feedback, scorers, *counts)


def _other_feedback_measures(
    requests: Requests, feedback: Feedback, scorers: Sequence[str], scores: np.ndarray
) -> Sums:
    predictions = formulas.filled_logits(requests)[feedback.rows] * feedback.directions
    own = pairs.count_by_task(feedback.offsets, predictions, feedback.labels, feedback.weights)
    sums: Sums = {(names.FEEDBACK_GAUC, names.PREDICTIONS): own}
    metrics, weights = ranking_metrics.measure(feedback, scores, feedback_cutoff(requests.config))
    for name, values in metrics.items():
        sums |= _sums(name, scorers, values * weights[:, None], weights, np.sign(weights))
    return sums


def _expected_gauc(
    feedback: Feedback, chances: np.ndarray, scorers: Sequence[str], scores: np.ndarray
) -> Sums:
    """The expected right pairs, if each shown row's label is 1 with its chance q in `chances` [N, K].

    There are sum(q) sum(1 - q) - sum(q (1 - q)) pairs. The right ones outnumber the wrong ones by the sum
    over rows of q (rows below - rows above). A request counts for the tasks that it has on every row.
    """
    offsets, request_of = feedback.offsets, ranks.segment_ids(feedback.offsets)
    add, sizes = adder(np.arange(len(chances)), offsets[:-1], len(chances)), np.diff(offsets)
    positives = add @ chances
    total = np.nan_to_num(positives * (sizes[:, None] - positives) - add @ (chances * (1 - chances)))
    total = np.where(sizes[:, None] > 1, total, 0).astype(np.float32)
    leads = np.zeros((len(sizes), len(scorers), chances.shape[1]), np.float32)
    for s, column in enumerate(scores.T):
        above, tied = ranks.above_and_tied(offsets, column)
        leads[:, s] = np.nan_to_num(add @ (chances * (sizes[request_of] - tied - 2 * above)[:, None]))
    return _sums(
        names.EXPECTED_GAUC, scorers, (total[:, None] + leads * feedback.directions) / 2, total, total
    )


def _has_positions(requests: Requests) -> bool:
    """Whether the shown rows were logged at two positions or more."""
    if not (column := requests.config.data.position):
        return False
    positions = requests.numbers(column)[requests.shown]
    return bool(np.nanmin(positions, initial=np.inf) < np.nanmax(positions, initial=-np.inf))


def _labelled(config: Config) -> bool:
    return any(task.label for task in config.tasks.values())


def _anonymous(requests: Requests) -> np.ndarray:
    """[R] whether a request's user id is blank."""
    column = requests.config.data.user
    return requests.first(column).to_numpy(zero_copy_only=False) == "" if column else np.zeros(len(requests))


def _by_user(requests: Requests, sums: Sums) -> GroupedSums:
    config = requests.config
    groups = np.zeros(len(requests), np.uint64)
    labels = np.empty((len(requests), len(config.evaluation.slices)), object)
    for c, column in enumerate(config.evaluation.slices):
        labels[:, c] = _slice_values(requests, column)
        groups = mix(groups, hash_text(pa.array(labels[:, c], pa.string())))
    # Splits go by the same hashes, so the test requests' own would not be spread evenly.
    keys = mix(user_keys(requests), 0x5A3)
    return GroupedSums(keys, groups, sums, labels, MAX_CELLS // len(config.tasks)).compact()


def _slice_values(requests: Requests, column: str) -> np.ndarray:
    """[R] the value that each request's rows share."""
    codes = requests.text(column).dictionary_encode().indices.to_numpy()
    values = requests.first(column).to_numpy(zero_copy_only=False)
    values[values == ""] = names.MISSING
    values[requests.segment_ids[codes != codes[requests.offsets[requests.segment_ids]]]] = names.MIXED
    return values
