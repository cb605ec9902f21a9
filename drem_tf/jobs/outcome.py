"""What `fit` and `run` leave in their folder, and what they return."""

import json
import os
from dataclasses import dataclass
from importlib import resources
from typing import Any

import tensorflow as tf

from drem_tf import report
from drem_tf.errors import InputError
from drem_tf.jobs.score import score_table
from drem_tf.storage import write_whole


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Any]  # metrics.json
    model: str | None  # the SavedModel's folder; None if the gate kept it from being pushed
    report: str  # the path of report.html

    @property
    def accepted(self) -> bool:
        return self.results["verdict"]["accepted"]

    def score(self, table: Any, explain: bool = False) -> Any:
        """`score` and `rank` for each row of a DataFrame or an Arrow table, and the shares if `explain`."""
        if self.model is None:
            raise InputError("The gate refused this model, so there is none to score with.")
        return score_table(self.model, table, explain)


def write_results(out: str | os.PathLike[str], results: dict[str, Any]) -> str:
    """Writes metrics.json and report.html, and returns the report's path.

    It also puts the model server's settings in deploy/, where it leaves the user's own edits alone.
    """
    tf.io.gfile.makedirs(os.path.join(out, "deploy"))
    for template in (resources.files("drem_tf.serving") / "templates").iterdir():
        if not tf.io.gfile.exists(path := os.path.join(out, "deploy", template.name)):
            write_whole(path, template.read_text())
    write_whole(os.path.join(out, "metrics.json"), json.dumps(results, indent=1, allow_nan=False))
    write_whole(path := os.path.join(out, "report.html"), report.render(results))
    return path
