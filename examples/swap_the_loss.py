"""Keep your model, and change only the loss in compile()."""

import keras

import drem_tf

keras.utils.set_random_seed(0)
logs = drem_tf.simulate(requests=600, items=(5, 8), tasks=3)
# Batches of pxtrs [B, N, K] with -1 on padded slots. They are both the input and y_true.
batches = drem_tf.make_dataset(logs.table, logs.config, batch_size=32).map(lambda x, y: (x["pxtrs"], y))

model = keras.Sequential(
    [drem_tf.layers.Logits(), keras.layers.Dense(16, "relu"), keras.layers.Dense(1, "tanh")]
)
model.compile(
    keras.optimizers.Adam(0.01),
    loss=drem_tf.losses.RobustPairwiseLoss(variance=[0.1, 0.1, 0.2]),
    metrics=[drem_tf.metrics.GAUC()],
)
gauc = model.fit(batches, epochs=3, verbose=0).history["gauc"][-1]
print(f"GAUC against the pxtr order: {gauc:.3f}")
