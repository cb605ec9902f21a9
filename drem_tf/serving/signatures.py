"""The functions that a SavedModel offers. Each maps named input tensors to named output tensors."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from drem_tf.config import Config
from drem_tf.models.ranker import input_specs
from drem_tf.serving import interface
from drem_tf.serving.inputs import CheckedInputs, Tensors, check_inputs, check_weights, parse_examples
from drem_tf.serving.scorers import HeadsScorer, NetworkScorer

Outputs = dict[str, tf.Tensor]


class Signature(NamedTuple):
    """A function of a SavedModel, with the type and the shape of each of its inputs."""

    specs: dict[str, tf.TensorSpec]
    function: Callable[[Tensors], Outputs]


def build(config: Config, scorer: HeadsScorer | NetworkScorer) -> dict[str, Signature]:
    """The signatures of a model, by name. docs/serving.md describes them."""

    @tf.function(autograph=False)  # The signatures share one trace of it.
    def checked(inputs: Tensors) -> CheckedInputs:
        return check_inputs(config, inputs)

    def score(inputs: Tensors) -> Outputs:
        return _outputs(*scorer.score(checked(inputs)))

    def examples(inputs: Tensors) -> Outputs:
        return score(parse_examples(config, inputs["examples"]))

    def explain(inputs: Tensors) -> Outputs:
        scores, shares, remainder, batch = scorer.explain(checked(inputs))
        return _outputs(scores, batch) | {
            "shares": _padded(shares, batch, 0.0),
            "remainder": _padded(remainder, batch, interface.NO_SCORE),
        }

    columns = input_specs(config)
    signatures = {
        "serving_default": Signature(columns, score),
        "examples": Signature({"examples": tf.TensorSpec([None], tf.string)}, examples),
        "explain": Signature(columns, explain),
    }
    if isinstance(scorer, HeadsScorer):
        name = interface.weights_input(config)

        def weighted(inputs: Tensors) -> Outputs:
            weights, batch = check_weights(config, inputs[name], checked({n: inputs[n] for n in columns}))
            return _outputs(tf.reduce_sum(scorer.item_terms(batch) * weights[:, None], -1), batch)

        weights_spec = tf.TensorSpec([None, len(config.tasks)], tf.float32)
        signatures["weighted"] = Signature(columns | {name: weights_spec}, weighted)
    return signatures


def _outputs(scores: tf.Tensor, batch: CheckedInputs) -> Outputs:
    return {"scores": _padded(scores, batch, interface.NO_SCORE), "valid": batch.valid}


def _padded(values: tf.Tensor, batch: CheckedInputs, fill: float) -> tf.Tensor:
    """`values` [B, L, ...] at the width of the call, with `fill` wherever there is no valid item."""
    more_axes = values.shape.rank - 2
    values = tf.where(batch.mask[..., None] if more_axes else batch.mask, values, fill)
    padding = [[0, 0], [0, batch.width - tf.shape(batch.mask)[1]]] + [[0, 0]] * more_axes
    return tf.pad(values, padding, constant_values=fill)
