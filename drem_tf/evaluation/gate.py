"""The one decision on whether a model may be served. docs/evaluation.md gives the rules in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import comparisons, names, prediction_checks
from drem_tf.evaluation.comparisons import Check
from drem_tf.evaluation.measurements import MAX_SLICE_VALUES, Measurements
from drem_tf.evaluation.record import Record
from drem_tf.noise import NoiseModel

FEW_USERS = 100
# A test set with feedback from fewer users than this shows next to nothing.
_TOO_FEW_USERS = 30
_FORCE = "publish with --force if the change is meant"


@dataclass(frozen=True)
class Verdict:
    """The gate's decision.

    Attributes:
        reasons: Why the model is refused, a sentence each.
        notes: What the gate could not check, or saw and let pass.
        rival: The scorer that the model would replace: the incumbent, or else production.
        production: The scorer that stands for production.
        measure: The main measure: feedback GAUC, or agreement with the predictions if there is no feedback.
        checks: Every comparison with a rival.
        sound_logs: Whether the predictions and the labels passed their own checks.
        working: The predictions that are known to beat chance, which the next model's must still do.
    """

    reasons: list[str]
    notes: list[str]
    rival: str
    production: str
    measure: str
    checks: list[Check]
    sound_logs: bool
    working: list[str]

    @property
    def accepted(self) -> bool:
        return not self.reasons


def judge(
    measurements: Measurements,
    config: Config,
    faults: Sequence[str] = (),
    earlier: NoiseModel | None = None,
    *,
    noise: NoiseModel | None = None,
    record: Record | None = None,
) -> Verdict:
    """Judges the scorer "model" against production and the incumbent.

    Args:
        measurements: What `measure` found on the test requests.
        config: Gives the tolerances and the limits.
        faults: Sentences, any of which refuses the model.
        earlier: The incumbent's noise model.
        noise: The noise model of the model's own training requests.
        record: What could be checked for the incumbent.

    Returns:
        The verdict.
    """
    reasons, production = list(faults), measurements.production
    notes: list[str] = []
    if problem := _unusable(measurements, names.MODEL):
        reasons.append(f"The model {problem}.")
    if (
        production == names.BASELINE
        and not measurements.totals["varied"][measurements.scorers.index(production)]
    ):
        reasons.append(
            "The production score is missing or constant within every test request, so the model cannot be "
            f"held against it. Check data.{'formula' if config.data.formula else 'baseline'}."
        )
    rivals = [production]
    if names.INCUMBENT in measurements.scorers:
        if problem := _unusable_incumbent(measurements):
            reasons.append(f"The last accepted model {problem}")
        else:
            rivals.insert(0, names.INCUMBENT)

    feedback = measurements.values(names.FEEDBACK_GAUC, names.MODEL)
    measure = names.PERTURBED_GAUC if np.isnan(feedback.mean) else names.FEEDBACK_GAUC
    logs = prediction_checks.inspect(measurements, noise, earlier, record)
    log_reasons = logs.reasons or list(
        _too_little_feedback(feedback.users[feedback.task_weights > 0], record)
    )
    checks: list[Check] = []
    if np.isnan(measurements.values(names.PERTURBED_GAUC, names.MODEL).mean):
        reasons = [
            *faults,
            "No test request has two items with different predictions, so the model cannot be judged. "
            "Give more requests, or check data.split and data.time.",
        ]
    else:
        checks, notes = comparisons.check(
            measurements, config, measure, rivals, record.config if record else None
        )
        reasons += comparisons.explain(checks)
        reasons += [
            f"No test request has shown items whose {task.label!r} differs, so the max_loss of {name!r} "
            "cannot be checked. Give more requests, or remove that limit."
            for (name, task), users in zip(config.tasks.items(), feedback.users, strict=True)
            if task.max_loss is not None and not users
        ]
    notes += logs.notes + list(_caveats(measurements, config, measure, record))
    reasons = list(dict.fromkeys(reasons + log_reasons))
    return Verdict(reasons, notes, rivals[0], production, measure, checks, not log_reasons, logs.working)


def _unusable(measurements: Measurements, scorer: str) -> str | None:
    totals, s = measurements.totals, measurements.scorers.index(scorer)
    if count := totals["not finite"][s]:
        return f"gives no finite score to {count:,} of the {totals['rows']:,} test rows"
    return None if totals["varied"][s] else "gives all the items of each test request the same score"


def _unusable_incumbent(measurements: Measurements) -> str | None:
    if lacking := ", ".join(map(repr, sorted(measurements.incumbent_lacks))):
        return (
            f"needs {lacking}, which this table lacks or holds in another form, so the two models cannot be "
            f"compared. Keep its columns in the table, or {_FORCE}."
        )
    if problem := _unusable(measurements, names.INCUMBENT):
        return f"{problem}, so the two models cannot be compared. Check the table, or {_FORCE}."
    return None


def _too_little_feedback(users: np.ndarray, record: Record | None) -> Iterator[str]:
    """Catches what no one task shows: a test set that has shrunk to nothing, or a config with no labels."""
    now, before = users.max(initial=0), max(record.feedback_users.values()) if record else 0
    if now < min(_TOO_FEW_USERS, before / 4):
        yield (
            f"The last accepted model was checked on feedback from {before:,} users, and this test set has "
            f"it from {now:,}, which is too few to show a worse model. Give more requests with labels, or "
            f"{_FORCE}."
        )


def _caveats(
    measurements: Measurements, config: Config, measure: str, record: Record | None
) -> Iterator[str]:
    production = measurements.production
    users = dict(zip(config.tasks, measurements.values(names.FEEDBACK_GAUC, names.MODEL).users, strict=True))
    if not any(task.label for task in config.tasks.values()):
        yield "No task has a label, so the model was judged on its agreement with the predictions alone."
    elif measure != names.FEEDBACK_GAUC:
        yield (
            "No test request has shown items whose feedback differs on a task with a weight, so the model "
            "was judged on its agreement with the predictions."
        )
    elif unchecked := [name for name, task in config.tasks.items() if task.weight and not users[name]]:
        yield f"No test feedback covers {', '.join(unchecked)}, so the verdict rests on the other tasks."
    if measure == names.FEEDBACK_GAUC and config.data.position and not measurements.corrected:
        yield "No heads were given, so feedback is not corrected for position, and a formula is the rival."
    elif measure == names.FEEDBACK_GAUC and production == names.BASELINE and not config.data.position:
        yield "No data.position is set. If items near the top get more feedback, that flatters production."
    if record and (dropped := [name for name in record.config.tasks if name not in config.tasks]):
        yield f"The last accepted model also served {', '.join(dropped)}, which this config leaves unchecked."
    if missing := measurements.totals["not finite"][measurements.scorers.index(production)]:
        yield f"The production score is missing on {missing:,} test rows, which it is taken to rank last."

    checked = [(column, value) for column, value, _ in measurements.slices()]
    for column, labels in zip(config.evaluation.slices, measurements.users.labels.T, strict=True):
        count = sum(column == other for other, _ in checked)
        if count < len(values := set(labels)):
            yield (
                f"Of the {len(values):,} values of {column}, {count} were checked as slices. A slice needs "
                f"{config.features.min_count} users (features.min_count), and only the "
                f"{MAX_SLICE_VALUES} largest count."
            )
        if (column, names.MIXED) in checked:
            yield f"Requests whose rows differ in {column} count as one slice, {names.MIXED!r}."
    if measurements.user_count < FEW_USERS:
        unit = "users" if config.data.user else "requests"
        yield f"The test set has few {unit} ({measurements.user_count}), so only a large loss would show."
