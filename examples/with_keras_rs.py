"""DrEM added to a keras-rs model, which keeps its own loss on clicks. Needs `pip install keras-rs`."""

import keras
import keras_rs
import tensorflow as tf

import drem_tf

keras.utils.set_random_seed(0)
logs = drem_tf.simulate(requests=600, items=(5, 8), tasks=3)
batches = drem_tf.make_dataset(logs.table, logs.config, target="labels", batch_size=32)
# keras-rs takes one label an item, with -1 where there is none.
batches = batches.map(lambda x, y: (x, tf.where(tf.math.is_nan(y[..., 0]), -1.0, y[..., 0])))

pxtrs = keras.Input((None, 3))
features = keras.layers.Concatenate()([drem_tf.layers.Logits()(pxtrs), drem_tf.layers.Ranks()(pxtrs)])
crossed = keras_rs.layers.FeatureCross(kernel_initializer="zeros")(features)
scorer = keras.Model(pxtrs, keras.layers.Dense(1)(crossed)[..., 0])

model = drem_tf.DremModel(scorer, variance=0.15, method="drem")
model.compile(
    keras.optimizers.Adam(0.02), keras_rs.losses.PairwiseLogisticLoss(), metrics=[drem_tf.metrics.GAUC()]
)
gauc = model.fit(batches, epochs=4, verbose=0).history["gauc"][-1]
print(f"GAUC against clicks: {gauc:.3f}")
