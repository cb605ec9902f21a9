"""From statistics to a NoiseModel: picks each task's source of variance, and describes the result."""

import functools
import logging
from collections.abc import Iterable

import numpy as np
from scipy import special

from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.noise import direct, notes, pair_slope, probit
from drem_tf.noise.calibration import Calibration, is_binary
from drem_tf.noise.evidence import Evidence, Profile, exactly
from drem_tf.noise.links import Link
from drem_tf.noise.model import Bucket, NoiseModel, Segment, TaskNoise, Variance
from drem_tf.noise.pairs import Pairs
from drem_tf.noise.statistics import NoiseStatistics, layout, replicas, variance_column

_BUCKETS = 10
_FLIP_GROUPS = 4000
# No useful upstream's log-odds are this noisy, so a raw score that seems to be is on another scale.
_MOST_LOGIT_VARIANCE = 4.0

log = logging.getLogger(__name__)


def measure_noise(chunks: Iterable[Requests], config: Config) -> NoiseModel:
    """Gathers statistics over `chunks`, one at a time, and estimates from them."""
    log.info("Measuring the noise")
    parts = map(NoiseStatistics.of, chunks)
    first = next(parts, None)
    if first is None:
        raise InputError("There are no requests to measure the noise on.")
    return estimate(functools.reduce(NoiseStatistics.merge, parts, first), config)


def estimate(statistics: NoiseStatistics, config: Config) -> NoiseModel:
    statistics.require(layout(config))
    candidates, feedback = statistics.candidates.trimmed(), statistics.feedback.trimmed()
    tasks = []
    for k, ((name, task), sums) in enumerate(zip(config.tasks.items(), statistics.tallies, strict=True)):
        calibration = Calibration(sums, Link.of(task.kind, is_binary(sums)))
        samples = candidates.having(k), feedback.trimmed(k).having(k)
        evidence = Evidence(name, k, *samples, calibration, config.noise.segments)
        tasks.append((evidence, Pairs(evidence)))

    profiles = {evidence.name: found for evidence, _ in tasks if (found := _without_pairs(evidence, config))}
    profiles |= pair_slope.estimate([task for task in tasks if task[0].name not in profiles])
    replicated = {name: k for k, name in enumerate(config.tasks) if replicas(config, name)}
    correlations = direct.correlations(candidates, replicated)

    described = {}
    for (evidence, pairs), (count, total) in zip(tasks, statistics.predictions.T, strict=True):
        name, profile, accuracy = evidence.name, profiles[evidence.name], pairs.accuracy()
        if config.tasks[name].kind == "logit" and notes.beats_chance(accuracy):
            profile = _unless_on_another_scale(evidence, profile)
        described[name] = _describe(evidence, profile).model_copy(
            update={
                "kind": config.tasks[name].kind,
                "mean": float(total / max(count, 1)),
                "pair_accuracy": accuracy,
                "beats_chance": notes.beats_chance(accuracy),
                "variance_column": variance_column(config, name),
                "correlation": correlations.get(name, {}),
                "notes": (*profile.notes, *notes.on_task(accuracy, 1 - count / max(statistics.counts[1], 1))),
            }
        )
    requests, rows, shown = statistics.counts.tolist()
    measured = any(profile.source in ("pair_slope", "probit") for profile in profiles.values())
    about_logs = notes.on_logs(config, feedback, rows, shown) if measured else ()
    return NoiseModel(requests=requests, rows=rows, shown_rows=shown, notes=about_logs, tasks=described)


def _without_pairs(evidence: Evidence, config: Config) -> Profile | None:
    """The task's profile from the first source that has one; None leaves it to the pair slope."""
    task = config.tasks[evidence.name]
    if isinstance(task.variance, int | float):
        return Profile.constant("given", exactly(task.variance))
    if task.variance and (profile := direct.from_column(evidence)):
        return profile
    if replicas(config, evidence.name) and (profile := direct.from_replicas(evidence)):
        return profile
    if not evidence.spread:
        note = (
            "The predictions never differ within a request, so they order no pair and no noise can be seen."
        )
        return Profile.constant("none", exactly(0), note)
    if not task.label:
        note = "There is no label, variance or replica to go by, so the task is taken as noise-free."
        return Profile.constant("none", exactly(0), note)
    if config.noise.estimator == "probit" and evidence.calibration.link is Link.LOGISTIC:
        return probit.estimate(evidence)
    return None


def _unless_on_another_scale(evidence: Evidence, profile: Profile) -> Profile:
    """Feedback follows a score on a wide scale less than one for one, just as it does a noisy one."""
    if profile.source != "pair_slope" or evidence.calibration.link is not Link.LOGISTIC:
        return profile
    if profile.over(np.ones(len(evidence.logits), bool)).variance <= _MOST_LOGIT_VARIANCE:
        return profile
    return pair_slope.assumed(
        evidence, "The scores are on a wider scale than log-odds, which hides the noise."
    )


def _describe(evidence: Evidence, profile: Profile) -> TaskNoise:
    calibration, logits = evidence.calibration, evidence.logits
    whole = profile.over(np.ones(len(logits), bool))

    def over(mask: np.ndarray) -> Variance:
        return profile.over(mask) if mask.any() else whole

    edges = profile.edges
    if edges is None:
        edges = calibration.quantiles(np.arange(1, _BUCKETS) / _BUCKETS, logits)
    places = np.searchsorted(edges, logits, side="right")
    measured_at = places if profile.logits is None else np.searchsorted(edges, profile.logits, side="right")
    buckets = [
        Bucket(
            **dict(over(measured_at == b)),
            share=np.count_nonzero(places == b) / max(len(places), 1),
            feedback_rows=part.rows,
            prediction=part.prediction,
            observed=part.observed,
            bias=part.bias,
        )
        for b, part in enumerate(calibration.split(edges))
    ]

    variances = np.array([bucket.variance for bucket in buckets])[places]
    segments: dict[str, dict[str, Segment]] = {}
    for (column, value), inside in zip(
        evidence.segments, evidence.membership(evidence.candidates).T, strict=True
    ):
        # The factor makes up what buckets and earlier columns leave, so no difference is counted twice.
        found, so_far = over(inside), variances[inside].mean()
        factor = found.variance / so_far if so_far else 1.0
        variances[inside] *= factor
        segments.setdefault(column, {})[value] = Segment(**dict(found), share=inside.mean(), factor=factor)

    reliability = max(1 - whole.variance / evidence.spread, 0.0) if evidence.spread else 1.0
    return TaskNoise(
        **dict(whole),
        source=profile.source,
        spread=evidence.spread,
        reliability=reliability,
        flip_share=_flip_share(evidence, variances, reliability),
        feedback_rows=calibration.rows,
        positives=calibration.positives,
        bias=calibration.bias,
        edges=edges.tolist(),
        buckets=tuple(buckets),
        segments=segments,
    )


def _flip_share(evidence: Evidence, variances: np.ndarray, reliability: float) -> float:
    """The mean of Eq. 10 over ordered pairs, with margins scaled down for their regression to the mean."""
    sample = evidence.candidates
    first, second = sample.take(np.arange(min(_FLIP_GROUPS, len(sample.sizes)))).pairs()
    margins = np.abs(evidence.logits[first] - evidence.logits[second])
    with np.errstate(divide="ignore"):
        flips = special.ndtr(-np.sqrt(reliability / (variances[first] + variances[second] + 1e-30)) * margins)
    # A row of a larger group is in more pairs, and should not count for more.
    weights = (margins > 0) / sample.sizes[sample.owners[first]]
    return float(np.average(flips, weights=weights)) if weights.any() else 0.0
