"""What `fit` and `run` return."""

import os
from dataclasses import dataclass
from typing import Any

from drem_tf.io import files
from drem_tf.jobs import publishing
from drem_tf.jobs.score import score_table
from drem_tf.serving import versions


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Any]  # metrics.json
    model: str  # the SavedModel's folder
    report: str  # the path of report.html

    @classmethod
    def of(cls, model: str, out: files.Path) -> "Outcome":
        """The outcome for the model that `publishing.publish` has just put in the folder `model`."""
        report = os.path.join(out if versions.verdict(model) else model, publishing.REPORT)
        return cls(versions.read_extra(model, versions.METRICS), model, report)

    @property
    def accepted(self) -> bool:
        return self.results["verdict"]["accepted"]

    @property
    def forced(self) -> bool:
        """Whether the model was refused, and published all the same."""
        return self.results["verdict"]["forced"]

    @property
    def published(self) -> bool:
        """Whether the model is in the serving folder."""
        return self.accepted or self.forced

    def score(self, table: Any, explain: bool = False) -> Any:
        """`score` and `rank` for each row of a DataFrame or an Arrow table, and the shares if `explain`."""
        return score_table(self.model, table, explain)
