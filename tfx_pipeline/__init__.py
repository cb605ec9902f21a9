"""The TFX pipeline: its components, one factory (`pipeline.build`) and the ways to run it (`runner`)."""

import os

import beam  # noqa: F401  Its settings must be made before TFX imports Google's client libraries.

# Left unset, TensorFlow Transform switches to Keras 2 on import, and TensorFlow Probability then fails.
os.environ["TF_USE_LEGACY_KERAS"] = "0"
