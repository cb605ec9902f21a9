"""Gathers the gate's checks into one decision, with its reasons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import MAX_SLICE_VALUES, Measurements
from drem_tf.evaluation.gate import comparisons, prediction_checks
from drem_tf.evaluation.gate.comparisons import Check
from drem_tf.evaluation.gate.incumbent import FORCE, IncumbentSummary
from drem_tf.noise import NoiseModel

# With fewer, a GAUC's interval is about 0.05 wide on each side, which is far above the usual tolerances.
_FEW_USERS = 100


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
    incumbent: IncumbentSummary | None = None,
) -> Verdict:
    """Decides whether the scorer "model" may replace production, and the incumbent if there is one.

    Args:
        measurements: What `measure` found on the test requests.
        config: Gives the tolerances and the limits.
        faults: Problems that were found elsewhere, a sentence each. Any of them refuses the model.
        earlier: The incumbent's noise model.
        noise: The noise model of the model's own training requests.
        incumbent: What the gate could check when it accepted the incumbent.

    Returns:
        The `Verdict`, with `accepted` and the `reasons` for a refusal.

    >>> logs = drem_tf.simulate(requests=300, tasks=1)
    >>> backwards = {"model": lambda requests: -requests.logits[:, 0]}
    >>> measured = drem_tf.evaluation.measure(logs.requests, backwards, NoiseModel.given({"pctr": 0.1}))
    >>> judge(measured, logs.config).accepted
    False
    """
    production, has_incumbent = measurements.production, names.INCUMBENT in measurements.scorers
    comparable = has_incumbent and not _unusable_incumbent(measurements)
    rivals = [names.INCUMBENT, production] if comparable else [production]
    feedback = measurements.values(names.FEEDBACK_GAUC, names.MODEL)
    measure = names.PERTURBED_GAUC if np.isnan(feedback.mean) else names.FEEDBACK_GAUC
    incumbent_config = incumbent.config if incumbent else config
    checks, notes = comparisons.check(measurements, config, measure, rivals, incumbent_config)
    logs = prediction_checks.check(measurements, noise, earlier, incumbent)

    reasons = [*faults, *_blockers(measurements, config), *comparisons.explain(checks), *logs.reasons]
    reasons += incumbent.lost_checks(measurements) if incumbent else ()
    notes += [*logs.notes, *_notes(measurements, config, measure, incumbent)]
    reasons = list(dict.fromkeys(reasons))
    return Verdict(reasons, notes, rivals[0], production, measure, checks, not logs.reasons, logs.working)


def _blockers(measurements: Measurements, config: Config) -> Iterator[str]:
    """Reasons to refuse: whatever keeps a comparison from being made."""
    if np.isnan(measurements.values(names.gauc_at(0), names.MODEL).mean):
        yield (
            "No test request has two items with different predictions, so the model cannot be judged. "
            "Give more requests, or check data.split and data.time."
        )
        return
    if problem := _unusable(measurements, names.MODEL):
        yield f"The model {problem}."
    if names.INCUMBENT in measurements.scorers and (problem := _unusable_incumbent(measurements)):
        yield f"The incumbent model {problem}"
    varied = dict(zip(measurements.scorers, measurements.totals["varied"], strict=True))
    if measurements.production == names.BASELINE and not varied[names.BASELINE]:
        yield (
            "The production score is missing or constant within every test request, so the model cannot be "
            f"held against it. Check data.{'formula' if config.data.formula else 'baseline'}."
        )
    users = measurements.values(names.FEEDBACK_GAUC, names.MODEL).users
    for (name, task), count in zip(config.tasks.items(), users, strict=True):
        if task.max_loss is not None and not count:
            yield (
                f"No test request has shown items whose {task.label!r} differs, so the max_loss of {name!r} "
                "cannot be checked. Give more requests, or remove that limit."
            )


def _unusable(measurements: Measurements, scorer: str) -> str | None:
    """What is wrong with a scorer's scores, as the end of a sentence; None if nothing is."""
    totals, s = measurements.totals, measurements.scorers.index(scorer)
    if count := totals["not finite"][s]:
        return f"gives no finite score to {count:,} of the {totals['rows']:,} test rows"
    return None if totals["varied"][s] else "gives all the items of each test request the same score"


def _unusable_incumbent(measurements: Measurements) -> str | None:
    if missing := ", ".join(map(repr, sorted(measurements.missing_inputs))):
        return (
            f"needs {missing}, which this table lacks or holds in another form, so the two models cannot be "
            f"compared. Keep its columns in the table, or {FORCE}."
        )
    if problem := _unusable(measurements, names.INCUMBENT):
        return f"{problem}, so the two models cannot be compared. Check the table, or {FORCE}."
    return None


def _notes(
    measurements: Measurements, config: Config, measure: str, incumbent: IncumbentSummary | None
) -> Iterator[str]:
    """What the gate could not check, though that is no reason to refuse."""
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
        yield "The feedback is not corrected for position, as there are no heads or no positions."
    elif measure == names.FEEDBACK_GAUC and production == names.BASELINE and not config.data.position:
        yield "No data.position is set. If items near the top get more feedback, that flatters production."
    if incumbent and (dropped := [name for name in incumbent.config.tasks if name not in config.tasks]):
        yield f"The incumbent model also served {', '.join(dropped)}, which this config leaves unchecked."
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
    if measurements.user_count < _FEW_USERS:
        unit = "users" if config.data.user else "requests"
        yield f"The test set has few {unit} ({measurements.user_count}), so only a large loss would show."
