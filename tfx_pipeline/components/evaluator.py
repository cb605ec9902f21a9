"""Evaluator: TFMA measures the model beside the incumbent, and blesses it if it passes the gate."""

import json
import os

import apache_beam as beam
import tensorflow_model_analysis as tfma
from tfx.v1.dsl.components import BeamComponentParameter, InputArtifact, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from drem_tf import serving
from drem_tf.config import Config
from drem_tf.data.table_counts import TableCounts
from drem_tf.evaluation import names
from drem_tf.io import files
from drem_tf.jobs.gating import GateInputs
from tfx_pipeline import artifacts, gate_metric, progress, references, tf_examples
from tfx_pipeline.components import example_gen, noise_gen, trainer


@component(use_beam=True)
def Evaluator(
    examples: InputArtifact[standard.Examples],
    model: InputArtifact[standard.Model],
    statistics: InputArtifact[standard.ExampleStatistics],
    evaluation: OutputArtifact[standard.ModelEvaluation],
    blessing: OutputArtifact[standard.ModelBlessing],
    config: Parameter[str],
    incumbent: Parameter[str],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Writes TFMA's evaluation, which holds the content of metrics.json, and the blessing."""
    progress.announce("Evaluator")
    candidate, served = os.path.join(model.uri, trainer.SAVED_MODEL), references.resolve(incumbent)
    models = {names.MODEL: candidate} | ({names.INCUMBENT: served} if served else {})
    context = GateInputs.of(
        serving.ServedModel(candidate),
        served,
        TableCounts(**artifacts.read_json(examples.uri, example_gen.TABLE_COUNTS)),
        artifacts.read_json(model.uri, trainer.HISTORY),
        artifacts.read_json(statistics.uri, noise_gen.FAULTS),
    )
    measure = gate_metric.MeasureFn(models, Config.from_json(config), context.noise)
    with beam_pipeline as pipeline:
        (
            pipeline
            | beam.Create(
                [{tfma.INPUT_KEY: path.encode()} for path in tf_examples.split_files(examples, "test")]
            )
            | tfma.ExtractEvaluateAndWriteResults(
                eval_config=_eval_config(context.model_dump_json()),
                extractors=[
                    tfma.extractors.Extractor("Measure", beam.ParDo(measure)),
                    tfma.extractors.SliceKeyExtractor(materialize=False),
                ],
                output_path=evaluation.uri,
            )
        )

    # What the stock Evaluator records, so that TFX's resolvers and pushers understand this blessing.
    blessed = tfma.load_validation_result(evaluation.uri).validation_ok
    blessing.set_int_custom_property("blessed", int(blessed))
    blessing.set_int_custom_property("current_model_id", model.id)
    files.write(os.path.join(blessing.uri, "BLESSED" if blessed else "NOT_BLESSED"), b"")


def read_results(evaluation: str) -> dict:
    """The content of metrics.json, from an Evaluator's output."""
    [overall] = tfma.load_metrics(evaluation)
    values = {metric.key.name: metric.value for metric in overall.metric_keys_and_values}
    return json.loads(values[gate_metric.RESULTS].bytes_value)


def _eval_config(context: str) -> tfma.EvalConfig:
    """It has one slice: the gate needs all the configured ones at once, to correct for their number."""
    gate = tfma.MetricConfig(
        class_name=gate_metric.GateMetric.__name__,
        module=gate_metric.__name__,
        config=json.dumps({"context": context, "name": gate_metric.ACCEPTED}),
        threshold=tfma.MetricThreshold(value_threshold=tfma.GenericValueThreshold(lower_bound={"value": 1})),
    )
    return tfma.EvalConfig(
        metrics_specs=[tfma.MetricsSpec(metrics=[gate])], slicing_specs=[tfma.SlicingSpec()]
    )
