"""The one pipeline, for any orchestrator."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from apache_beam.options.pipeline_options import PipelineOptions
from tfx import v1 as tfx

from beam import runners
from beam.noise import noise_config
from drem_tf.config import Config, Task
from drem_tf.data.splits import SPLITS
from drem_tf.errors import InputError
from drem_tf.jobs import folders
from drem_tf.jobs.publishing import days, incumbents
from tfx_pipeline import artifacts, lineage, sample
from tfx_pipeline.components import trainer, transform
from tfx_pipeline.components.evaluator import Evaluator
from tfx_pipeline.components.example_gen import ExampleGen
from tfx_pipeline.components.example_validator import ExampleValidator
from tfx_pipeline.components.noise_gen import NoiseGen
from tfx_pipeline.components.pusher import Pusher

NAME = "drem"


@dataclass(frozen=True)
class Cache:
    """Hashes of what TFX's cache cannot see for itself.

    Attributes:
        data: Of the data's files.
        history: Of the noise statistics of the window's earlier days.
        recipe: Of both and of all settings. A model is not published over one of the same recipe.
    """

    data: str = ""
    history: str = ""
    recipe: str = ""


def build(
    data: str,
    config: Config,
    out: str,
    beam_args: Sequence[str],
    *,
    window: int = 0,
    force: bool = False,
    root: str | None = None,
    incumbent: str | None = None,
    cache: Cache | None = None,
    metadata: str | None = None,
) -> tfx.dsl.Pipeline:
    """The components from `data` to `out`/serving, for any of TFX's orchestrators.

    Args:
        data: The absolute path or the URL of the logs.
        config: The settings.
        out: The absolute path or the URL of the folder for the models and the report.
        beam_args: Apache Beam's options.
        window: Days of noise statistics to merge. Above 0, `data` holds dated folders and the run is daily.
        force: Whether to publish the model even if it is refused.
        root: The folder for the steps' outputs, if not `out`/pipeline.
        incumbent: A reference from `lineage`. By default it is whichever model is in service at the time.
        cache: Without it nothing is cached, as changed data would go unnoticed.
        metadata: The SQLite file of ML Metadata, unless the orchestrator has a store of its own.

    Returns:
        The TFX pipeline.
    """
    root, (train, validation, _) = root or os.path.join(out, "pipeline"), SPLITS
    if set(root) & set("*?["):
        raise InputError(
            f"TFX takes *, ? and [ for wildcards, so it cannot work in {root}. Choose another folder."
        )
    simulated = folders.is_simulated(data, out)
    incumbent = lineage.newest(out, simulated) if incumbent is None else incumbent
    hashes, reading, yesterday = cache or Cache(), for_reading(config), incumbent if window else ""
    # The examples outlast a change of incumbent, unless that one needs more columns.
    widens = (
        lineage.is_open(incumbent) or incumbents.with_inputs_of(lineage.locate(incumbent), reading) != reading
    )

    example_gen = ExampleGen(
        data=data,
        fingerprint=hashes.data,
        config=_json(reading),
        daily=int(window > 0 and not days.date_of(data)),
        incumbent=incumbent if widens else "",
    )
    examples = example_gen.outputs["examples"]
    statistics_gen = tfx.components.StatisticsGen(
        examples=example_gen.outputs["sample"], stats_options=sample.OPTIONS
    )
    statistics = statistics_gen.outputs["statistics"]
    # Inferred shapes would fix the length of lists that happen to be all alike.
    schema_gen = tfx.components.SchemaGen(statistics=statistics, infer_feature_shape=False)
    schema = schema_gen.outputs["schema"]
    validator = ExampleValidator(
        statistics=statistics, schema=schema, config=_json(reading), incumbent=incumbent
    )
    noise_gen = NoiseGen(
        examples=examples,
        config=_json(noise_config(reading.model_copy(update={"noise": config.noise}))),
        window=window,
        out=out,
        history=hashes.history,
        incumbent=yesterday,
    )
    transformer = tfx.components.Transform(
        examples=example_gen.outputs["counts"],
        schema=example_gen.outputs["counts_schema"],
        preprocessing_fn=f"{transform.__name__}.preprocessing_fn",
        custom_config={"config": _json(reading)},
        splits_config=tfx.proto.SplitsConfig(analyze=[train], transform=[]),
        materialize=False,
        disable_statistics=True,
        disable_analyzer_cache=True,
    )
    training = tfx.components.Trainer(
        examples=examples,
        transform_graph=transformer.outputs["transform_graph"],
        hyperparameters=noise_gen.outputs["noise"],
        run_fn=f"{trainer.__name__}.run_fn",
        train_args=tfx.proto.TrainArgs(splits=[train]),
        eval_args=tfx.proto.EvalArgs(splits=[validation]),
        custom_config={
            "config": _json(config),
            "incumbent": yesterday,
            "checkpoints": os.path.join(root, "checkpoints") if artifacts.tensorflow_reads(root) else "",
        },
    )
    training.add_upstream_node(validator)
    model, noise_statistics = training.outputs["model"], noise_gen.outputs["statistics"]
    evaluator = Evaluator(
        examples=examples, model=model, statistics=noise_statistics, config=_json(config), incumbent=incumbent
    )
    pusher = Pusher(
        examples=examples,
        anomalies=validator.outputs["anomalies"],
        statistics=noise_statistics,
        model=model,
        blessing=evaluator.outputs["blessing"],
        evaluation=evaluator.outputs["evaluation"],
        out=out,
        recipe=hashes.recipe,
        incumbent=incumbent,
        simulated=int(simulated),
        force=int(force),
        attempt=uuid.uuid4().hex,
    )

    store = metadata and tfx.orchestration.metadata.sqlite_metadata_connection_config(metadata)
    data_steps = [example_gen, statistics_gen, schema_gen, validator, noise_gen, transformer]
    return tfx.dsl.Pipeline(
        pipeline_name=NAME,
        pipeline_root=root,
        components=[*data_steps, training, evaluator, pusher],
        metadata_connection_config=store,
        enable_cache=cache is not None,
        beam_pipeline_args=list(beam_args),
    )


def is_local(beam_args: Sequence[str]) -> bool:
    """Whether Beam's workers, by the options that `runners.arguments` gave, share this machine's disk."""
    options = PipelineOptions(list(beam_args)).get_all_options()
    return options["runner"] == runners.LOCAL or options["environment_type"] == "LOOPBACK"


def for_reading(config: Config) -> Config:
    """Only the settings that reading depends on, so that tuning the rest leaves its cache valid."""
    return Config(
        data=config.data,
        tasks={name: _without_amounts(task) for name, task in config.tasks.items()},
        features=config.features,
    ).replace(noise={"segments": config.noise.segments}, evaluation={"slices": config.evaluation.slices})


def _without_amounts(task: Task) -> Task:
    """Only whether a task has a weight and a limit, and which way it points."""
    limit = None if task.max_loss is None else 0.0
    return task.model_copy(update={"weight": float(task.weight and task.direction), "max_loss": limit})


def _json(config: Config) -> str:
    return config.model_dump_json()
