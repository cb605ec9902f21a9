"""Value and gradient of the robust loss beside the uncorrected one of keras-rs, and peak memory (on Linux).

python -m benchmarks.loss
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import keras
import keras_rs
import numpy as np
import tensorflow as tf

import drem_tf
from benchmarks.timing import print_table, race
from drem_tf import ops

# Requests, items, tasks.
SHAPES = [
    (1024, 16, 3),
    (512, 16, 12),
    (200, 50, 5),
    (64, 100, 7),
    (24, 250, 9),
    (8, 500, 3),
    (8, 500, 7),
    (4, 1000, 3),
    (4, 1000, 12),
]
LONG = (8, 2000, 12)


def batch(requests, items, tasks):
    """Scores, pxtrs rounded to three digits so that ties occur, and per-item variances."""
    random = np.random.default_rng(0)
    pxtrs = np.round(1 / (1 + np.exp(-random.normal(-2, 1, (requests, items, tasks)))), 3)
    arrays = random.normal(size=(requests, items)), pxtrs, random.uniform(0.05, 0.3, pxtrs.shape)
    return [tf.constant(x, tf.float32) for x in arrays]


def peer_by_task(scores, pxtrs, *_):
    return sum(keras_rs.losses.PairwiseLogisticLoss()(y, scores) for y in tf.unstack(pxtrs, axis=-1))


def peer_stacked(scores, pxtrs, *_):
    lists = tf.reshape(tf.transpose(pxtrs, [0, 2, 1]), [-1, pxtrs.shape[1]])
    return keras_rs.losses.PairwiseLogisticLoss()(lists, tf.repeat(scores, pxtrs.shape[2], 0))


def per_task(scores, pxtrs, *_):
    return drem_tf.losses.RobustPairwiseLoss(np.linspace(0.05, 0.3, pxtrs.shape[2]))(pxtrs, scores)


def per_item(scores, pxtrs, variance, *_):
    return drem_tf.losses.RobustPairwiseLoss()({"pxtrs": pxtrs, "variance": variance}, scores)


def wins_given(scores, pxtrs, variance, logits, wins):
    return tf.reduce_mean(ops.pair_loss(scores, logits, wins))


def timed(loss, shape, jit_compile=True):
    """A call that gives the value and gradient of `loss`."""

    @tf.function(jit_compile=jit_compile, autograph=False)
    def step(scores, *rest):
        with tf.GradientTape() as tape:
            tape.watch(scores)
            value = loss(scores, *rest)
        return value, tape.gradient(value, scores)

    scores, pxtrs, variance = batch(*shape)
    logits = ops.to_logits(pxtrs)
    wins = ops.robust_wins(logits, variance) if loss is wins_given else None
    return lambda: step(scores, pxtrs, variance, logits, wins)[1].numpy()


def speed_row(shape):
    peers = {
        (loss, jit): timed(loss, shape, jit) for loss in (peer_by_task, peer_stacked) for jit in (True, False)
    }
    first = race(peers, rounds=5)
    best = min(first, key=first.get)
    ours = {loss.__name__: timed(loss, shape) for loss in (per_task, per_item, wins_given)}
    seconds = race({"peer": peers[best], **ours}, rounds=25)
    cells = [f"{seconds[name] * 1e3:.2f} ({seconds['peer'] / seconds[name]:.1f}x)" for name in ours]
    return [" x ".join(map(str, shape)), f"{seconds['peer'] * 1e3:.2f}", *cells]


def train_long(method, jit_compile):
    layers = [drem_tf.layers.Ranks(), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
    model = drem_tf.DremModel(keras.Sequential(layers), 0.1, method=method)
    model.compile("adam", jit_compile=jit_compile)
    model.train_on_batch(batch(*LONG)[1])


def loss_once(loss, shape):
    timed(loss, shape)()


def peak_megabytes(job, *arguments):
    job(*arguments)
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) // 1024 for line in status if line.startswith("VmHWM"))


def memory_rows():
    jobs = {
        "Imports and a tiny batch": (loss_once, per_task, (1, 4, 3)),
        "keras-rs, value and gradient": (loss_once, peer_by_task, LONG),
        "RobustPairwiseLoss, value and gradient": (loss_once, per_task, LONG),
        "A training step of drem_plus, XLA": (train_long, "drem_plus", True),
        "A training step of drem, XLA": (train_long, "drem", True),
        "A training step of drem, no XLA": (train_long, "drem", False),
    }
    for name, job in jobs.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield name, process.submit(peak_megabytes, *job).result()


if __name__ == "__main__":
    header = ["B x N x K", "keras-rs at its best, ms", "Variance per task", "Variance per item", "Wins given"]
    print_table(header, map(speed_row, SHAPES))
    print_table([f"{' x '.join(map(str, LONG))}, each in a new process", "Peak memory, MB"], memory_rows())
