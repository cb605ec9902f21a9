"""What the gate could check when it judged the incumbent, and must be able to check again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.accumulator import Measurements

FORCE = "publish with --force if the change is meant"

# Labels have stopped arriving when the share of users with feedback falls to this part of what it was, and
# enough of them were expected for that not to be chance.
_COLLAPSE, _ENOUGH_USERS = 0.1, 10
# Feedback from fewer users than this shows next to nothing. That refuses a model only if the incumbent had
# over four times as many, so that a product that is always small can still publish.
_TOO_FEW_USERS = 30


@dataclass(frozen=True)
class IncumbentSummary:
    """The facts in the incumbent's metrics.json that the gate holds the next model to.

    Attributes:
        config: The incumbent's config.
        users: The users in its test set.
        feedback_users: For each task, those of them who had a pair of items with different feedback.
        working: The predictions that have been shown to beat chance, for it or for an earlier model.
        met_production: Whether it was held against production itself, and not a stand-in.
        corrected: Whether its feedback was corrected for position.
        sliced_by: The columns that gave it two slices or more.
    """

    config: Config
    users: int
    feedback_users: Mapping[str, int]
    working: frozenset[str]
    met_production: bool
    corrected: bool
    sliced_by: frozenset[str]

    @classmethod
    def of(cls, results: Mapping[str, Any]) -> "IncumbentSummary":
        """From the content of metrics.json, as any release wrote it."""
        evaluation, verdict = results["evaluation"], results["verdict"]
        columns = [part["column"] for part in evaluation["slices"]]
        return cls(
            Config.parse(results["config"], "The config of the incumbent model"),
            evaluation["users"],
            evaluation["measures"][names.FEEDBACK_GAUC]["users"],
            frozenset(verdict.get("working", ())),
            verdict.get("production") == names.BASELINE,
            evaluation.get("corrected_for_position", False),
            frozenset(column for column in columns if columns.count(column) > 1),
        )

    def lost_feedback(self, measurements: Measurements) -> list[str]:
        """Reasons to refuse: feedback on which the incumbent was checked, and which has all but vanished."""
        feedback, reasons = measurements.values(names.FEEDBACK_GAUC, names.MODEL), []
        for (name, task), users in zip(measurements.config.tasks.items(), feedback.users, strict=True):
            before = self.feedback_users.get(name, 0)
            expected = before * measurements.user_count / max(self.users, 1)
            if not before or not (task.weight or task.max_loss is not None):
                continue
            if not task.label:
                reasons.append(
                    f"The incumbent model was checked on the feedback of {name!r}, which now has no "
                    f"label. Restore the label, or {FORCE}."
                )
            elif expected >= _ENOUGH_USERS and users < _COLLAPSE * expected:
                reasons.append(
                    f"The label {task.label!r} differs within a request for {users:,} test users, where the "
                    f"incumbent model's logs suggest {expected:,.0f}, so {name!r} cannot be checked. "
                    "Check how labels were joined to the logs."
                )
        now, before = feedback.users[feedback.task_weights > 0].max(), max(self.feedback_users.values())
        if not reasons and now < min(_TOO_FEW_USERS, before / 4):
            reasons.append(
                f"The incumbent model was checked on feedback from {before:,} users, and this test set "
                f"has it from {now:,}, which is too few to show a worse model. Give more requests with "
                f"labels, or {FORCE}."
            )
        return reasons

    def lost_checks(self, measurements: Measurements) -> Iterator[str]:
        """Reasons to refuse: other checks that were made for the incumbent, and cannot be made now."""
        if self.met_production and measurements.production != names.BASELINE:
            yield (
                "The incumbent model was held against production, which this config no longer names. "
                f"Restore data.formula or data.baseline, or {FORCE}."
            )
        has_feedback = not np.isnan(measurements.values(names.FEEDBACK_GAUC, names.MODEL).mean)
        if self.corrected and has_feedback and not measurements.corrected:
            yield (
                "The incumbent model was judged on feedback corrected for position, and the positions "
                f"are now missing or constant. Check data.position, or {FORCE}."
            )
        columns = measurements.config.evaluation.slices
        for column, labels in zip(columns, measurements.users.labels.T, strict=True):
            if column in self.sliced_by and set(labels) == {names.MISSING}:
                yield (
                    f"The incumbent model was checked in the slices of {column!r}, which is now empty. "
                    "Check that column, or remove it from evaluation.slices."
                )
