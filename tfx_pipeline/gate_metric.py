"""drem_tf's measurements and gate, in the forms that TensorFlow Model Analysis runs.

An extract is a whole chunk of requests. TFMA's own extractors pass one example at a time through Python, and
could not score the same requests again under noise.
"""

import json
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import tensorflow_model_analysis as tfma

from beam.merging import MergeFn
from drem_tf import evaluation, serving
from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.jobs.gating import GateInputs
from drem_tf.noise import NoiseModel
from tfx_pipeline import tf_examples

ACCEPTED = "accepted"
RESULTS = "results"

_MEASUREMENTS = "measurements"
_GAUCS = (names.gauc_at(0), names.PERTURBED_GAUC, names.FEEDBACK_GAUC, names.PERTURBED_FEEDBACK_GAUC)


class MeasureFn(beam.DoFn):
    """The extractor: scores and measures the requests in a file of examples, whose path is its input."""

    def __init__(self, models: dict[str, str], config: Config, noise: NoiseModel) -> None:
        super().__init__()
        self._models, self._config, self._noise = models, config, noise

    def setup(self) -> None:
        self._scorers = {name: serving.ServedModel(path) for name, path in self._models.items()}

    def process(self, extracts: dict[str, Any]) -> Iterator[dict[str, Any]]:
        inputs = [name for model in self._scorers.values() for name in model.config.inputs]
        for requests in tf_examples.ExampleReader([extracts[tfma.INPUT_KEY].decode()], self._config, inputs):
            yield {_MEASUREMENTS: evaluation.measure(requests, self._scorers, self._noise)}


class GateMetric(tfma.metrics.Metric):
    """Gives `accepted` (1 or 0), the model's GAUCs, and as `results` the whole of metrics.json.

    `context` is the JSON of a `gating.GateInputs`.
    """

    def __init__(self, context: str, name: str = ACCEPTED) -> None:
        super().__init__(_computations, context=context, name=name)


def _computations(context: str, name: str) -> list[tfma.metrics.MetricComputation]:
    keys = [tfma.metrics.MetricKey(name=key) for key in (name, RESULTS, *_GAUCS)]
    return [tfma.metrics.MetricComputation(keys, [_TakeMeasurements()], _GateFn(context, keys))]


class _TakeMeasurements(tfma.metrics.Preprocessor):
    def process(self, extracts: dict[str, Any]) -> Iterator[evaluation.Measurements]:
        yield extracts[_MEASUREMENTS]


class _GateFn(MergeFn):
    def __init__(self, context: str, keys: list[tfma.metrics.MetricKey]) -> None:
        super().__init__()
        self._context, self._keys = context, keys

    def extract_output(self, total: evaluation.Measurements) -> dict[tfma.metrics.MetricKey, Any]:
        results = GateInputs.model_validate_json(self._context).results(total)
        gaucs = [total.values(measure, names.MODEL).mean for measure in _GAUCS]
        values = [float(results["verdict"]["accepted"]), json.dumps(results), *gaucs]
        return dict(zip(self._keys, values, strict=True))
