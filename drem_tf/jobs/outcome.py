"""What `fit` and `run` return."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from drem_tf.io import files
from drem_tf.jobs import publishing
from drem_tf.jobs.score import TrainedModel, load
from drem_tf.report import ModelResult
from drem_tf.serving import versions


@dataclass(frozen=True, repr=False)
class Outcome(ModelResult):
    """A trained model with its verdict, whether or not it was published. A notebook shows it as a table.

    Attributes:
        results: The content of its metrics.json.
        model: The folder of its SavedModel, which is a version in serving/, or refused/.
        report: The path of its report.html.
    """

    model: str
    report: str
    _scored_from: str = field(compare=False, repr=False)

    @classmethod
    def of(cls, model: str, out: files.Path) -> "Outcome":
        """The outcome for the model that `publishing.publish` has just put in the folder `model`."""
        results = versions.read_extra(model, versions.METRICS)
        if versions.verdict(model):
            return cls(results, model, os.path.join(out, publishing.REPORT), model)
        # The next refused model takes this one's folder, and must not take its place in `score`.
        files.copy(model, copy := tempfile.mkdtemp(prefix="drem-refused-"))
        outcome = cls(results, model, os.path.join(model, publishing.REPORT), copy)
        weakref.finalize(outcome, shutil.rmtree, copy, ignore_errors=True)
        return outcome

    @property
    def forced(self) -> bool:
        """Whether the model was refused, and published all the same."""
        return self.results["verdict"]["forced"]

    @property
    def published(self) -> bool:
        """Whether the model is in the serving folder."""
        return self.accepted or self.forced

    def score(self, table: Any, explain: bool = False, weights: Mapping[str, float] | None = None) -> Any:
        """Scores a table with this model, as `drem_tf.load(folder).score` does.

        Args:
            table: A DataFrame or an Arrow table with the request's id and the model's inputs.
            explain: Whether to add each task's share of the score.
            weights: Other weights for some tasks, such as `{"pltr": 3}`.

        Returns:
            The columns `score` and `rank`, in the table's row order.
        """
        return self._scorer.score(table, explain, weights)

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix('>')} It is in {self.model}.>"

    @functools.cached_property
    def _scorer(self) -> TrainedModel:
        return load(self._scored_from)
