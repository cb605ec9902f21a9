"""`drem fit`: from logs to an exported, evaluated model in one process."""

import json
import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drem_tf import evaluation, serving, training
from drem_tf.config import Config
from drem_tf.data.logs import Logs
from drem_tf.errors import InputError
from drem_tf.jobs.outcome import Outcome, write_results
from drem_tf.models import FeatureStatistics, check_options
from drem_tf.noise import NoiseModel, measure_noise

log = logging.getLogger(__name__)


def fit(
    data: Any, config: Config | Mapping[str, Any] | str | Path, out: str | os.PathLike[str]
) -> Outcome | None:
    """Trains on `data` (a path, DataFrame or Arrow table) and writes the model and its report under `out`.

    The model is exported whatever the gate's verdict, which `Outcome.accepted` tells. Among several workers
    (TF_CONFIG), all but the chief write nothing and get None.
    """
    if not isinstance(config, Config):
        config = Config.parse(config) if isinstance(config, Mapping) else Config.load(config)
    if os.path.isdir(os.path.join(out, "pipeline")):
        raise InputError(
            f"{out} belongs to `drem run`. `fit` exports even a refused model, so give it another folder."
        )
    strategy = training.default_strategy()
    check_options(config)
    base = os.path.join(out, "serving")

    log.info("Reading the table")
    with Logs(data, config) as logs, tempfile.TemporaryDirectory() as exported:
        train = logs.split("train")
        noise = measure_noise(train, config)
        statistics = FeatureStatistics.of(train, config)
        ranker, history = training.train(
            config, statistics, noise, train, logs.split("validation"), strategy=strategy
        )
        if not training.is_chief(strategy):
            return None

        log.info("Exporting the model")
        serving.export(ranker, exported, noise)
        log.info("Evaluating on the test requests")
        scorers, earlier = {"model": serving.ServedModel(exported)}, None
        if incumbent := serving.latest(base, accepted=True):
            scorers["incumbent"] = serving.ServedModel(incumbent)
            earlier = NoiseModel.from_dict(serving.read_extra(incumbent, "noise.json"))
        measurements = evaluation.measure_all(logs.split("test"), scorers, noise, config)
        results = evaluation.results(
            measurements, config, noise, logs.census, history, serving.check(exported), earlier
        )
        model = serving.publish(exported, base, {"metrics.json": json.dumps(results, indent=1)})

    ranker.save(os.path.join(out, "ranker.keras"))
    log.info("Writing the report")
    return Outcome(results, model, write_results(out, results))
