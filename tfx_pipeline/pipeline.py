"""The one pipeline, for any orchestrator."""

import os
import uuid
from collections.abc import Sequence

import tensorflow_data_validation as tfdv
from tfx import v1 as tfx

from beam.noise import noise_config
from drem_tf.config import Config, Features
from drem_tf.data.splits import SPLITS
from drem_tf.errors import InputError
from tfx_pipeline.components import trainer, transform
from tfx_pipeline.components.evaluator import Evaluator
from tfx_pipeline.components.example_gen import ExampleGen
from tfx_pipeline.components.noise_gen import NoiseGen
from tfx_pipeline.components.pusher import Pusher

NAME = "drem"


def build(
    data: str,
    config: Config,
    out: str,
    beam_args: Sequence[str],
    *,
    window: int = 0,
    incumbent: str = "",
    fingerprint: str = "",
    recipe: str = "",
    metadata: str | None = None,
) -> tfx.dsl.Pipeline:
    """The components from `data` to `out`/serving. `runner` shows how to call it.

    Args:
        window: Days of noise statistics to merge. Above 0, `data` holds dated folders and the run is daily.
        incumbent: From `lineage`, the model to beat and, in a daily run, to start from.
        fingerprint: Of the data's files. Without it nothing is cached, as changed data would go unnoticed.
        recipe: Of the data and all settings. A model is not pushed over one of the same recipe.
        metadata: The SQLite file of ML Metadata, unless the orchestrator has a store of its own.
    """
    if set(out) & set("*?["):
        raise InputError(f"TFX takes *, ? and [ in a path for wildcards. Choose another --out than {out}.")
    root, (train, validation, _) = os.path.join(out, "pipeline"), SPLITS
    reading = _for_reading(config)
    yesterday = incumbent if window else ""

    example_gen = ExampleGen(data=data, fingerprint=fingerprint, config=_json(reading), daily=int(window > 0))
    examples = example_gen.outputs["examples"]
    # Exact counts of distinct values would shuffle every request's id.
    sketched = tfdv.StatsOptions(use_sketch_based_topk_uniques=True)
    statistics_gen = tfx.components.StatisticsGen(examples=examples, stats_options=sketched)
    statistics = statistics_gen.outputs["statistics"]
    # Inferred shapes would fix the length of lists that happen to be all alike.
    schema_gen = tfx.components.SchemaGen(statistics=statistics, infer_feature_shape=False)
    schema = schema_gen.outputs["schema"]
    validator = tfx.components.ExampleValidator(statistics=statistics, schema=schema)
    noise_gen = NoiseGen(
        examples=examples,
        config=_json(noise_config(reading.model_copy(update={"noise": config.noise}))),
        window=window,
        incumbent=yesterday,
    )
    transformer = tfx.components.Transform(
        examples=examples,
        schema=schema,
        preprocessing_fn=f"{transform.__name__}.preprocessing_fn",
        custom_config={"config": _json(reading.model_copy(update={"features": config.features}))},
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
            "checkpoints": os.path.join(root, "checkpoints"),
        },
    )
    model, noise_statistics = training.outputs["model"], noise_gen.outputs["statistics"]
    evaluator = Evaluator(
        examples=examples, model=model, statistics=noise_statistics, config=_json(config), incumbent=incumbent
    )
    pusher = Pusher(
        model=model,
        blessing=evaluator.outputs["blessing"],
        evaluation=evaluator.outputs["evaluation"],
        statistics=noise_statistics,
        out=out,
        recipe=recipe,
        incumbent=incumbent,
        attempt=uuid.uuid4().hex,
    )
    pusher.add_upstream_node(validator)

    store = metadata and tfx.orchestration.metadata.sqlite_metadata_connection_config(metadata)
    data_steps = [example_gen, statistics_gen, schema_gen, validator, noise_gen, transformer]
    return tfx.dsl.Pipeline(
        pipeline_name=NAME,
        pipeline_root=root,
        components=[*data_steps, training, evaluator, pusher],
        metadata_connection_config=store,
        enable_cache=bool(fingerprint),
        beam_pipeline_args=list(beam_args),
    )


def _for_reading(config: Config) -> Config:
    """Only the settings that reading depends on, so that tuning the rest leaves its cache valid."""
    return Config(
        data=config.data,
        tasks={
            name: task.model_copy(update={"weight": float(task.weight > 0)})
            for name, task in config.tasks.items()
        },
        features=Features(categorical=config.features.categorical, numeric=config.features.numeric),
    ).replace(noise={"segments": config.noise.segments}, evaluation={"slices": config.evaluation.slices})


def _json(config: Config) -> str:
    return config.model_dump_json()
