"""`drem run --compile`: the pipeline as a spec for Vertex AI or Kubeflow Pipelines."""

import json
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import yaml
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig
from tfx import v1 as tfx

from beam import runners
from drem_tf.config import Config, ConfigLike
from drem_tf.errors import InputError, suggest
from drem_tf.evaluation.formulas import check_production
from drem_tf.io import files
from drem_tf.models import check_options
from tfx_pipeline import pipeline, progress, step

Resources: TypeAlias = PipelineDeploymentConfig.PipelineContainerSpec.ResourceSpec

_EVERY_STEP = "default"


def write(
    data: files.Path,
    config: ConfigLike,
    out: files.Path,
    spec: files.Path,
    image: str,
    beam_args: Sequence[str] = (),
    window: int = 0,
    *,
    force: bool = False,
    artifacts: files.Path | None = None,
) -> None:
    """Writes the spec, and reads or submits nothing. Each run of it finds its day and its incumbent itself.

    Args:
        data: The logs: a file, a folder or a glob.
        config: A `Config`, a mapping or a TOML file. Its `resources` give each step's CPUs, memory and GPUs.
        out: The folder for the models and the report.
        spec: The file to write. A .json file holds a `PipelineJob`, and a .yaml file its `PipelineSpec`.
        image: The container image of the steps and of Beam's workers.
        beam_args: Apache Beam's options.
        window: For a daily run, the number of days whose noise statistics are merged.
        force: Whether every run of the spec publishes its model even if it is refused.
        artifacts: The pipeline root, if not `out`/pipeline.

    >>> config = drem_tf.simulate(requests=10).config
    >>> write("logs", config, "ranker", "spec.yaml", image="drem_tf:latest", window=7)
    >>> yaml.safe_load(files.read("spec.yaml"))["schemaVersion"]
    '2.1.0'
    """
    config, spec = Config.of(config), os.fspath(spec)
    if not spec.endswith((".json", ".yaml", ".yml")):
        raise InputError(f"--compile must name a .json or .yaml file, not {spec}.")
    check_options(config)
    check_production(config)
    known = [_EVERY_STEP, *progress.STEPS]
    for name in config.resources:
        if name not in known:
            raise InputError(f"resources: {name!r} is not a step. {suggest(name, known)}")
    out, args = files.absolute(out).rstrip("/"), runners.arguments(beam_args, image=image)
    root = files.absolute(artifacts or os.path.join(out, "pipeline"))
    if step.local_path(root) != root and not pipeline.is_local(args):
        raise InputError(
            f"Kubeflow gives each step a copy of what is in {root}, which Beam's workers cannot see. "
            "Give --artifacts a gs:// URL, or leave out --runner."
        )
    steps = pipeline.build(files.absolute(data), config, out, args, window=window, force=force, root=root)
    for component in steps.components:
        component.with_platform_config(_resources(config, component.id))
    settings = tfx.orchestration.experimental.KubeflowV2DagRunnerConfig(
        default_image=image, default_commands=["python", "-m", step.__name__], use_pipeline_spec_2_1=True
    )
    job = tfx.orchestration.experimental.KubeflowV2DagRunner(settings).run(steps, write_out=False)
    # TFX puts the root in the job alone, which Kubeflow never sees.
    job["pipelineSpec"]["defaultPipelineRoot"] = root
    files.write(
        spec, json.dumps(job, indent=1) if spec.endswith(".json") else yaml.safe_dump(job["pipelineSpec"])
    )


def _resources(config: Config, name: str) -> Resources:
    """Vertex AI picks a machine by the limits, and Kubernetes places a pod by the requests."""
    wanted: dict[str, Any] = {}
    for key in _EVERY_STEP, name:
        wanted |= config.resources[key].model_dump(exclude_none=True) if key in config.resources else {}
    cpus, memory = wanted.get("cpus"), wanted.get("memory_gb")
    resources = Resources(cpu_limit=cpus, cpu_request=cpus, memory_limit=memory, memory_request=memory)
    if wanted.get("gpus"):
        if "gpu_type" not in wanted:
            raise InputError(
                f"resources: {name} has gpus but no gpu_type. Vertex AI takes a name such "
                'as "NVIDIA_TESLA_T4", and Kubeflow one such as "nvidia.com/gpu".'
            )
        resources.accelerator.type, resources.accelerator.count = wanted["gpu_type"], wanted["gpus"]
    return resources
