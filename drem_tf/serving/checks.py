"""Whether a SavedModel loads and answers as TF Serving would have it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.feedback import FittedHeads
from drem_tf.io import files
from drem_tf.serving import samples, versions
from drem_tf.serving.served_model import ServedModel

# The server has no XLA. A random op would mean that the noise of training was left in.
_UNSERVABLE = ("Xla", "Random", "StatelessRandom", "CheckNumerics")
# For float32's rounding, relative to the sum of the absolute values of a score's terms.
_TOLERANCE = 1e-4


def check(model: ServedModel | files.Path) -> list[str]:
    """Calls every signature of a SavedModel as the server would.

    Args:
        model: An open model, or its folder.

    Returns:
        A sentence for each fault that was found.
    """
    try:
        model = model if isinstance(model, ServedModel) else ServedModel(model)
        kinds = _graph_faults, _warmup_faults, _batching_faults, _numpy_faults
        return [fault for faults in kinds for fault in faults(model)]
    except (InputError, tf.errors.OpError) as error:
        return [f"The model does not load and answer: {str(error).splitlines()[0]}"]


def graph_scores(model: ServedModel, requests: Requests, weights: np.ndarray | None = None) -> np.ndarray:
    """[M] the scores that the graph itself gives, by the signature `weighted` if there are `weights`."""

    def call(inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        if weights is None:
            return model.run("serving_default", inputs)
        return model.run("weighted", samples.with_weights(inputs, model.config, weights))

    return per_row(call, requests, model.config, {"scores": ()})[0]


def agree(heads: FittedHeads, requests: Requests, scores: np.ndarray, others: np.ndarray) -> bool:
    """Whether two sets of the scores of `requests` differ by no more than the rounding of float32."""
    sizes = (1 + np.abs(heads.terms(requests)) + heads.coefficients.scale) @ np.abs(heads.weight_vector)
    return bool((np.abs(scores - others) <= _TOLERANCE * sizes).all())


def batch_like_server(calls: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Joins calls as TF Serving does. It pads each tensor with its first element, and may repeat a row."""
    batch = {}
    for name in calls[0]:
        tensors = [call[name] for call in (*calls, calls[0])]
        if tensors[0].ndim > 1:
            width = max(t.shape[1] for t in tensors)
            fills = [np.full((len(t), width - t.shape[1]), t.flat[0], t.dtype) for t in tensors]
            tensors = [np.hstack(parts) for parts in zip(tensors, fills, strict=True)]
        batch[name] = np.concatenate(tensors)
    return batch


def _graph_faults(model: ServedModel) -> Iterator[str]:
    nodes = model.graph.nodes
    for op in sorted({node.op for node in nodes if node.op.startswith(_UNSERVABLE)}):
        yield f"The graph holds the op {op}, which does not belong in a served model."
    if any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes):
        yield "The graph must be compiled by XLA, which the server leaves off."


def _warmup_faults(model: ServedModel) -> Iterator[str]:
    with files.local(versions.extra_path(model.folder, versions.WARMUP)) as path:
        records = list(tf.data.TFRecordDataset(path).as_numpy_iterator())
    for record in records:
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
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


def _numpy_faults(model: ServedModel) -> Iterator[str]:
    """The gate and `drem score` take the default model's scores from NumPy, and the server from the graph."""
    if not (model.steerable and (heads := model.heads)):
        return
    requests = samples.edge_cases(model.config, heads)
    other = heads.with_weights({name: (-1.5) ** (k % 3) for k, name in enumerate(heads.kinds)})
    for signature, mixed, weights in (
        ("serving_default", heads, None),
        ("weighted", other, other.weight_vector),
    ):
        if not agree(mixed, requests, mixed(requests), graph_scores(model, requests, weights)):
            yield f"The signature {signature} does not give the scores that the gate evaluated."
