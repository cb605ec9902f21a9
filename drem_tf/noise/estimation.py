"""From statistics to a NoiseModel: picks each task's source of variance, and describes the result."""

import functools
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from drem_tf.config import Config, ConfigLike
from drem_tf.data import logs
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.noise import direct, notes, pair_slope, probit, segments
from drem_tf.noise.calibration import Calibration, is_binary
from drem_tf.noise.links import Link
from drem_tf.noise.model import Bucket, NoiseModel, Segment, TaskNoise, Variance
from drem_tf.noise.pairs import FeedbackPairs
from drem_tf.noise.statistics import NoiseStatistics, layout, replicas, variance_column
from drem_tf.noise.task_data import TaskData, VarianceEstimate, exactly

_BUCKETS = 10  # deciles, which are fine enough to follow a variance that has five knots
_FLIP_GROUPS = 4000  # their pairs give the flip share to within about 0.002
# No useful upstream's log-odds are this noisy, so a raw score that seems to be is on another scale.
_MAX_LOGIT_VARIANCE = 4.0

log = logging.getLogger(__name__)


def measure_noise(data: Any, config: ConfigLike) -> NoiseModel:
    """Measures how noisy each prediction is, from feedback, replicas or given variances.

    Noise is the part of a prediction's error that differs between the items of a request, and so can put
    them in the wrong order. By default it is read from how much less than one for one the feedback follows
    the gaps between predictions. docs/noise.md describes that estimator, and Eq. 12 of the DrEM paper.

    Args:
        data: A DataFrame, an Arrow table, a path, `Requests`, or an iterable of `Requests`. Files and
            iterables need not fit in memory.
        config: A `Config`, a dict of settings or the path of a config file.

    Returns:
        The `NoiseModel`, with each task's noise variance on the logit scale and its 90% interval.

    Raises:
        InputError: If the table does not match the config, or holds no request.

    >>> logs = drem_tf.simulate(requests=2000, items=8, tasks=2, variances=0.3)
    >>> task = drem_tf.measure_noise(logs.table.to_pandas(), logs.config).tasks["pctr"]
    >>> task.source, task.low < 0.3 < task.high
    ('pair_slope', True)
    """
    config = Config.of(config)
    if not _holds_requests(data):
        with logs.Logs(data, config) as table:
            return measure_noise(table.all(), config)
    log.info("Measuring the noise")
    parts = map(NoiseStatistics.of, [data] if isinstance(data, Requests) else data)
    first = next(parts, None)
    if first is None:
        raise InputError("There are no requests to measure the noise on.")
    return estimate(functools.reduce(NoiseStatistics.merge, parts, first), config)


def _holds_requests(data: Any) -> bool:
    """False for paths and tables, though some of them are iterable too."""
    if isinstance(data, list | tuple):
        return all(isinstance(part, Requests) for part in data)
    return (
        isinstance(data, Requests | Iterable)
        and not isinstance(data, str | dict)
        and not hasattr(data, "shape")
    )


def estimate(statistics: NoiseStatistics, config: ConfigLike) -> NoiseModel:
    """Estimates the noise from statistics that were gathered, and perhaps merged, beforehand.

    Args:
        statistics: What `NoiseStatistics.of` gathered with the same tasks, columns and segments.
        config: A `Config`, a dict of settings or the path of a config file.

    Returns:
        The `NoiseModel` that `measure_noise` gives for the same rows.

    >>> logs = drem_tf.simulate(requests=100, items=4, tasks=1)
    >>> estimate(NoiseStatistics.of(logs.requests), logs.config).rows
    400
    """
    config = Config.of(config)
    statistics.require(layout(config))
    candidates, feedback = statistics.candidates.trimmed(), statistics.feedback.trimmed()
    chosen = segments.choose(candidates, config)
    tasks = []
    for k, ((name, task), sums) in enumerate(zip(config.tasks.items(), statistics.histograms, strict=True)):
        calibration = Calibration(sums, Link.of(task.kind, is_binary(sums)))
        samples = candidates.having(k), feedback.trimmed(k).having(k)
        data = TaskData(name, k, *samples, calibration, chosen)
        tasks.append((data, FeedbackPairs(data)))

    estimates = {data.name: found for data, _ in tasks if (found := _without_pairs(data, config))}
    estimates |= pair_slope.estimate([task for task in tasks if task[0].name not in estimates])
    replicated = {name: k for k, name in enumerate(config.tasks) if replicas(config, name)}
    correlations = direct.correlations(candidates, replicated)

    described = {}
    for (data, pairs), (count, total) in zip(tasks, statistics.predictions.T, strict=True):
        name, found, accuracy = data.name, estimates[data.name], pairs.accuracy()
        if config.tasks[name].kind == "logit" and notes.beats_chance(accuracy):
            found = _unless_on_another_scale(data, found)
        described[name] = _describe(data, found).model_copy(
            update={
                "kind": config.tasks[name].kind,
                "mean": float(total / max(count, 1)),
                "pair_accuracy": accuracy,
                "beats_chance": notes.beats_chance(accuracy),
                "variance_column": variance_column(config, name),
                "correlation": correlations.get(name, {}),
                "notes": (*found.notes, *notes.on_task(accuracy, 1 - count / max(statistics.counts[1], 1))),
            }
        )
    requests, rows, shown = statistics.counts.tolist()
    measured = any(found.source in ("pair_slope", "probit") for found in estimates.values())
    about_logs = notes.on_logs(config, feedback, rows, shown) if measured else ()
    return NoiseModel(requests=requests, rows=rows, shown_rows=shown, notes=about_logs, tasks=described)


def _without_pairs(data: TaskData, config: Config) -> VarianceEstimate | None:
    """The task's variance from the first source that has one. None leaves it to the pair slope."""
    task = config.tasks[data.name]
    if isinstance(task.variance, int | float):
        return VarianceEstimate.constant("given", exactly(task.variance))
    if task.variance and (found := direct.from_column(data)):
        return found
    if replicas(config, data.name) and (found := direct.from_replicas(data)):
        return found
    if not data.spread:
        note = (
            "The predictions never differ within a request, so they order no pair and no noise can be seen."
        )
        return VarianceEstimate.constant("none", exactly(0), note)
    if not task.label:
        note = "There is no label, variance or replica to go by, so the task is taken as noise-free."
        return VarianceEstimate.constant("none", exactly(0), note)
    if config.noise.estimator == "probit" and data.calibration.link is Link.LOGISTIC:
        return probit.estimate(data)
    return None


def _unless_on_another_scale(data: TaskData, found: VarianceEstimate) -> VarianceEstimate:
    """Sets aside an implausibly large variance, which a raw score on a wide scale gives without any noise."""
    if found.source != "pair_slope" or data.calibration.link is not Link.LOGISTIC:
        return found
    if found.mean_over(np.ones(len(data.logits), bool)).variance <= _MAX_LOGIT_VARIANCE:
        return found
    return pair_slope.assumed(data, "The scores are on a wider scale than log-odds, which hides the noise.")


def _describe(data: TaskData, found: VarianceEstimate) -> TaskNoise:
    """The variance of the whole task, of each bucket and of each segment, and what follows from them."""
    calibration, logits = data.calibration, data.logits
    whole = found.mean_over(np.ones(len(logits), bool))

    def mean_over(mask: np.ndarray) -> Variance:
        return found.mean_over(mask) if mask.any() else whole

    edges = found.edges
    if edges is None:
        edges = calibration.quantiles(np.arange(1, _BUCKETS) / _BUCKETS, logits)
    places = np.searchsorted(edges, logits, side="right")
    measured_at = places if found.logits is None else np.searchsorted(edges, found.logits, side="right")
    buckets = [
        Bucket(
            **dict(mean_over(measured_at == b)),
            share=np.count_nonzero(places == b) / max(len(places), 1),
            feedback_rows=part.rows,
            prediction=part.prediction,
            observed=part.observed,
            bias=part.bias,
        )
        for b, part in enumerate(calibration.split(edges))
    ]

    variances = np.array([bucket.variance for bucket in buckets])[places]
    by_column: dict[str, dict[str, Segment]] = {}
    for (column, value), inside in zip(data.segments, data.membership(data.candidates).T, strict=True):
        if not inside.any():  # None of its rows has this prediction.
            continue
        # The factor makes up what buckets and earlier columns leave, so no difference is counted twice.
        segment, so_far = mean_over(inside), variances[inside].mean()
        factor = segment.variance / so_far if so_far else 1.0
        variances[inside] *= factor
        by_column.setdefault(column, {})[value] = Segment(**dict(segment), share=inside.mean(), factor=factor)

    reliability = max(1 - whole.variance / data.spread, 0.0) if data.spread else 1.0
    return TaskNoise(
        **dict(whole),
        source=found.source,
        spread=data.spread,
        reliability=reliability,
        flip_share=_flip_share(data, variances, reliability),
        feedback_rows=calibration.rows,
        positives=calibration.positives,
        bias=calibration.bias,
        edges=edges.tolist(),
        buckets=tuple(buckets),
        segments=by_column,
    )


def _flip_share(data: TaskData, variances: np.ndarray, reliability: float) -> float:
    """The mean over ordered pairs of Phi(-sqrt(reliability) |z_i - z_j| / sqrt(v_i + v_j)).

    That is the DrEM paper's Eq. 10, corrected for regression to the mean: given the logged margin, the true
    one has `reliability` times that mean, and `reliability` times the noise's variance.
    """
    sample = data.candidates
    first, second = sample.pairs(_FLIP_GROUPS)
    margins = np.abs(data.logits[first] - data.logits[second])
    with np.errstate(divide="ignore"):
        flips = special.ndtr(-np.sqrt(reliability / (variances[first] + variances[second] + 1e-30)) * margins)
    # A row of a larger group is in more pairs, and should not count for more.
    weights = (margins > 0) / sample.sizes[sample.group_ids[first]]
    return float(np.average(flips, weights=weights)) if weights.any() else 0.0
