"""The default model as an ONNX graph that scores one request."""

import functools
import operator
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from drem_tf.config import Config
from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import Requests
from drem_tf.feedback import FittedHeads
from drem_tf.serving import interface
from drem_tf.serving.portable.onnx_nodes import Nodes, Value
from drem_tf.version import VERSION

FORMAT_VERSION = 1
# Those of ONNX 1.12, which runtimes have had since 2022.
_IR_VERSION, _ML = 8, "ai.onnx.ml"
_OPSETS = {"": 17, _ML: 2}


def serialize(config: Config, heads: FittedHeads) -> bytes:
    """The content of a .onnx file."""
    texts, output = heads.features.vocabularies, interface.free_name("scores", config.inputs)
    xp = Nodes({*config.inputs, output})
    _add_scores(xp, config, heads, output)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.STRING if name in texts else TensorProto.FLOAT, ["N"])
        for name in config.inputs
    ]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N"])]
    return helper.make_model(
        helper.make_graph(xp.nodes, "ranker", inputs, outputs, xp.constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items() if texts or pair[0] != _ML],
        ir_version=_IR_VERSION,
        producer_name="drem_tf",
        producer_version=VERSION,
        model_version=FORMAT_VERSION,
    ).SerializeToString()


def scores(content: bytes, requests: Requests) -> np.ndarray:
    """[M] what onnxruntime makes of that content, for one request after another."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    calls = (raw_columns(requests.take(np.array([r])), requests.config) for r in range(len(requests)))
    return np.concatenate([session.run(None, call)[0] for call in calls])


def _add_scores(xp: Nodes, config: Config, heads: FittedHeads, output: str) -> None:
    model, ranges, tasks = heads.transposed, interface.ranges(config), len(heads.kinds)
    # Unlike a reshaped concatenation, this refuses columns of unequal length.
    columns = xp.add("SequenceConstruct", *(Value(xp, name) for name in ranges))
    numbers = xp.add("ConcatFromSequence", columns, axis=0, new_axis=1)
    values = xp.add("Gather", numbers, np.arange(tasks)) if len(ranges) > tasks else numbers

    effects = [*_category_effects(xp, heads), *_bin_effects(xp, heads, numbers)]
    logits, x = model.head_logits(xp, values, functools.reduce(operator.add, effects) if effects else None)
    if heads.mix == "item":
        terms = model.item_terms(xp, logits, x)
    else:
        shown = xp.clip(xp.floats(xp.add("Shape", numbers, start=1)), 2, heads.most_shown)
        terms = model.request_terms(xp, logits, x, lambda v: xp.add("ReduceMean", v, axes=[1]), shown)

    low, high = np.array(list(ranges.values()), np.float32).T[..., None]
    faults = xp.add("ReduceSum", xp.floats((numbers < low) | (numbers > high)), keepdims=0)
    invalid = xp.add("Cast", faults, to=TensorProto.BOOL)
    xp.add("Where", invalid, interface.NO_SCORE, xp.add("MatMul", heads.weight_vector, terms), name=output)


def _category_effects(xp: Nodes, heads: FittedHeads) -> list[Value]:
    """[K, N] what the categorical features add to the heads, if there are any."""
    rows = []
    for name, vocabulary in heads.features.vocabularies.items():
        entries: dict[str, Any] = {
            "keys_strings": ["", *vocabulary],
            "values_int64s": range(len(vocabulary) + 1),
        }
        codes = xp.add("LabelEncoder", Value(xp, name), domain=_ML, default_int64=0, **entries)
        rows.append(xp.add("Gather", heads.transposed.tables[name], codes))
    return [xp.add("Transpose", xp.add("Sum", *rows))] if rows else []


def _bin_effects(xp: Nodes, heads: FittedHeads, numbers: Value) -> list[Value]:
    """The same for numeric features. ONNX has no sorted search, so each edge reached adds a step."""
    features, tables = heads.features.edges, heads.transposed.tables
    if not features:
        return []
    # NaN reaches no edge, not even the first, and so stays at the row for missing values.
    edges = np.concatenate([[-np.inf, *edges] for edges in features.values()]).astype(np.float32)
    rows = np.repeat(len(heads.kinds) + np.arange(len(features)), [len(e) + 1 for e in features.values()])
    reached = xp.floats(xp.add("Gather", numbers, rows) >= edges[:, None])
    steps = np.concatenate([np.diff(tables[name], axis=0) for name in features])
    return [xp.matmul(reached, steps) + np.sum([tables[name][0] for name in features], 0)[:, None]]
