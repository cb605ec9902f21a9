"""What the gate could check when it judged the incumbent, and must be able to check again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drem_tf.config import Config
from drem_tf.evaluation import names


@dataclass(frozen=True)
class Record:
    """The facts in the incumbent's metrics.json that bind its successor.

    Attributes:
        config: The incumbent's config.
        users: The users in its test set.
        feedback_users: For each task, those of them who had a pair of items with different feedback.
        working: The predictions that have been shown to beat chance, for it or for an earlier model.
    """

    config: Config
    users: int
    feedback_users: Mapping[str, int]
    working: frozenset[str]

    @classmethod
    def of(cls, results: Mapping[str, Any]) -> "Record":
        """From the content of metrics.json, as any release wrote it."""
        evaluation = results["evaluation"]
        return cls(
            Config.parse(results["config"], "The config of the last accepted model"),
            evaluation["users"],
            evaluation["measures"][names.FEEDBACK_GAUC]["users"],
            frozenset(results["verdict"].get("working", ())),
        )
