"""The one decision on whether a model may be served. docs/evaluation.md gives the rules in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import names, upstream
from drem_tf.evaluation.measurements import MAX_SLICE_VALUES, Measurements
from drem_tf.noise import NoiseModel

# How often chance may make an equally good model look behind, over all the checks. Half of it goes to the
# whole test set and half to the slices, so that many slices do not blunt the checks that matter most.
ERROR_RATE = 0.03
FEW_USERS = 100


@dataclass(frozen=True)
class Check:
    """The model against its rival on one measure: in a slice or, with no `column`, over all test requests."""

    measure: str
    column: str | None
    value: str | None
    users: int
    model: float
    rival: float
    margin: float  # half the width of the difference's interval
    tolerance: float
    passed: bool


@dataclass(frozen=True)
class Verdict:
    reasons: list[str]  # why the model is refused, a sentence each
    notes: list[str]  # what the gate could not check, or saw and let pass
    rival: str
    checks: list[Check]

    @property
    def accepted(self) -> bool:
        return not self.reasons


def judge(
    measurements: Measurements, config: Config, faults: Sequence[str] = (), earlier: NoiseModel | None = None
) -> Verdict:
    """Judges the scorer "model". Any of `faults` refuses it. `earlier` is the incumbent's noise model."""
    reasons = list(faults)
    notes: list[str] = []
    rival = names.INCUMBENT if names.INCUMBENT in measurements.scorers else names.SUM_OF_LOGITS
    if np.isnan(measurements.values(names.SHAKEN_GAUC, names.MODEL).mean):
        reasons.append(
            "No test request has two items with different predictions, so the model cannot be judged. "
            "Give more requests, or check data.split and data.time."
        )
        return Verdict(reasons, notes, rival, [])
    if lacking := ", ".join(map(repr, measurements.incumbent_lacks)):
        notes.append(
            f"The last accepted model needs {lacking}, which this config has dropped or changed, so the sum "
            "of logits stands in for it. The new model may be worse than the one it replaces."
        )
    if rival == names.INCUMBENT and (problem := _unusable(measurements, rival)):
        notes.append(f"The last accepted model {problem}, so the sum of logits stands in for it.")
        rival = names.SUM_OF_LOGITS
    if problem := _unusable(measurements, names.MODEL):
        reasons.append(f"The model {problem}.")

    checks = list(_checks(measurements, config, rival))
    failed = [check for check in checks if not check.passed]
    overall = {check.measure for check in failed if check.column is None}
    reasons += [_explain(c, rival) for c in failed if c.column is None or c.measure not in overall]
    broken, doubts = upstream.inspect(measurements, earlier)
    return Verdict(reasons + broken, notes + doubts + _limits(measurements, config, checks), rival, checks)


def _unusable(measurements: Measurements, scorer: str) -> str | None:
    totals, s = measurements.totals, measurements.scorers.index(scorer)
    if count := totals["not finite"][s]:
        return f"gives no finite score to {count:,} of the {totals['rows']:,} test rows"
    return None if totals["varied"][s] else "gives all the items of each test request the same score"


def _checks(measurements: Measurements, config: Config, rival: str) -> Iterator[Check]:
    settings, slices = config.evaluation, list(measurements.slices())
    tolerances = {names.SHAKEN_GAUC: settings.tolerance, names.FEEDBACK_GAUC: settings.guard_tolerance}
    for column, value, part in [(None, None, measurements), *slices]:
        error_rate = ERROR_RATE / 2 / len(tolerances) / (len(slices) if column else 1)
        for measure, tolerance in tolerances.items():
            ours, theirs = part.values(measure, names.MODEL), part.values(measure, rival)
            if not np.isnan(ours.mean):
                margin = (ours - theirs).margin(error_rate)
                passed = theirs.mean - ours.mean <= max(tolerance, margin)
                yield Check(
                    measure, column, value, part.user_count, ours.mean, theirs.mean, margin, tolerance, passed
                )


def _explain(check: Check, rival: str) -> str:
    where = f"where {check.column} is {check.value!r}" if check.column else "over all test requests"
    return (
        f"{names.MEASURE_TITLES[check.measure]} is {check.rival - check.model:.4f} behind the "
        f"{names.SCORER_TITLES[rival]} {where} ({check.model:.4f} against {check.rival:.4f}). "
        f"The tolerance is {check.tolerance:g}, and chance explains at most {check.margin:.4f}."
    )


def _limits(measurements: Measurements, config: Config, checks: list[Check]) -> list[str]:
    notes = []
    if not any(task.label for task in config.tasks.values()):
        notes.append("No task has a label, so there is no guard: nothing was checked against real feedback.")
    elif not any(check.measure == names.FEEDBACK_GAUC for check in checks):
        notes.append("No test request has shown items whose feedback differs, so there is no guard.")
    for column, labels in zip(config.evaluation.slices, measurements.users.labels.T, strict=True):
        if len(values := set(labels)) > MAX_SLICE_VALUES:
            notes.append(
                f"Of the {len(values):,} slices of {column}, the {MAX_SLICE_VALUES} largest were checked."
            )
        if names.MIXED in values:
            notes.append(f"Requests whose rows differ in {column} count as one slice, {names.MIXED!r}.")
    if measurements.user_count < FEW_USERS:
        unit = "users" if config.data.user else "requests"
        notes.append(
            f"The test set has few {unit} ({measurements.user_count}), so only a large loss would show."
        )
    return notes
