"""Which devices train, and this process's place among them."""

import functools

import tensorflow as tf


@functools.cache
def default_strategy() -> tf.distribute.Strategy:
    """The workers in TF_CONFIG, or else this machine's GPUs. Call it before any other use of TensorFlow."""
    if tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec():
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_physical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this is the one process that writes."""
    return strategy.cluster_resolver is None or strategy.extended.should_checkpoint


def local_replicas(strategy: tf.distribute.Strategy) -> list[int]:
    """The numbers of this process's replicas."""
    numbers = strategy.run(tf.function(lambda: tf.distribute.get_replica_context().replica_id_in_sync_group))
    return [int(number) for number in strategy.experimental_local_results(numbers)]
