"""Small rankers and requests for the tests of models, methods, training and serving."""

import numpy as np
import tensorflow as tf

from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import pad
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import fit_heads
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.training.batches import Batcher, batch_at
from drem_tf.training.objective import Objective

SMALL = {
    "mlp": {"units": [8]},
    "emer": {"layers": 1, "heads": 2, "width": 8, "embedding_size": 2},
    "easq": {"layers": 1, "heads": 2, "width": 8, "embedding_size": 2},
}


def logs(requests=40, items=(5, 8), **options):
    return simulate(
        requests, items, **{"tasks": 3, "shown": 4, "questionnaire_rate": 0.8, **options}
    ).requests


def configured(requests, backbone="mlp", method=None, backbone_options=None, method_options=None, **training):
    model = {
        "backbone": backbone,
        "method": method or ("feedback" if backbone == "heads" else "drem_plus"),
        "backbone_options": SMALL.get(backbone, {}) | (backbone_options or {}),
        "method_options": method_options or {},
    }
    return requests.config.replace(
        model=model, features={"min_count": 1}, training={"batch_items": 64, **training}
    )


def ranker_for(requests, *names, scrambled=True, **options):
    """With `scrambled`, no weight is left at zero, so that every input matters."""
    config = configured(requests, *names, **options)
    heads = fit_heads([requests], config, noise_for(requests)) if config.model.backbone == "heads" else None
    ranker = Ranker(config, FeatureStatistics.of([requests], config), heads)
    random = np.random.default_rng(0)
    for weight in ranker.trainable_weights if scrambled else ():
        weight.assign(weight + random.normal(0, 0.2, weight.shape).astype(np.float32))
    return ranker


def noise_for(requests, variance=0.2):
    return NoiseModel.given(dict.fromkeys(requests.config.tasks, variance))


def dense(requests, width=None):
    """All the requests as one call of `serving_default`."""
    slots = np.arange(width or requests.sizes.max())
    rows = np.where(slots < requests.sizes[:, None], requests.offsets[:-1, None] + slots, -1)
    columns = raw_columns(requests, requests.config)
    padded = {n: pad(v, rows, "" if v.dtype == object else np.nan) for n, v in columns.items()}
    return padded | {"num_items": requests.sizes.astype(np.int32)}


def scores_of(ranker, inputs):
    return ranker({name: tf.constant(values) for name, values in inputs.items()}).numpy()


def first_batch(ranker, requests):
    """The objective, and a batch ready for it."""
    noise = noise_for(requests)
    objective = Objective(ranker, noise)
    stack = next(Batcher(ranker, noise, objective, 1, [0]).stacks(requests))
    return objective, tf.nest.map_structure(tf.constant, batch_at(stack, 0))
