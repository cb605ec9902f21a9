"""The one export."""

import json
import keyword
import os
import re
from collections.abc import Callable

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from drem_tf.config import Config
from drem_tf.models.ranker import Ranker, input_specs
from drem_tf.noise import NoiseModel
from drem_tf.serving import graphs, samples, signatures, versions
from drem_tf.serving.served_model import HEADS, TUNING

WARMUP = "tf_serving_warmup_requests"


def export(ranker: Ranker, folder: str | os.PathLike[str], noise: NoiseModel) -> None:
    """Writes a SavedModel with the signatures `serving_default`, `examples` and `explain`."""
    folder, config = os.fspath(folder), ranker.config
    specs = input_specs(config)
    # TensorFlow rewrites any other input name, so such a column has an alias until the file is written.
    aliases = {n: n if _is_plain(n) else f"drem_input_{i}" for i, n in enumerate(specs)}

    def dense(signature: Callable[[Ranker, signatures.Tensors], signatures.Tensors]) -> Callable:
        def by_column(*tensors: tf.Tensor) -> signatures.Tensors:
            return signature(ranker, dict(zip(specs, tensors, strict=True)))

        named = [tf.TensorSpec.from_spec(spec, aliases[name]) for name, spec in specs.items()]
        return tf.function(by_column, named, autograph=False)

    # A plain module: Keras's own objects would leave the server unable to find the variables.
    root = tf.Module()
    root.weights = [weight.value for weight in ranker.weights]
    root.tables = list(ranker.encoder.tables)
    endpoints = {
        "serving_default": dense(signatures.score),
        "explain": dense(signatures.explain),
        "examples": tf.function(
            lambda examples: signatures.score_examples(ranker, examples),
            [tf.TensorSpec([None], tf.string, "examples")],
            autograph=False,
        ),
    }
    tf.saved_model.save(
        root, folder, endpoints, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    )
    _restore_names(folder, {alias: name for name, alias in aliases.items() if alias != name})
    versions.describe(folder, config)
    versions.write_extras(
        folder,
        {
            **({HEADS: json.dumps(ranker.heads.to_dict())} if ranker.heads else {}),
            **({TUNING: json.dumps(ranker.record.tuning)} if ranker.record.tuning else {}),
            "noise.json": json.dumps(noise.to_dict(), indent=1),
            "request.json": json.dumps(
                samples.rest_body(samples.sample_request(config, 3)), ensure_ascii=False
            ),
        },
    )
    _write_warmup(versions.extra_path(folder, WARMUP), config)


def _is_plain(name: str) -> bool:
    return bool(re.fullmatch("[a-z][a-z0-9_]*", name)) and not keyword.iskeyword(name)


def _restore_names(folder: str, names: dict[str, str]) -> None:
    if not names:
        return
    model = graphs.read(folder)
    for signature in model.meta_graphs[0].signature_def.values():
        for alias in names.keys() & signature.inputs.keys():
            signature.inputs[names[alias]].CopyFrom(signature.inputs[alias])
            del signature.inputs[alias]
    with tf.io.gfile.GFile(os.path.join(folder, versions.GRAPH), "wb") as file:
        file.write(model.SerializeToString())
    tf.io.gfile.remove(os.path.join(folder, "fingerprint.pb"))  # It was that of the file before.


def _write_warmup(path: str, config: Config) -> None:
    short, long = samples.sample_request(config, 10), samples.sample_request(config, 500)
    calls = [("serving_default", short), ("serving_default", long), ("explain", short)]
    with tf.io.TFRecordWriter(path) as writer:
        for signature, inputs in [*calls, ("examples", samples.as_examples(short))]:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            for name, values in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString())
