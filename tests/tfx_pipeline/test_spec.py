"""The compiled spec: parsed with kfp's classes, then run step by step as Kubeflow Pipelines would run it.

`orchestrate` follows the driver and the launcher in backend/src/v2 of kubeflow/pipelines.
"""

import graphlib
import json
import shutil
from pathlib import Path

import pytest
import yaml
from absl import logging
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from drem_tf import serving
from drem_tf.cli.main import main
from drem_tf.errors import InputError
from tests.beam import tables
from tests.beam.docstrings import run_examples
from tests.tfx_pipeline.runs import DATA_STEPS, MODEL_STEPS
from tfx_pipeline import pipeline, step
from tfx_pipeline import spec as specs

TOML = """
data.request = "id"
tasks.pctr = {}
resources.default = { cpus = 4, memory_gb = 16 }
resources.Trainer = { memory_gb = 60, gpus = 2, gpu_type = "NVIDIA_TESLA_T4" }
"""


@pytest.mark.parametrize("name", ["spec.json", "spec.yaml"])
def test_the_option_writes_a_spec_that_kubeflow_takes_and_reads_no_data(tmp_path, name):
    (tmp_path / "c.toml").write_text(TOML)
    paths = ["--data", tmp_path / "absent", "--config", tmp_path / "c.toml", "--out", tmp_path / "out"]
    options = [
        "--compile",
        tmp_path / name,
        "--image",
        "ours:1",
        "--",
        "--runner=FlinkRunner",
        "--parallelism=8",
    ]
    assert main(["run", "-v", *map(str, paths + options)]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"c.toml", name}

    written = yaml.safe_load(text := (tmp_path / name).read_text())
    if name.endswith(".json"):
        job = json_format.ParseDict(written, pipeline_spec_pb2.PipelineJob())
        assert job.runtime_config.gcs_output_directory == f"{tmp_path}/out/pipeline"
        written = written["pipelineSpec"]
    spec = json_format.ParseDict(written, pipeline_spec_pb2.PipelineSpec())
    assert (spec.schema_version, spec.default_pipeline_root) == ("2.1.0", f"{tmp_path}/out/pipeline")
    assert "constantValue" not in text
    assert set(spec.root.dag.tasks) == DATA_STEPS | MODEL_STEPS
    assert not any(task.caching_options.enable_cache for task in spec.root.dag.tasks.values())

    deployment = json_format.ParseDict(
        written["deploymentSpec"], pipeline_spec_pb2.PipelineDeploymentConfig()
    )
    for name, component in spec.components.items():
        container = deployment.executors[component.executor_label].container
        assert container.image == "ours:1"
        assert {"--parallelism=8", "--environment_config=ours:1"} <= set(container.args)
        resources, gpus = container.resources, container.resources.accelerator
        expected = (4, 60, "NVIDIA_TESLA_T4", 2) if name == "Trainer" else (4, 16, "", 0)
        assert (resources.cpu_limit, resources.memory_limit, gpus.type, gpus.count) == expected


@pytest.mark.parametrize(
    ("name", "resources", "message"),
    [
        ("spec", {}, r"\.json or \.yaml"),
        ("spec.json", {"trainer": {"cpus": 1}}, "Did you mean 'Trainer'"),
        ("spec.json", {"Trainer": {"gpus": 1}}, "no gpu_type"),
    ],
)
def test_a_mistake_writes_no_spec(tmp_path, name, resources, message):
    config = tables.small_logs(10)[1].replace(resources=resources)
    with pytest.raises(InputError, match=message):
        specs.write(tmp_path, config, tmp_path, tmp_path / name, "image")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("module", [pipeline, specs])
def test_the_examples_in_help(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(module)


def orchestrate(spec, store, pod):
    """Runs each step in a `pod` folder that is emptied after it, with artifacts in the folder `store`."""
    tasks, made = spec["root"]["dag"]["tasks"], {}

    def copy(uri, source, target):
        if (path := source / uri.removeprefix("minio://")).exists():
            shutil.copytree(path, target / uri.removeprefix("minio://"), dirs_exist_ok=True)

    order = graphlib.TopologicalSorter({name: task.get("dependentTasks", []) for name, task in tasks.items()})
    for name in order.static_order():
        wired, component = tasks[name]["inputs"], spec["components"][name]
        sources = {key: value["taskOutputArtifact"] for key, value in wired.get("artifacts", {}).items()}
        inputs = {key: made[at["producerTask"], at["outputArtifactKey"]] for key, at in sources.items()}
        types = {
            key: value["artifactType"] for key, value in component["outputDefinitions"]["artifacts"].items()
        }
        types["executor-logs"] = {"schemaTitle": "system.Artifact"}
        outputs = {
            key: {"uri": f"minio://bucket/run/{name}/{key}", "type": type} for key, type in types.items()
        }
        call = {
            "inputs": {
                "parameterValues": {k: v["runtimeValue"]["constant"] for k, v in wired["parameters"].items()},
                "artifacts": {key: {"artifacts": [artifact]} for key, artifact in inputs.items()},
            },
            "outputs": {
                "artifacts": {key: {"artifacts": [artifact]} for key, artifact in outputs.items()},
                "outputFile": str(pod / "kfp_outputs/output_metadata.json"),
            },
        }
        for artifact in inputs.values():
            copy(artifact["uri"], store, pod / "minio")
        container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        assert container["command"] == ["python", "-m", "tfx_pipeline.step"]
        step.main([word.replace("{{$}}", json.dumps(call)) for word in container["args"]])
        for key, listed in json.loads(Path(call["outputs"]["outputFile"]).read_text())["artifacts"].items():
            [written] = listed["artifacts"]
            assert written["uri"] == outputs[key]["uri"]
            copy(written["uri"], pod / "minio", store)
            # The driver hands on an artifact's id and its properties, but not its type.
            made[name, key] = written | {"name": str(len(made)), "type": {"instanceSchema": ""}}
        shutil.rmtree(pod)


@pytest.mark.slow
def test_the_specs_steps_find_the_newest_day_and_publish_a_model(tmp_path, monkeypatch):
    table, config = tables.small_logs()
    out = tmp_path / "out"
    specs.write(tmp_path / "logs", config, out, tmp_path / "spec.yaml", "image", window=7)
    tables.write(table, tmp_path / "logs/2027-03-01")
    monkeypatch.setitem(step.LAUNCHER_FOLDERS, "minio", str(tmp_path / "pod/minio"))
    # TFX's entry point would otherwise turn on its log for the rest of the tests.
    monkeypatch.setattr(logging, "set_verbosity", lambda level: None)
    monkeypatch.setattr("sys.argv", ["step"])
    orchestrate(yaml.safe_load((tmp_path / "spec.yaml").read_text()), tmp_path / "store", tmp_path / "pod")
    assert serving.check(str(out / "serving/1")) == []
    [kept] = serving.read_extra(out / "serving/1", "lineage.json")["days"].values()
    assert kept.endswith("2027-03-01.zip") and Path(kept).exists()
    assert (out / "report.html").exists()
