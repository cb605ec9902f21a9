"""Writes a ranker as a SavedModel, with the files that ship beside its graph."""

import json
import keyword
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from drem_tf.config import Config
from drem_tf.io import files
from drem_tf.models.ranker import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.serving import checksums, graphs, samples, signatures, versions
from drem_tf.serving.scorers import HeadsScorer, NetworkScorer
from drem_tf.serving.signatures import Signature


def export(ranker: Ranker, folder: files.Path, noise: NoiseModel) -> None:
    """Writes a SavedModel for TF Serving.

    It has the signatures `serving_default`, `examples` and `explain`. The default model also has `weighted`.

    Args:
        ranker: The trained model.
        folder: Where to write it.
        noise: The noise model to store with it.
    """
    config = ranker.config
    _write_graph(ranker, folder)
    request = samples.rest_body(samples.sample_request(config, 3))
    extras = {
        versions.NOISE: json.dumps(noise.to_dict(), indent=1),
        "request.json": json.dumps(request, ensure_ascii=False),
    }
    if ranker.heads:
        extras[versions.HEADS] = json.dumps(ranker.heads.to_dict())
    if ranker.metadata.tuning:
        extras[versions.TUNING] = json.dumps(ranker.metadata.tuning)
    versions.write_extras(folder, extras)
    versions.write_config(folder, config)
    _write_warmup(versions.extra_path(folder, versions.WARMUP), config, ranker.steerable)
    checksums.write(folder)


def _write_graph(ranker: Ranker, folder: files.Path) -> None:
    """TensorFlow would change or refuse many column names, so the inputs get theirs after it has saved."""
    scorer = HeadsScorer(ranker.heads) if ranker.steerable and ranker.heads else NetworkScorer(ranker)
    built = signatures.build(ranker.config, scorer)
    root = tf.Module()
    root.tables = scorer.tables
    with tempfile.TemporaryDirectory(prefix="drem-") as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, scratch, {name: _traced(each) for name, each in built.items()}, options)
        model = graphs.read(scratch)
        # The checkpoint holds no weight, and only `tf.saved_model.load` asks for it.
        versions.copy_files(os.path.join(scratch, "variables"), os.path.join(folder, "variables"))
    [meta_graph] = model.meta_graphs
    graphs.drop_saver(meta_graph)
    meta_graph.ClearField("saver_def")
    for name, signature in built.items():
        _name_inputs(meta_graph, name, signature.specs)
    files.write(os.path.join(folder, versions.GRAPH), model.SerializeToString())


def _traced(signature: Signature) -> Any:
    """The signature as a tf.function with numbered inputs.

    They take any shape: the server checks none, so the optimiser must not count on one. `inputs` checks them.
    """
    names = list(_python_names(signature.specs))

    def call(*tensors: tf.Tensor) -> signatures.Outputs:
        inputs = dict(zip(names, map(tf.identity, tensors), strict=True))
        for name, tensor in inputs.items():
            tensor.set_shape(signature.specs[name].shape)
        return signature.function(inputs)

    specs = [tf.TensorSpec(None, signature.specs[name].dtype, _numbered(i)) for i, name in enumerate(names)]
    return tf.function(call, specs, autograph=False)


def _name_inputs(meta_graph: Any, signature: str, specs: Mapping[str, tf.TensorSpec]) -> None:
    """Gives the numbered inputs their names and shapes, for the server and for `tf.saved_model.load`."""
    objects = meta_graph.object_graph_def
    functions = _child(objects, objects.nodes[0], "signatures")
    function = _child(objects, functions, signature).bare_concrete_function
    names = _python_names(specs)
    function.argument_keywords[:] = names
    function.ClearField("function_spec")  # It only lists the numbered inputs again.
    arguments = objects.concrete_functions[function.concrete_function_name].canonicalized_input_signature
    keywords = arguments.tuple_value.values[1].dict_value.fields
    served = meta_graph.signature_def[signature].inputs
    for number, (name, python_name) in enumerate(names.items()):
        for inputs, key in (served, name), (keywords, python_name):
            inputs[key].CopyFrom(inputs[_numbered(number)])
            del inputs[_numbered(number)]
        served[name].tensor_shape.CopyFrom(specs[name].shape.as_proto())
        keywords[python_name].tensor_spec_value.name = python_name


def _python_names(names: Iterable[str]) -> dict[str, str]:
    """The keyword for each input in Python, in the order in which TensorFlow passes them on.

    That is the input's own name wherever TensorFlow can make a parameter of it.
    """
    by_parameter: dict[str, tuple[str, str]] = {}
    for name in names:
        python_name = name if _parameter(name).isidentifier() else "input"
        while (made := _parameter(python_name)) in by_parameter or made == "self" or keyword.iskeyword(made):
            python_name += "_"
        by_parameter[made] = name, python_name
    return dict(by_parameter[parameter] for parameter in sorted(by_parameter))


def _parameter(name: str) -> str:
    """The parameter that a tf.function takes a keyword for."""
    return re.sub(r"\W", "_", name if name[0].isalpha() else f"arg_{name}")


def _numbered(number: int) -> str:
    return f"drem_input_{number:05d}"


def _child(objects: Any, node: Any, name: str) -> Any:
    return next(objects.nodes[child.node_id] for child in node.children if child.local_name == name)


def _write_warmup(path: str, config: Config, weighted: bool) -> None:
    short, long = samples.sample_request(config, 10), samples.sample_request(config, 500)
    calls = [
        ("serving_default", short),
        ("serving_default", long),
        ("explain", short),
        ("examples", samples.as_examples(short)),
    ]
    if weighted:
        calls.append(("weighted", samples.with_weights(short, config, config.task_weights)))
    with files.replacing_path(path) as local, tf.io.TFRecordWriter(local) as writer:
        for signature, inputs in calls:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            for name, values in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString(deterministic=True))
