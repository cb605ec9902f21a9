"""`drem evaluate`: an existing model on new logs, with the report that `fit` writes and what has drifted."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass

from drem_tf import evaluation, feedback, report, serving
from drem_tf.config import Config, ConfigLike
from drem_tf.data.logs import Logs, TableLike
from drem_tf.errors import InputError
from drem_tf.evaluation import names
from drem_tf.evaluation.measures import drift
from drem_tf.io import files
from drem_tf.jobs import folders, gating
from drem_tf.noise import measure_noise
from drem_tf.serving import versions

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class EvaluationResult(report.ModelResult):
    """What `evaluate` returns: the gate's verdict on a model, and the measurements behind it.

    Attributes:
        results: The content of metrics.json.
        report: The path of report.html, or None if nothing was written.
    """

    report: str | None = None


def evaluate(
    model: files.Path,
    data: TableLike,
    out: files.Path | None = None,
    config: ConfigLike | None = None,
    weights: Mapping[str, float] | None = None,
) -> EvaluationResult:
    """Compares an existing model with production on every request of some logs, and publishes nothing.

    It takes the measures that `fit` takes on its test requests, applies the same gate, and adds what has
    drifted since the model was trained. docs/evaluation.md defines the measures.

    Args:
        model: The folder of a fit or a run, or a SavedModel's.
        data: The logs, with a row per candidate: a path, a DataFrame or an Arrow table.
        out: A folder for report.html and metrics.json. Without one, nothing is written.
        config: How to read and evaluate these logs, if not as the model's own config says: with another
            `data.formula`, say, or other labels, limits or slices. It must keep the model's inputs.
        weights: Other task weights, for the model's scores and for the mean over tasks.

    Returns:
        An `EvaluationResult`. It has `accepted` and `reasons`, gives the DataFrames `table()`, `slices()` and
        `drift()` and the figure `plot()`, and shows the report's first screen in a notebook.

    Raises:
        InputError: If the logs do not match the config, or the config lacks one of the model's inputs.

    Example:
        >>> logs, later = (drem_tf.simulate(300, tasks=2, first_request=first) for first in (0, 300))
        >>> fitted = drem_tf.fit(logs.table, logs.config, "model")
        >>> drem_tf.evaluate(fitted.model, later.table).table().index[:2].tolist()
        ['pctr', 'pvtr']
    """
    served = serving.ServedModel(model, weights)
    config = _config(served.config, config, weights or {})
    evaluation.formulas.check_production(config)
    if out is not None:
        folders.claim(out, "evaluate")
    has_metrics = versions.verdict(served.folder) is not None
    then = serving.read_extra(served.folder, versions.METRICS) if has_metrics else None

    log.info("Reading the table")
    with Logs(data, config) as logs:
        logs.table_counts.require_pairs(config)
        evaluation.formulas.check_production(config, logs.all())
        noise = measure_noise(logs.all(), config)
        # The model's own heads are the fairer ones, as they have not seen this feedback.
        own_heads = served.heads if _targets(config) == _targets(served.config) else None
        heads = own_heads or feedback.fit_heads(logs.all(), config, noise)
        log.info("Evaluating the model")
        chunks = (served.respelled(requests)[0] for requests in logs.all())
        measured = evaluation.measure_all(chunks, {names.MODEL: served}, noise, config, heads=heads)

    history, earlier = then["history"] if then else [], gating.stored_noise(served.folder)
    results = evaluation.results(measured, noise, logs.table_counts, history, earlier=earlier)
    results |= gating.describe(served) | {"drift": drift.between(then, results) if then else []}
    sizes = "rows", "requests", "shown_rows"
    if then and all(then["census"][size] == results["census"][size] for size in sizes):
        results["verdict"]["notes"].append(
            "These look like the logs that the model was trained on, which flatter it."
        )
    if out is None:
        return EvaluationResult(results)
    log.info("Writing the report")
    page = report.render(results)
    files.write(os.path.join(out, versions.METRICS), json.dumps(results, indent=1, allow_nan=False))
    files.write(path := os.path.join(out, "report.html"), page)
    return EvaluationResult(results, path)


def _config(own: Config, given: ConfigLike | None, weights: Mapping[str, float]) -> Config:
    """The config with which to read and evaluate the logs, given the model's `own`."""
    config = own if given is None else Config.of(given)
    changed = [name for name in own.inputs if name not in config.inputs]
    changed += [name for name, task in own.tasks.items() if config.tasks.get(name, task).kind != task.kind]
    changed += [name for name in own.features.numeric if name in config.features.categorical]
    changed += [name for name in own.features.categorical if name in config.features.numeric]
    if changed:
        raise InputError(
            f"The model reads {', '.join(map(repr, changed))}, which the config lacks or has changed."
        )
    tasks = {
        name: task.model_dump() | {"weight": weights.get(name, task.weight)}
        for name, task in config.tasks.items()
    }
    # Nothing is split or trained here, so the logs need not have the columns that only those steps read.
    unread = dict.fromkeys(["split", "time", "questionnaire"])
    return config.replace(data=unread, tasks=tasks, model=own.model.model_dump())


def _targets(config: Config) -> tuple:
    """What a model's heads were fitted to predict."""
    return config.data.position, [(name, task.label) for name, task in config.tasks.items()]
