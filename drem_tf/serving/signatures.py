"""The graph that an export holds, and its signatures."""

import re
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drem_tf.config import Config
from drem_tf.feedback import FittedHeads
from drem_tf.models.ranker import Ranker, input_specs
from drem_tf.serving import admission, contract
from drem_tf.serving.admission import Batch, Tensors
from drem_tf.serving.scorers import BackboneScorer, HeadsScorer

Outputs = dict[str, tf.Tensor]


class Signature(NamedTuple):
    inputs: Tensors
    outputs: Tensors


def build(ranker: Ranker, weights: list[np.ndarray]) -> dict[str, Signature]:
    """Adds the ops of every signature to the default graph. `weights` are the values of the ranker's."""
    config, signatures = ranker.config, {}
    columns = {name: _placeholder(name, spec) for name, spec in input_specs(config).items()}
    examples = _placeholder("examples", tf.TensorSpec([None], tf.string))
    batch = admission.admit(config, columns)
    parsed = admission.admit(config, admission.parse_examples(config, examples))
    if ranker.steerable and ranker.heads:
        explained, of_examples, signatures["weighted"] = _of_heads(
            config, ranker.heads, columns, batch, parsed
        )
    else:
        explained, of_examples = _of_backbone(BackboneScorer(ranker, weights), batch, parsed)
    return signatures | {
        "serving_default": Signature(columns, {name: explained[name] for name in ("scores", "valid")}),
        "explain": Signature(columns, explained),
        "examples": Signature({"examples": examples}, of_examples),
    }


def _of_heads(
    config: Config, heads: FittedHeads, columns: Tensors, batch: Batch, parsed: Batch
) -> tuple[Outputs, Outputs, Signature]:
    """A task's share of a score is its weighted term, and nothing remains."""
    scorer, own = HeadsScorer(heads), heads.weight_vector

    def answer(terms: tf.Tensor, batch: Batch) -> Outputs:
        return _answer(tf.reshape(tf.matmul(own[None], terms), tf.shape(batch.mask)), batch)

    terms = scorer.terms(batch)
    by_item = tf.reshape(tf.transpose(terms), tf.concat([tf.shape(batch.mask), [len(own)]], 0))
    given = _placeholder("task_weights", tf.TensorSpec([None, len(own)], tf.float32))
    weights, steered = admission.admit_weights(config, given, batch)
    weighted = Signature(
        {**columns, contract.weights_input(config): given},
        _answer(tf.reduce_sum(by_item * weights[:, None], -1), steered),
    )
    explained = answer(terms, batch) | {"shares": _widened(by_item * own, batch, 0.0)}
    explained["remainder"] = _widened(tf.zeros_like(batch.mask, tf.float32), batch, contract.NO_SCORE)
    return explained, answer(scorer.terms(parsed), parsed), weighted


def _of_backbone(scorer: BackboneScorer, batch: Batch, parsed: Batch) -> tuple[Outputs, Outputs]:
    """A task's share is what the score would lose if that task gave every item the request's mean logit."""

    def finite(scores: tf.Tensor, batch: Batch) -> Batch:
        valid = batch.valid & tf.reduce_all(tf.math.is_finite(scores) | ~batch.mask, 1)
        return batch._replace(mask=batch.mask & valid[:, None], valid=valid)

    items = scorer.items(batch)
    scores, of_examples = scorer.scores(items), scorer.scores(scorer.items(parsed))
    batch = finite(scores, batch)
    explained = _answer(scores, batch)
    explained["shares"] = _widened(scores[..., None] - scorer.levelled_scores(items), batch, 0.0)
    explained["remainder"] = explained["scores"] - tf.reduce_sum(explained["shares"], -1)
    return explained, _answer(of_examples, finite(of_examples, parsed))


def _answer(scores: tf.Tensor, batch: Batch) -> Outputs:
    return {"scores": _widened(scores, batch, contract.NO_SCORE), "valid": batch.valid}


def _widened(values: tf.Tensor, batch: Batch, fill: float) -> tf.Tensor:
    """`values` [B, L, ...] at the width of the call, with `fill` wherever there is no valid item."""
    more = values.shape.rank - 2
    values = tf.where(batch.mask[..., None] if more else batch.mask, values, fill)
    padding = [[0, 0], [0, batch.width - tf.shape(batch.mask)[1]]] + [[0, 0]] * more
    return tf.pad(values, padding, constant_values=fill)


def _placeholder(name: str, spec: tf.TensorSpec) -> tf.Tensor:
    """An input. Its signature has the column's own name and shape.

    Its op has a name that TensorFlow allows, and takes any shape: the server checks none, so the optimiser
    must not count on one. `admission` does the checking.
    """
    tensor = tf.compat.v1.placeholder(spec.dtype, None, "input_" + re.sub("[^A-Za-z0-9]", "_", name))
    tensor.set_shape(spec.shape)
    return tensor
