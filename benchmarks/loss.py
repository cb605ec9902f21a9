"""Value and gradient of the robust loss, beside the uncorrected one of keras-rs over the same tasks."""

import argparse
from functools import partial

import keras
import keras_rs
import numpy as np
import tensorflow as tf

import drem_tf
from benchmarks.timing import print_table, race, speed_up
from drem_tf import ops

# Requests, items, tasks.
SHAPES = [
    (256, 16, 3),
    (8192, 16, 3),
    (4096, 16, 12),
    (2000, 25, 1),
    (1500, 37, 4),
    (600, 64, 2),
    (300, 75, 5),
    (64, 100, 7),
    (96, 230, 9),
    (16, 777, 6),
    (4, 1000, 3),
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
    arguments = scores, pxtrs, variance, logits, wins
    traced = step.get_concrete_function(*arguments)
    return lambda: traced(*arguments)[1].numpy()


def nothing(scores, *_):
    return tf.reduce_sum(scores)


def speed_row(shape):
    ways = [(loss, shape, jit) for loss in (peer_by_task, peer_stacked) for jit in (True, False)]
    tried = race({way: partial(timed, *way) for way in ways}, rounds=3)
    rivals = {"peer": partial(timed, *min(ways, key=lambda way: tried[way].seconds))}
    rivals |= {loss: partial(timed, loss, shape) for loss in (per_task, per_item, wins_given)}
    rivals["plain peer"] = partial(timed, *min(ways[1::2], key=lambda way: tried[way].seconds))
    rivals["plain"] = partial(timed, per_task, shape, False)
    peer, *ours, plain_peer, plain = race(rivals, rounds=11).values()
    cells = [*(speed_up(each, peer) for each in ours), speed_up(plain, plain_peer)]
    peaks = f"{max(each.peak for each in ours):.1f} / {peer.peak:.1f}"
    return [" x ".join(map(str, shape)), f"{peer.seconds * 1e3:.1f}", *cells, peaks]


def training_step(method, jit_compile):
    layers = [drem_tf.layers.Ranks(), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
    model = drem_tf.DremModel(keras.Sequential(layers), 0.1, method=method)
    model.compile("adam", jit_compile=jit_compile)
    return partial(model.train_on_batch, batch(*LONG)[1])


def limit_rows():
    jobs = {
        "A call that computes nothing": partial(timed, nothing, SHAPES[0]),
        "keras-rs, value and gradient": partial(timed, peer_by_task, LONG),
        "`RobustPairwiseLoss`, value and gradient": partial(timed, per_task, LONG),
        "A training step of `drem_plus`": partial(training_step, "drem_plus", True),
        "A training step of `drem`": partial(training_step, "drem", True),
        "The same with `jit_compile=False`": partial(training_step, "drem", False),
    }
    return [(name, f"{f.seconds * 1e3:,.1f}", f"{f.peak:.1f}") for name, f in race(jobs, rounds=3).items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="only the lists of up to 100 items")
    short = parser.parse_args().short
    shapes = [shape for shape in SHAPES if not short or shape[1] <= 100]
    header = ["Requests x items x tasks", "keras-rs, ms", "Variance per task", "Variance per item"]
    print_table([*header, "Wins given", "No XLA asked", "Peak GB, ours / peer"], map(speed_row, shapes))
    if not short:
        print_table([" x ".join(map(str, LONG)), "ms", "Peak GB"], limit_rows())
