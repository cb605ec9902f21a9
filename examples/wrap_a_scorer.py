"""From a DataFrame to measured noise, then the whole of DrEM around a scorer with other features."""

import keras

import drem_tf

keras.utils.set_random_seed(0)
logs = drem_tf.simulate(requests=1500, items=(5, 8), tasks=3)
frame, config = logs.table.to_pandas(), logs.config  # Or your own, with drem_tf.Config.load("drem.toml").

noise = drem_tf.measure_noise(frame, config)
batches = drem_tf.make_dataset(frame, config, noise, batch_size=64)

feature = config.features.categorical[0]
pxtrs, words = keras.Input((None, 3), name="pxtrs"), keras.Input((None,), dtype="string", name=feature)
embedded = keras.layers.Embedding(256, 4)(keras.layers.Hashing(256)(words))
features = keras.layers.Concatenate()(
    [drem_tf.layers.Logits()(pxtrs), drem_tf.layers.Ranks()(pxtrs), embedded]
)
scores = keras.layers.Dense(1)(keras.layers.Dense(16, "relu")(features))
scorer = keras.Model({"pxtrs": pxtrs, feature: words}, scores)

model = drem_tf.DremModel(scorer, variance=noise)
model.compile(keras.optimizers.Adam(0.01), metrics=[drem_tf.metrics.GAUC(), drem_tf.metrics.RankStability(3)])
history = model.fit(batches, epochs=3, verbose=0).history

# `scorer` now has the trained weights and nothing of the wrapper: save, export or call it as before.
gauc, stability = history["gauc"][-1], history["rank_stability_at_3"][-1]
print(f"GAUC against the pxtr order: {gauc:.3f}; share of the top 3 that survives the noise: {stability:.3f}")
