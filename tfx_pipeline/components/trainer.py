"""What the Trainer runs: the training loop of `drem fit`, with Transform's statistics."""

import hashlib
import logging
import os

import tensorflow as tf
from tfx import v1 as tfx

from drem_tf import serving, training
from drem_tf.config import Config
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from tfx_pipeline import artifacts, examples, lineage
from tfx_pipeline.components.transform import read_statistics

SAVED_MODEL = "Format-Serving"
RANKER = "ranker.keras"
HISTORY = "history.json"

log = logging.getLogger(__name__)


def run_fn(args: tfx.components.FnArgs) -> None:
    config = Config.from_json(args.custom_config["config"])
    noise = NoiseModel.from_dict(args.hyperparameters)
    train, validation = (
        examples.files_in(os.path.dirname(f[0])) for f in (args.train_files, args.eval_files)
    )
    # The execution's own folders are new at every attempt, so checkpoints go by what is being trained.
    inputs = repr((args.custom_config, args.hyperparameters, train)).encode()
    checkpoints = os.path.join(args.custom_config["checkpoints"], hashlib.sha256(inputs).hexdigest()[:16])

    ranker, history = training.train(
        config,
        read_statistics(args.transform_graph_path, config),
        noise,
        examples.Chunks(train, config),
        examples.Chunks(validation, config),
        warm_start=_warm_start(lineage.locate(args.custom_config["incumbent"])),
        checkpoints=checkpoints,
    )

    serving.export(ranker, args.serving_model_dir, noise)
    model = os.path.dirname(args.serving_model_dir)
    ranker.save(os.path.join(model, RANKER))
    artifacts.write_json(model, HISTORY, history)
    if tf.io.gfile.exists(checkpoints):
        tf.io.gfile.rmtree(checkpoints)


def _warm_start(incumbent: str | None) -> Ranker | None:
    if incumbent is None:
        return None
    path = lineage.Lineage.of(incumbent).ranker
    if path and tf.io.gfile.exists(path):
        return Ranker.load(path)
    log.warning("The Keras model of %s is gone: starting afresh", incumbent)
    return None
