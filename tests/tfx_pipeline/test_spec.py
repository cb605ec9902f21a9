"""The compiled spec: checked against its schema, then run step by step as an orchestrator would run it.

Its paths are URLs, which Python's own file functions cannot open.
"""

import graphlib
import json
import re
import runpy
from pathlib import Path

import pytest
from absl import logging
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from drem_tf import serving
from drem_tf.cli.main import main
from drem_tf.errors import InputError
from drem_tf.version import VERSION
from tests.beam import remote, tables  # noqa: F401
from tests.tfx_pipeline.runs import DATA_STEPS, MODEL_STEPS
from tfx_pipeline import runner


def test_the_option_writes_a_valid_spec_and_reads_no_data(tmp_path):
    (tmp_path / "c.toml").write_text('data.request = "id"\ntasks.pctr = {}')
    paths = ["--data", "vault://absent", "--config", tmp_path / "c.toml", "--out", "vault://out"]
    beam_args = ["--runner=FlinkRunner", "--parallelism=8"]
    assert (
        main(["run", "-v", *map(str, paths), "--compile", str(tmp_path / "spec.json"), "--", *beam_args]) == 0
    )
    job = json_format.Parse((tmp_path / "spec.json").read_text(), pipeline_spec_pb2.PipelineJob())
    spec = json_format.ParseDict(
        json_format.MessageToDict(job.pipeline_spec), pipeline_spec_pb2.PipelineSpec()
    )
    assert job.runtime_config.gcs_output_directory == "vault://out/pipeline"
    assert set(spec.root.dag.tasks) == DATA_STEPS | MODEL_STEPS
    assert not any(task.caching_options.enable_cache for task in spec.root.dag.tasks.values())
    executors = json_format.MessageToDict(spec.deployment_spec)["executors"]
    assert {executor["container"]["image"] for executor in executors.values()} == {f"drem_tf:{VERSION}"}
    assert set(beam_args) <= set(executors["ExampleGen_executor"]["container"]["args"])


def test_a_spec_needs_a_name_that_tells_its_format(tmp_path):
    with pytest.raises(InputError, match=r"\.json or \.yaml"):
        runner.compile_spec(tmp_path, tables.small_logs(10)[1], tmp_path, tmp_path / "spec", "image")


def orchestrate(job, monkeypatch):
    """Calls each step's command in this process, with the inputs and outputs that the spec wires up."""
    spec, root, made = job["pipelineSpec"], job["runtimeConfig"]["gcsOutputDirectory"], {}
    tasks = spec["root"]["dag"]["tasks"]
    order = graphlib.TopologicalSorter({name: task.get("dependentTasks", []) for name, task in tasks.items()})
    for name in order.static_order():
        inputs, component = tasks[name]["inputs"], spec["components"][name]
        sources = {key: value["taskOutputArtifact"] for key, value in inputs.get("artifacts", {}).items()}
        outputs = {
            key: {"name": f"{name}/{key}", "uri": f"{root}/{name}/{key}", "type": value["artifactType"]}
            for key, value in component["outputDefinitions"]["artifacts"].items()
        }
        call = {
            "inputs": {
                "parameters": {
                    k: v["runtimeValue"]["constantValue"] for k, v in inputs["parameters"].items()
                },
                "artifacts": {
                    key: {"artifacts": [made[source["producerTask"], source["outputArtifactKey"]]]}
                    for key, source in sources.items()
                },
            },
            "outputs": {
                "artifacts": {key: {"artifacts": [value]} for key, value in outputs.items()},
                "outputFile": f"{root}/{name}/output.json",
            },
        }
        container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        arguments = [json.dumps(call) if word == "{{$}}" else word for word in container["args"]]
        monkeypatch.setattr("sys.argv", ["step", *arguments])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module(container["command"][-1], run_name="__main__")
        assert not ended.value.code
        with open(call["outputs"]["outputFile"].removeprefix("file://")) as file:
            for key, written in json.load(file)["artifacts"].items():
                made[name, key] = outputs[key] | {"metadata": written["artifacts"][0]["metadata"]}


@pytest.mark.slow
def test_the_specs_steps_find_the_newest_day_and_push_a_model(tmp_path, monkeypatch):
    table, config = tables.small_logs()
    out = tmp_path / "out"
    runner.compile_spec(
        f"vault://{tmp_path}/logs", config, f"file://{out}", tmp_path / "spec.json", "image", window=7
    )
    tables.write(table, tmp_path / "logs/2027-03-01")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    # The command would otherwise turn on TFX's log for the rest of the tests.
    monkeypatch.setattr(logging, "set_verbosity", lambda level: None)
    monkeypatch.setattr(logging, "use_absl_handler", lambda: None)
    orchestrate(json.loads((tmp_path / "spec.json").read_text()), monkeypatch)
    assert serving.check(str(out / "serving/1")) == []
    assert list(serving.read_extra(out / "serving/1", "lineage.json")["days"]) == ["2027-03-01"]
    assert (out / "report.html").exists()
    assert not list((tmp_path / "here").iterdir())


def test_the_image_has_the_beam_of_its_lock():
    root = Path(__file__).parents[2]
    dockerfile = (root / "Dockerfile").read_text()
    [version] = re.findall(r"apache/beam_python[\d.]+_sdk:(\S+)", dockerfile)
    [lock] = re.findall(r"^COPY (\S+\.lock)", dockerfile, re.MULTILINE)
    assert f"apache-beam=={version}" in (root / lock).read_text().split()
