"""Pusher: publishes a blessed model as the next version, and writes the report either way.

The stock Pusher copies in place and names versions by the second, so a killed run could leave half a model
and two quick ones could lose a version.
"""

import json
import os

from tfx.v1.dsl.components import InputArtifact, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from drem_tf import serving
from drem_tf.jobs.outcome import write_results
from tfx_pipeline import artifacts, lineage
from tfx_pipeline.components import evaluator, noise_gen, trainer


@component
def Pusher(
    model: InputArtifact[standard.Model],
    blessing: InputArtifact[standard.ModelBlessing],
    evaluation: InputArtifact[standard.ModelEvaluation],
    statistics: InputArtifact[standard.ExampleStatistics],
    pushed_model: OutputArtifact[standard.PushedModel],
    out: Parameter[str],
    recipe: Parameter[str],
    incumbent: Parameter[str],
    attempt: Parameter[str],
) -> None:
    """`attempt` differs from run to run. The cache cannot know what the serving folder holds now."""
    results, base = evaluator.read_results(evaluation.uri), os.path.join(out, "serving")
    blessed = blessing.get_int_custom_property("blessed")
    pushed_model.set_int_custom_property("pushed", blessed)
    if blessed:
        version = serving.latest(base)
        if not recipe or lineage.Lineage.of(version).recipe != recipe:
            made = lineage.Lineage(
                recipe,
                os.path.basename(lineage.locate(incumbent) or ""),
                os.path.join(model.uri, trainer.RANKER),
                artifacts.read_json(statistics.uri, noise_gen.DAYS),
            )
            extra = {"metrics.json": json.dumps(results, indent=1), lineage.FILE: made.to_json()}
            version = serving.publish(os.path.join(model.uri, trainer.SAVED_MODEL), base, extra)
        pushed_model.set_string_custom_property("pushed_destination", version)
    write_results(out, results)
