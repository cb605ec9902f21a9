"""The TFX pipeline: `pipeline.build` makes it, `runner.run` runs it here, and `spec.write` compiles it."""

import os

import beam  # noqa: F401  Its settings must be made before TFX imports Google's client libraries.

# Where this is unset, importing TensorFlow Transform sets it to 1, and so switches `tf.keras` to Keras 2.
if "TF_USE_LEGACY_KERAS" not in os.environ:
    os.environ["TF_USE_LEGACY_KERAS"] = "0"
    try:
        import tensorflow_transform  # noqa: F401
    finally:
        del os.environ["TF_USE_LEGACY_KERAS"]
