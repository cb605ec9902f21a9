"""Pusher: hands the evaluated model to `publishing`, which `drem fit` also ends with.

The stock Pusher copies in place and names versions by the second, so a killed run could leave half a model
and two quick ones could lose a version.
"""

import os

from tfx.v1.dsl.components import InputArtifact, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from drem_tf.config import Config
from drem_tf.io import files
from drem_tf.jobs import publishing
from drem_tf.jobs.publishing import incumbents
from drem_tf.serving import versions
from tfx_pipeline import artifacts, noise_window, progress, references
from tfx_pipeline.components import evaluator, example_gen, example_validator, noise_gen, trainer

DESTINATION = "pushed_destination"


@component
def Pusher(
    examples: InputArtifact[standard.Examples],
    anomalies: InputArtifact[standard.ExampleAnomalies],
    statistics: InputArtifact[standard.ExampleStatistics],
    model: InputArtifact[standard.Model],
    blessing: InputArtifact[standard.ModelBlessing],
    evaluation: InputArtifact[standard.ModelEvaluation],
    pushed_model: OutputArtifact[standard.PushedModel],
    out: Parameter[str],
    recipe: Parameter[str],
    incumbent: Parameter[str],
    simulated: Parameter[int],
    force: Parameter[int],
    attempt: Parameter[str],
) -> None:
    """Publishes the model, or puts it in refused/.

    The verdict comes from `evaluation`, and `blessing` only records the lineage that TFX's tools expect.
    `attempt` differs from run to run, because the cache cannot know what the serving folder holds now.
    """
    progress.announce("Pusher")
    source = artifacts.read_json(examples.uri, example_gen.SOURCE)
    findings = artifacts.read_json(anomalies.uri, example_validator.FINDINGS)
    reasons = [finding["description"] for finding in findings if finding["refuses"]]
    notes = [finding["description"] for finding in findings if not finding["refuses"]]
    results = evaluator.read_results(evaluation.uri)
    days = artifacts.read_json(statistics.uri, noise_gen.DAYS)
    lineage = publishing.Lineage(
        # If the first step saw the incumbent that is there now, so did the Evaluator.
        incumbent=source["incumbent"] if references.is_deferred(incumbent) else os.path.basename(incumbent),
        simulated=bool(simulated),
        day=source["day"],
        period=artifacts.read_json(examples.uri, example_gen.PERIOD),
        recipe=recipe,
        days=days,
        ranker=os.path.join(model.uri, publishing.RANKER),
    )
    candidate = publishing.Candidate(
        os.path.join(model.uri, trainer.SAVED_MODEL),
        lineage.ranker,
        publishing.amended(results, reasons, notes) | {"anomalies": findings},
        lineage,
        {example_validator.STATISTICS: files.read(os.path.join(anomalies.uri, example_validator.STATISTICS))},
    )
    folder = publishing.publish(out, candidate, force=bool(force), fixed_inputs=True)
    published = bool(versions.verdict(folder))
    pushed_model.set_int_custom_property("pushed", int(published))
    pushed_model.set_string_custom_property(DESTINATION, folder)

    # A day that came late replaces no model, but its noise still belongs in the windows of the days to come.
    late = lineage.day < publishing.Lineage.of(incumbents.find(out, bool(simulated))).day
    sound = not reasons and results["verdict"]["sound_logs"]
    if days and sound and (published or late):
        kept = noise_window.path_for(lineage.day, out, Config.parse(results["config"]))
        files.copy(os.path.join(statistics.uri, noise_gen.STATISTICS), kept)
