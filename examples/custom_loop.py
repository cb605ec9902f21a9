"""DrEM as published, from the layers and pure ops, in a training loop of your own."""

import keras
import tensorflow as tf

import drem_tf
from drem_tf import ops

keras.utils.set_random_seed(0)
logs = drem_tf.simulate(requests=600, items=(5, 8), tasks=3)
batches = drem_tf.make_dataset(logs.table, logs.config, batch_size=32)
variance = [0.1, 0.1, 0.2]

scorer = keras.Sequential([keras.Input((None, 3)), drem_tf.layers.Logits(), keras.layers.Dense(1)])
perturb = drem_tf.layers.PerturbedTwin(variance, seed=0)
optimizer, metric = keras.optimizers.Adam(0.05), drem_tf.metrics.GAUC()


@tf.function(jit_compile=True, reduce_retracing=True)
def step(pxtrs, mask):
    twin = perturb(pxtrs, training=True)
    logits, twin_logits = (ops.masked(ops.to_logits(each), mask) for each in (pxtrs, twin))
    wins = ops.robust_wins(logits, variance)  # They depend on no weight, so a dataset could cache them.
    with tf.GradientTape() as tape:
        scores, twin_scores = (ops.squash(scorer(each)[..., 0]) for each in (pxtrs, twin))
        consistency = ops.consistency_loss(scores, twin_scores, logits, twin_logits, wins.pairs)
        loss = tf.reduce_mean(ops.pair_loss(scores, logits, wins) + 0.3 * consistency)
    optimizer.apply(tape.gradient(loss, scorer.trainable_weights), scorer.trainable_weights)
    metric.update_state(pxtrs, scores)


for _ in range(3):
    metric.reset_state()
    for x, _ in batches:
        step(x["pxtrs"], x["mask"])
gauc = float(metric.result())
print(f"GAUC against the pxtr order: {gauc:.3f}")
