"""`drem fit`: from logs to an evaluated and published model in one process."""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence

import keras

from drem_tf import evaluation, serving, training
from drem_tf.config import Config, ConfigLike
from drem_tf.data.logs import Logs, TableLike
from drem_tf.data.requests import Requests
from drem_tf.data.splits import SplitSummary
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.jobs import folders, gating, publishing
from drem_tf.jobs.outcome import Outcome
from drem_tf.jobs.publishing import days, incumbents
from drem_tf.models import check_options
from drem_tf.noise import measure_noise

log = logging.getLogger(__name__)


def fit(
    data: TableLike,
    config: ConfigLike,
    out: files.Path,
    *,
    force: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Outcome | None:
    """Trains a model, evaluates it, and publishes it if it passes the gate.

    The logs are split into training, validation and test requests. The gate compares the model on the last
    with the model in service and with the production formula, as docs/evaluation.md describes.

    An accepted model becomes the next version in `out`/serving. A refused one goes to `out`/refused, and
    replaces nothing that is in use.

    Args:
        data: The logs, with a row per candidate: a path, a DataFrame or an Arrow table.
        config: A `Config`, a mapping of settings, or the path of a TOML file.
        out: The folder for the model and its report.
        force: Whether to publish the model even if it is refused.
        callbacks: Keras callbacks, such as `TensorBoard`, which get the losses of each epoch.

    Returns:
        The verdict and the measurements, with a `score` method that works for a refused model too. Among
        several workers (TF_CONFIG), all but the chief write nothing and get None.

    Raises:
        InputError: A file or a setting is wrong.

    >>> logs = drem_tf.simulate(requests=500, tasks=2, features=False)
    >>> fitted = drem_tf.fit(logs.table.to_pandas(), logs.config, "ranker")
    >>> fitted.accepted, fitted.model
    (True, 'ranker/serving/1')
    """
    config, strategy = Config.of(config), training.default_strategy()
    check_options(config)
    evaluation.formulas.check_production(config)
    simulated = folders.is_simulated(data, out)
    if training.is_chief(strategy):
        folders.claim(out, "fit")
        # An incumbent that this release cannot read is refused now, and not after the training.
        incumbents.with_inputs_of(incumbents.find(out, simulated), config)

    log.info("Reading the table")
    with Logs(data, config) as logs, tempfile.TemporaryDirectory(prefix="drem-") as scratch:
        evaluation.formulas.check_production(config, logs.all())
        train = logs.split("train")
        noise = measure_noise(train, config)
        statistics = FeatureStatistics.of(train, config)
        ranker, history = training.train(
            config, statistics, noise, train, logs.split("validation"), strategy=strategy, callbacks=callbacks
        )
        if not training.is_chief(strategy):
            return None

        log.info("Exporting the model")
        serving.export(ranker, exported := os.path.join(scratch, "model"), noise)
        ranker.save(saved := os.path.join(scratch, publishing.RANKER))

        # Fits into one folder train side by side. Each is then compared with the last that was published.
        with folders.locked(out):
            log.info("Evaluating on the test requests")
            incumbent = incumbents.find(out, simulated)
            test = _test_requests(data, logs, incumbent)
            results = gating.run_gate(test, exported, incumbent, config, logs.table_counts, history)
            lineage = publishing.Lineage(
                incumbents.version_id(incumbent), simulated, days.date_of(data), _period(logs)
            )
            log.info("Writing the report")
            model = publishing.publish(out, publishing.Candidate(exported, saved, results, lineage), force)
            return Outcome.of(model, out)


def _test_requests(data: TableLike, logs: Logs, incumbent: str | None) -> Iterator[Requests]:
    """The test split. It is read again if the incumbent takes columns that the config has dropped."""
    config, wider = logs.config, incumbents.with_inputs_of(incumbent, logs.config)
    with contextlib.ExitStack() as stack:
        if wider != config:
            try:
                logs = stack.enter_context(Logs(data, wider))
            except InputError as error:
                log.warning("The inputs of %s cannot be read. %s", incumbent, error)
        for requests in logs.split("test"):
            yield Requests(requests.table, requests.offsets, config)


def _period(logs: Logs) -> list[float]:
    if not logs.config.data.time:
        return []  # This spares a pass over the table.
    summary = functools.reduce(SplitSummary.merge, map(SplitSummary.of, logs.all()))
    return publishing.period(summary, logs.config)
