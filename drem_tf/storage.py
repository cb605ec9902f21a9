"""Writing to any of TensorFlow's file systems."""

import uuid

import tensorflow as tf


def write_whole(path: str, content: str | bytes) -> None:
    """Replaces the file at `path` only once the new one is complete."""
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    with tf.io.gfile.GFile(partial, "wb") as file:
        file.write(content)
    tf.io.gfile.rename(partial, path, overwrite=True)
