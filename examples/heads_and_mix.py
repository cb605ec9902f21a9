"""The default model's heads and mix as Keras layers, trained on real feedback with a feature of your own."""

import keras

import drem_tf
from drem_tf import layers

keras.utils.set_random_seed(0)
logs = drem_tf.simulate(requests=2000, items=8, tasks=3, rates=[0.4, 0.2, 0.1], variances=0.4)
noise = drem_tf.measure_noise(logs.table, logs.config)
# y stacks the labels, the pxtrs and their variances, which is what FeedbackLoss takes.
batches = drem_tf.make_dataset(logs.table, logs.config, noise, target="both", batch_size=64)

feature = logs.config.features.categorical[0]
pxtrs, words = keras.Input((None, 3), name="pxtrs"), keras.Input((None,), dtype="string", name=feature)
inputs = {"pxtrs": pxtrs, feature: words}

heads = layers.Heads()
heads.adapt(batches.map(lambda x, y: x["pxtrs"]))
# A table for each value of the feature, which starts at 0 and is held near it.
table = keras.layers.Embedding(64, 3, "zeros", keras.regularizers.L2(0.01))
effects = table(keras.layers.Hashing(64)(words))
logits = heads(pxtrs) + effects
twin_logits = heads(layers.PerturbedTwin(noise)(pxtrs)) + effects

batches = batches.map(lambda x, y: ({name: x[name] for name in inputs}, y))
model = keras.Model(inputs, keras.ops.stack([logits, twin_logits], axis=-1))
model.compile(keras.optimizers.Adam(0.01), drem_tf.losses.FeedbackLoss())
model.fit(batches, epochs=4, verbose=0)

# The mix needs no training, so its weights can change at any time.
mix, padding = layers.Mix(task_weights=[1, 1, 1]), layers.PaddingMask()
x, _ = next(iter(batches.rebatch(500)))
mix.adapt(keras.Model(inputs, logits)(x), mask=padding(x["pxtrs"]))
scorer = keras.Model(inputs, mix(logits, mask=padding(pxtrs)))

later = drem_tf.simulate(
    requests=1000, items=8, tasks=3, rates=[0.4, 0.2, 0.1], variances=0.4, first_request=2000
)
metric = drem_tf.metrics.GAUC()
for x, labels in drem_tf.make_dataset(later.table, later.config, target="labels", batch_size=500):
    metric.update_state(labels, scorer({name: x[name] for name in inputs}))
gauc = float(metric.result())
print(f"GAUC against the feedback of later requests: {gauc:.3f}")
