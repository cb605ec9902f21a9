"""`drem fit`: from logs to an exported, evaluated model in one process."""

import json
import logging
import os
import tempfile

from drem_tf import evaluation, serving, training
from drem_tf.config import Config, ConfigLike
from drem_tf.data.logs import Logs, Source
from drem_tf.jobs import folders
from drem_tf.jobs.outcome import Outcome, write_results
from drem_tf.models import FeatureStatistics, check_options
from drem_tf.noise import NoiseModel, measure_noise

log = logging.getLogger(__name__)


def fit(data: Source, config: ConfigLike, out: str | os.PathLike[str]) -> Outcome | None:
    """Trains on `data` (a path, DataFrame or Arrow table) and writes the model and its report under `out`.

    The model is exported whatever the gate's verdict, which `Outcome.accepted` tells. Among several workers
    (TF_CONFIG), all but the chief write nothing and get None.
    """
    config, strategy = Config.of(config), training.default_strategy()
    check_options(config)
    base, scorers, earlier = os.path.join(out, "serving"), {}, None
    if training.is_chief(strategy):
        folders.claim(out, "fit")
        if incumbent := serving.latest(base, accepted=True):
            scorers["incumbent"] = serving.ServedModel(incumbent)
            earlier = NoiseModel.from_dict(serving.read_extra(incumbent, "noise.json"))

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
        scorers = {"model": serving.ServedModel(exported), **scorers}
        measurements = evaluation.measure_all(logs.split("test"), scorers, noise, config)
        results = evaluation.results(
            measurements, config, noise, logs.census, history, serving.check(exported), earlier
        )
        model = serving.publish(exported, base, {"metrics.json": json.dumps(results, indent=1)})

    ranker.save(os.path.join(out, "ranker.keras"))
    log.info("Writing the report")
    return Outcome(results, model, write_results(out, results))
