"""The one export."""

import json
import os

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from drem_tf.config import Config
from drem_tf.io import files
from drem_tf.models.ranker import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.serving import digests, graphs, samples, signatures, versions
from drem_tf.serving.served_model import HEADS, TUNING

WARMUP = "tf_serving_warmup_requests"


def export(ranker: Ranker, folder: files.Path, noise: NoiseModel) -> None:
    """Writes a SavedModel for TF Serving.

    It has the signatures `serving_default`, `examples` and `explain`. The default model also has `weighted`.

    Args:
        ranker: The trained model.
        folder: Where to write it.
        noise: The noise model to store with it.
    """
    config, graph = ranker.config, _serialized(ranker)
    versions.describe(folder, config)
    request = samples.rest_body(samples.sample_request(config, 3))
    versions.write_extras(
        folder,
        {
            **({HEADS: json.dumps(ranker.heads.to_dict())} if ranker.heads else {}),
            **({TUNING: json.dumps(ranker.metadata.tuning)} if ranker.metadata.tuning else {}),
            "noise.json": json.dumps(noise.to_dict(), indent=1),
            "request.json": json.dumps(request, ensure_ascii=False),
        },
    )
    _write_warmup(versions.extra_path(folder, WARMUP), config, ranker.steerable)
    files.write(os.path.join(folder, versions.GRAPH), graph)
    digests.write(folder)


def _serialized(ranker: Ranker) -> bytes:
    """One graph for all signatures. `tf.saved_model.save` would trace each twice, and rename the inputs."""
    model = saved_model_pb2.SavedModel(saved_model_schema_version=1)
    meta_graph, weights = model.meta_graphs.add(), [weight.numpy() for weight in ranker.weights]

    def build() -> None:
        for name, signature in signatures.build(ranker, weights).items():
            definition = meta_graph.signature_def[name]
            definition.method_name = tf.saved_model.PREDICT_METHOD_NAME
            for infos, tensors in zip((definition.inputs, definition.outputs), signature, strict=True):
                for key, tensor in tensors.items():
                    infos[key].name, infos[key].dtype = tensor.name, tensor.dtype.as_datatype_enum
                    infos[key].tensor_shape.CopyFrom(tensor.shape.as_proto())
        initialiser = meta_graph.signature_def[graphs.INITIALISER].outputs[graphs.INITIALISER]
        initialiser.name = tf.compat.v1.tables_initializer().name

    # In a bare tf.Graph, `==` would compare tensors by identity.
    graph = tf.compat.v1.wrap_function(build, []).graph
    # Without the attributes that have their default, a server that is older than this TensorFlow can load it.
    whole = tf.compat.v1.train.export_meta_graph(
        graph=graph, graph_def=graph.as_graph_def(), strip_default_attrs=True
    )
    meta_graph.graph_def.CopyFrom(whole.graph_def)
    meta_graph.meta_info_def.CopyFrom(whole.meta_info_def)
    meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
    return model.SerializeToString(deterministic=True)


def _write_warmup(path: str, config: Config, weighted: bool) -> None:
    short, long = samples.sample_request(config, 10), samples.sample_request(config, 500)
    calls = [("serving_default", short), ("serving_default", long), ("explain", short)]
    calls += [("examples", samples.as_examples(short))]
    calls += [("weighted", samples.with_weights(short, config, config.task_weights))] * weighted
    with files.replacing_path(path) as local, tf.io.TFRecordWriter(local) as writer:
        for signature, inputs in calls:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            for name, values in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString(deterministic=True))
