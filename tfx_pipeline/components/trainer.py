"""What the Trainer runs: the training loop of `drem fit`, with Transform's statistics."""

import hashlib
import logging
import os

from tfx import v1 as tfx

from drem_tf import serving, training
from drem_tf.config import Config
from drem_tf.io import files
from drem_tf.jobs.publishing import RANKER, Lineage
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.serving import versions
from tfx_pipeline import artifacts, progress, references, tf_examples
from tfx_pipeline.components.transform import read_statistics

SAVED_MODEL = "Format-Serving"
HISTORY = "history.json"

log = logging.getLogger(__name__)


def run_fn(args: tfx.components.FnArgs) -> None:
    """Trains, and writes the SavedModel, the Keras model and the history of the epochs."""
    progress.announce("Trainer")
    config = Config.from_json(args.custom_config["config"])
    noise = NoiseModel.from_dict(args.hyperparameters)
    train, validation = (
        tf_examples.files_in(os.path.dirname(f[0])) for f in (args.train_files, args.eval_files)
    )
    # The execution's own folders are new at every attempt, so checkpoints go by what is being trained.
    inputs = repr((args.custom_config, args.hyperparameters, train)).encode()
    folder = args.custom_config["checkpoints"]
    checkpoints = os.path.join(folder, hashlib.sha256(inputs).hexdigest()[:16]) if folder else None

    reading = training.without_unused_columns(config)
    ranker, history = training.train(
        config,
        read_statistics(args.transform_graph_path),
        noise,
        tf_examples.ExampleReader(train, reading),
        tf_examples.ExampleReader(validation, reading),
        warm_start=_warm_start(references.resolve(args.custom_config["incumbent"])),
        checkpoints=checkpoints,
    )

    serving.export(ranker, args.serving_model_dir, noise)
    model = os.path.dirname(args.serving_model_dir)
    with files.replacing_path(os.path.join(model, RANKER)) as path:
        ranker.save(path)
    artifacts.write_json(model, HISTORY, history)
    if checkpoints:
        files.remove(checkpoints)


def _warm_start(incumbent: str | None) -> Ranker | None:
    """The incumbent's Keras model, from which training starts."""
    if incumbent is None:
        return None
    # Release 0.1.1 kept the Keras model among the pipeline's artifacts alone.
    for path in versions.extra_path(incumbent, RANKER), Lineage.of(incumbent).ranker:
        if path and files.exists(path):
            with files.local(path) as local:
                return Ranker.load(local)
    log.warning("The Keras model of %s is gone: starting afresh", incumbent)
    return None
