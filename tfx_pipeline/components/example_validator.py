"""ExampleValidator: TFDV compares these logs with those that the incumbent learnt from.

The stock component takes no earlier statistics, so it could only hold the data to a schema made from itself.
"""

import os

import tensorflow_data_validation as tfdv
from tfx.types import artifact_utils
from tfx.v1.dsl.components import InputArtifact, OutputArtifact, Parameter, component
from tfx.v1.types import standard_artifacts as standard

from drem_tf.config import Config
from drem_tf.io import files
from drem_tf.serving import versions
from tfx_pipeline import artifacts, data_checks, progress, references, sampling

FINDINGS = "anomalies.json"
STATISTICS = "statistics.pb"


@component
def ExampleValidator(
    statistics: InputArtifact[standard.ExampleStatistics],
    schema: InputArtifact[standard.Schema],
    anomalies: OutputArtifact[standard.ExampleAnomalies],
    config: Parameter[str],
    incumbent: Parameter[str],
) -> None:
    """Writes TFDV's anomalies, the findings for the report, and the statistics to store with the model."""
    progress.announce("ExampleValidator")
    settings, split = Config.from_json(config), f"Split-{sampling.SPLIT}"
    today = data_checks.of_model_columns(
        tfdv.load_stats_binary(os.path.join(statistics.uri, split, "FeatureStats.pb")), settings
    )
    earlier, served = today, references.resolve(incumbent)
    if served and files.exists(path := versions.extra_path(served, STATISTICS)):
        earlier = data_checks.Statistics.FromString(files.read(path))
    found = data_checks.validate(
        today, tfdv.load_schema_text(os.path.join(schema.uri, "schema.pbtxt")), earlier
    )

    anomalies.split_names = artifact_utils.encode_split_names([sampling.SPLIT])
    files.write(os.path.join(anomalies.uri, split, "SchemaDiff.pb"), found.SerializeToString())
    files.write(os.path.join(anomalies.uri, STATISTICS), today.SerializeToString())
    artifacts.write_json(anomalies.uri, FINDINGS, data_checks.describe(found, today, earlier, settings))
