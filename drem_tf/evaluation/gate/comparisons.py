"""The gate's comparisons of the model with its rivals: overall, task by task and slice by slice."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import Measurements

# How often chance may fail an equally good model in each group of checks: 3% in all. A group's checks share
# its rate (Bonferroni), so that many slices or tasks do not blunt the checks that matter most.
ERROR_RATES = {"overall": 0.015, "limit": 0.005, "task": 0.005, "slice": 0.005}
# The heads only approximate the feedback, so a loss that they expect counts from this many guard tolerances.
_EXPECTED_TOLERANCES = 2


@dataclass(frozen=True)
class Check:
    """The model against one rival on one measure.

    Attributes:
        kind: "overall" and "slice" compare the mean over tasks, "task" holds one task to the incumbent, and
            "limit" holds one to its `max_loss`.
        against: The rival's name among the scorers.
        column, value: The slice, or None for all the test requests.
        model, rival: The two values of the measure.
        margin: The largest difference that chance explains.
        tolerance: The loss that the config allows.
    """

    kind: str
    measure: str
    against: str
    task: str | None
    column: str | None
    value: str | None
    users: int
    model: float
    rival: float
    margin: float
    tolerance: float
    passed: bool


@dataclass(frozen=True)
class _Comparison:
    """A check before it is made. Its error rate depends on how many others of its kind there are."""

    kind: str
    part: Measurements
    measure: str
    against: str
    tolerance: float
    task: int | None = None
    column: str | None = None
    value: str | None = None


def check(
    measurements: Measurements, config: Config, measure: str, rivals: Sequence[str], incumbent: Config
) -> tuple[list[Check], list[str]]:
    """The checks against `rivals`, of which the last is production, and a note if the other was set aside."""
    notes = []
    if names.INCUMBENT in rivals and (limits := _new_limits_not_kept(measurements, config, incumbent)):
        rivals = rivals[-1:]
        notes.append(
            f"The incumbent model is not shown to keep the new limit on {', '.join(limits)}. A model "
            "that does may have to give up something for it, so this one was held against production alone."
        )
    comparisons = list(
        _comparisons(measurements, config, measure, rivals, _same_objective(config, incumbent))
    )
    checks = []
    for kind, error_rate in ERROR_RATES.items():
        group = [
            comparison for comparison in comparisons if comparison.kind == kind and _has_value(comparison)
        ]
        checks += [_run(comparison, error_rate / len(group)) for comparison in group]
    return checks + list(_expected_losses(measurements, config, checks)), notes


def explain(checks: Sequence[Check]) -> list[str]:
    """A sentence for each failure. A failure overall stands for that rival's other measures and slices."""
    sentences, said = [], set()
    for failed in (each for each in checks if not each.passed):
        subject = failed.against, failed.task, failed.column, failed.value
        if subject in said or (failed.kind != "limit" and (failed.against, None, None, None) in said):
            continue
        said.add(subject)
        where = f"where {failed.column} is {failed.value!r}" if failed.column else "over all test requests"
        where = f"for the task {failed.task!r}" if failed.task else where
        allowance = f"The tolerance is {failed.tolerance:g}, and chance explains at most {failed.margin:.4f}."
        if failed.kind == "limit":
            allowance = (
                f"Its max_loss is {failed.tolerance:g}, and chance explains at most {failed.margin:.4f} more."
            )
        sentences.append(
            f"{names.MEASURE_TITLES[failed.measure]} is {failed.rival - failed.model:.4f} behind the "
            f"{names.SCORER_TITLES[failed.against]} {where} ({failed.model:.4f} against {failed.rival:.4f}). "
            f"{allowance}"
        )
    return sentences


def _comparisons(
    measurements: Measurements, config: Config, measure: str, rivals: Sequence[str], same_objective: bool
) -> Iterator[_Comparison]:
    settings, on_feedback = config.evaluation, measure == names.FEEDBACK_GAUC
    for rival in rivals:
        # A logged score cannot be perturbed, so it is met on the inputs as they were logged.
        measures = [measure, names.PERTURBED_FEEDBACK_GAUC if on_feedback else names.gauc_at(0)]
        measures = [name for name in measures if measurements.has(name, rival)][: 2 if on_feedback else 1]
        for name in measures:
            yield _Comparison("overall", measurements, name, rival, settings.tolerance)
        for (column, value, part), name in itertools.product(measurements.slices(), measures):
            tolerance = settings.guard_tolerance if on_feedback else settings.tolerance
            yield _Comparison("slice", part, name, rival, tolerance, None, column, value)
    for k, task in enumerate(config.tasks.values()):
        if task.max_loss is not None:
            yield _Comparison("limit", measurements, names.FEEDBACK_GAUC, rivals[-1], task.max_loss, k)
        if task.weight and same_objective and names.INCUMBENT in rivals:
            yield _Comparison(
                "task", measurements, names.FEEDBACK_GAUC, names.INCUMBENT, settings.guard_tolerance, k
            )


def _has_value(comparison: _Comparison) -> bool:
    values = comparison.part.values(comparison.measure, names.MODEL)
    return not np.isnan(values.mean if comparison.task is None else values.tasks[comparison.task])


def _run(comparison: _Comparison, error_rate: float) -> Check:
    part, k, tolerance = comparison.part, comparison.task, comparison.tolerance
    ours, theirs = (part.values(comparison.measure, scorer) for scorer in (names.MODEL, comparison.against))
    if k is None:
        task, users = None, part.user_count
        model, rival, margin = ours.mean, theirs.mean, (ours - theirs).margin(error_rate)
    else:
        task, users = list(part.config.tasks)[k], int(ours.users[k])
        model, rival, margin = ours.tasks[k], theirs.tasks[k], (ours - theirs).task_margins(error_rate)[k]
    # A steered model sits close to its limits on purpose, so only an excess beyond chance counts against it.
    allowed = tolerance + margin if comparison.kind == "limit" else max(tolerance, margin)
    what = comparison.kind, comparison.measure, comparison.against
    where = task, comparison.column, comparison.value
    return Check(*what, *where, users, model, rival, margin, tolerance, passed=bool(rival - model <= allowed))


def _expected_losses(measurements: Measurements, config: Config, checks: list[Check]) -> Iterator[Check]:
    """Where the feedback does not show the model ahead, asks the heads whether it is far behind."""
    tolerance = _EXPECTED_TOLERANCES * config.evaluation.guard_tolerance
    for seen in checks:
        comparison = _Comparison("overall", measurements, names.EXPECTED_GAUC, seen.against, tolerance)
        is_main = (seen.kind, seen.measure) == ("overall", names.FEEDBACK_GAUC)
        not_ahead = is_main and seen.model - seen.rival <= seen.margin
        if not_ahead and measurements.has(comparison.measure, names.MODEL) and _has_value(comparison):
            yield _run(comparison, ERROR_RATES["overall"])


def _same_objective(config: Config, other: Config) -> bool:
    """Whether two configs have the same limits, and the same weights up to a common factor."""

    def objective(config: Config) -> dict[str, tuple[float, float | None]]:
        total = np.abs(config.task_weights).sum()
        tasks = {name: (round(task.weight / total, 9), task.max_loss) for name, task in config.tasks.items()}
        return {name: values for name, values in tasks.items() if values != (0, None)}

    return objective(config) == objective(other)


def _new_limits_not_kept(measurements: Measurements, config: Config, incumbent: Config) -> list[str]:
    """The tasks whose limit is new or tighter, and which the incumbent does not clearly keep."""
    lead = measurements.values(names.FEEDBACK_GAUC, names.INCUMBENT)
    lead -= measurements.values(names.FEEDBACK_GAUC, measurements.production)
    # The largest loss against production that a 95% interval leaves possible.
    worst = dict(zip(config.tasks, lead.task_margins(0.025) - lead.tasks, strict=True))
    before = {name: task.max_loss for name, task in incumbent.tasks.items() if task.max_loss is not None}
    return [
        name
        for name, task in config.tasks.items()
        if task.max_loss is not None and task.max_loss < min(before.get(name, np.inf), worst[name])
    ]
