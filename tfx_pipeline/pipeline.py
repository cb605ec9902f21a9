"""The TFX pipeline: which components it has, and what each gets from the others."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions
from tfx import v1 as tfx

from beam import runners
from beam.noise import noise_config
from drem_tf.config import Config, Task
from drem_tf.data.splits import SPLITS
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.jobs import folders
from drem_tf.jobs.publishing import days, incumbents
from tfx_pipeline import references, sampling
from tfx_pipeline.components import trainer, transform
from tfx_pipeline.components.evaluator import Evaluator
from tfx_pipeline.components.example_gen import ExampleGen
from tfx_pipeline.components.example_validator import ExampleValidator
from tfx_pipeline.components.noise_gen import NoiseGen
from tfx_pipeline.components.pusher import Pusher

NAME = "drem"


@dataclass(frozen=True)
class Fingerprints:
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
    cache: Fingerprints | None = None,
    metadata: str | None = None,
) -> tfx.dsl.Pipeline:
    """Builds the pipeline that trains on `data` and publishes in `out`, for any of TFX's orchestrators.

    Args:
        data: The absolute path or the URL of the logs.
        config: The settings.
        out: The absolute path or the URL of the folder for the models and the report.
        beam_args: Apache Beam's options.
        window: Days of noise statistics to merge. Above 0, `data` holds dated folders and the run is daily.
        force: Whether to publish the model even if it is refused.
        root: The folder for the steps' outputs, if not `out`/pipeline.
        incumbent: A string from `references.to`. By default it is whichever model is in service at the time.
        cache: Hashes of the inputs. Without them nothing is cached, as changed data would go unnoticed.
        metadata: The SQLite file of ML Metadata, unless the orchestrator has a store of its own.

    Returns:
        The TFX pipeline. Nothing has been read or run yet.

    >>> config = drem_tf.simulate(requests=10).config
    >>> steps = build("/data/logs", config, "/data/ranker", []).components
    >>> steps[0].id, steps[-1].id
    ('ExampleGen', 'Pusher')
    """
    root, (train, validation, _) = root or os.path.join(out, "pipeline"), SPLITS
    if set(root) & set("*?["):
        raise InputError(
            f"TFX takes *, ? and [ for wildcards, so it cannot work in {root}. Choose another folder."
        )
    simulated = folders.is_simulated(data, out)
    incumbent = references.deferred(out, simulated) if incumbent is None else incumbent
    hashes, reading = cache or Fingerprints(), for_reading(config)
    # A step that does not need the incumbent is not told of it, so that its cache outlasts a new version.
    for_daily_steps = incumbent if window else ""
    may_need_more_columns = references.is_deferred(incumbent) or (
        incumbents.with_inputs_of(references.resolve(incumbent), reading) != reading
    )

    example_gen = ExampleGen(
        data=data,
        fingerprint=hashes.data,
        config=reading.model_dump_json(),
        daily=int(window > 0 and not days.date_of(data)),
        incumbent=incumbent if may_need_more_columns else "",
    )
    examples = example_gen.outputs["examples"]
    statistics_gen = tfx.components.StatisticsGen(
        examples=example_gen.outputs["sample"], stats_options=sampling.OPTIONS
    )
    statistics = statistics_gen.outputs["statistics"]
    # Inferred shapes would fix the length of lists that happen to be all alike.
    schema_gen = tfx.components.SchemaGen(statistics=statistics, infer_feature_shape=False)
    schema = schema_gen.outputs["schema"]
    validator = ExampleValidator(
        statistics=statistics, schema=schema, config=reading.model_dump_json(), incumbent=incumbent
    )
    noise_gen = NoiseGen(
        examples=examples,
        config=noise_config(reading.model_copy(update={"noise": config.noise})).model_dump_json(),
        window=window,
        out=out,
        history=hashes.history,
        incumbent=for_daily_steps,
    )
    transformer = tfx.components.Transform(
        examples=example_gen.outputs["counts"],
        schema=example_gen.outputs["counts_schema"],
        preprocessing_fn=f"{transform.__name__}.preprocessing_fn",
        custom_config={"config": reading.model_dump_json()},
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
            "config": config.model_dump_json(),
            "incumbent": for_daily_steps,
            "checkpoints": os.path.join(root, "checkpoints") if tensorflow_reads(root) else "",
        },
    )
    training.add_upstream_node(validator)
    model, noise_statistics = training.outputs["model"], noise_gen.outputs["statistics"]
    evaluator = Evaluator(
        examples=examples,
        model=model,
        statistics=noise_statistics,
        config=config.model_dump_json(),
        incumbent=incumbent,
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


def tensorflow_reads(path: str) -> bool:
    """Whether TensorFlow has a file system for a path. TFX's own components can use no other."""
    return not files.is_url(path) or path.partition("://")[0] in tf.io.gfile.get_registered_schemes()


def for_reading(config: Config) -> Config:
    """Only the settings that reading depends on, so that tuning the rest leaves its cache valid."""
    return Config(
        data=config.data,
        tasks={name: _task_for_reading(task) for name, task in config.tasks.items()},
        features=config.features,
    ).replace(noise={"segments": config.noise.segments}, evaluation={"slices": config.evaluation.slices})


def _task_for_reading(task: Task) -> Task:
    """The task with its weight reduced to a sign, and its limit to whether it has one."""
    limit = None if task.max_loss is None else 0.0
    return task.model_copy(update={"weight": float(task.weight and task.direction), "max_loss": limit})
