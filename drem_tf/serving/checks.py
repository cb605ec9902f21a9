"""Whether an export loads and answers as TF Serving would have it."""

import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from drem_tf.errors import InputError
from drem_tf.serving import graphs, samples, saved_model, versions
from drem_tf.serving.served_model import ServedModel

# The server has no XLA. Random ops would mean that a twin was left in.
_UNSERVABLE = ("Xla", "Random", "StatelessRandom", "CheckNumerics")


def check(folder: str | os.PathLike[str]) -> list[str]:
    """A sentence per fault found."""
    try:
        model = ServedModel(folder)
        return [*_graph_faults(model.folder), *_warmup_faults(model), *_batching_faults(model)]
    except (InputError, tf.errors.OpError) as error:
        return [f"The model does not load and answer: {str(error).splitlines()[0]}"]


def batch_like_server(calls: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The server pads each tensor with its first element, and fills the batch with a copy of a row."""
    batch = {}
    for name in calls[0]:
        tensors = [call[name] for call in (*calls, calls[0])]
        if tensors[0].ndim > 1:
            width = max(t.shape[1] for t in tensors)
            fills = [np.full((len(t), width - t.shape[1]), t.flat[0], t.dtype) for t in tensors]
            tensors = [np.hstack(parts) for parts in zip(tensors, fills, strict=True)]
        batch[name] = np.concatenate(tensors)
    return batch


def _graph_faults(folder: str) -> Iterator[str]:
    nodes = graphs.nodes(graphs.read(folder).meta_graphs[0].graph_def)
    for op in sorted({node.op for node in nodes if node.op.startswith(_UNSERVABLE)}):
        yield f"The graph holds the op {op}, which does not belong in a served model."
    if any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes):
        yield "The graph must be compiled by XLA, which the server leaves off."


def _warmup_faults(model: ServedModel) -> Iterator[str]:
    for record in tf.data.TFRecordDataset(versions.extra_path(model.folder, saved_model.WARMUP)):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        signature = request.model_spec.signature_name
        outputs = model.run(signature, {name: tf.make_ndarray(t) for name, t in request.inputs.items()})
        if not outputs["valid"].all():
            yield f"The signature {signature} gives no valid scores for a warm-up request."


def _batching_faults(model: ServedModel) -> Iterator[str]:
    good = [samples.sample_request(model.config, items) for items in (1, 3, 8)]
    bad = [
        good[1] | {model.config.inputs[0]: np.full((1, 3), np.inf, np.float32)},
        *(good[1] | {"num_items": np.array([count], np.int32)} for count in (-1, 9)),
    ]
    together = model.run("serving_default", batch_like_server(good + bad))
    for request, scores in zip(good, together["scores"], strict=False):
        alone = model.run("serving_default", request)["scores"][0]
        if not np.allclose(alone, scores[: len(alone)], rtol=1e-3, atol=1e-3):
            yield f"A request of {len(alone)} items is scored differently in a padded batch."
    if together["valid"][len(good) : len(good + bad)].any():
        yield "A malformed request is not marked invalid."
    if not np.isfinite(together["scores"]).all():
        yield "Some scores are not finite, so a REST reply would not be JSON."
