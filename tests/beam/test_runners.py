import re
from pathlib import Path

import apache_beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.portable_runner import PortableRunner

from beam import jobs, runners
from drem_tf.errors import InputError
from drem_tf.io.failures import Denied

ROOT = Path(__file__).parents[2]
IMAGE = "registry.invalid/drem_tf:1"


@pytest.mark.parametrize("args", [[], ["--runner=DirectRunner"], ["--runner", "direct"]])
def test_local_jobs_never_take_the_runner_that_downloads_a_binary(args):
    assert PipelineOptions(runners.arguments(args)).get_all_options()["runner"] == "FnApiRunner"


def test_another_runners_arguments_pass_untouched():
    args = ["--runner=FlinkRunner", "--parallelism=8", "--known_to_the_job_server_alone=1"]
    assert runners.arguments(args) == args


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--runer=FlinkRunner", "Did you mean 'runner'"),
        ("--runner=Hadoop", "Cannot use --runner=Hadoop"),
        ("--s3_region_name=here", "Set AWS_ENDPOINT_URL"),
        ("--direct_num_workers=two", "invalid int value: 'two'"),
    ],
)
def test_a_wrong_argument_is_a_users_mistake(argument, message):
    with pytest.raises(InputError, match=message):
        runners.arguments([argument])


def test_score_refuses_dask_and_says_why(tmp_path):
    with pytest.raises(InputError, match="wrong results without an error"):
        jobs.score(tmp_path, tmp_path, tmp_path / "scores.csv", [f"--runner={runners.DASK}"])


@pytest.mark.parametrize(
    "runner",
    [["--runner=FlinkRunner"], ["--runner=FlinkRunner", "--flink_master=host:1"], ["--runner=SparkRunner"]],
)
@pytest.mark.parametrize(
    ("given", "image"),
    [
        ([], IMAGE),
        ([f"--sdk_container_image={IMAGE}"], "another"),
        ([f"--environment_config={IMAGE}"], None),
        (["--environment_type=DOCKER", f"--environment_options=docker_container_image={IMAGE}"], None),
    ],
)
def test_the_submitted_pipeline_names_the_image_however_it_was_given(monkeypatch, runner, given, image):
    submitted = []
    monkeypatch.setattr(PortableRunner, "run_portable_pipeline", lambda _, proto, __: submitted.append(proto))
    args = runners.arguments([*runner, *given], image=image)
    pipeline = apache_beam.Pipeline(argv=args)
    pipeline | apache_beam.Impulse() | apache_beam.Map(len)
    pipeline.runner.run_pipeline(pipeline, pipeline.options)
    environments = submitted[0].components.environments.values()
    payloads = [beam_runner_api_pb2.DockerPayload.FromString(each.payload) for each in environments]
    assert {payload.container_image for payload in payloads} == {IMAGE}
    assert PipelineOptions(args).get_all_options()["sdk_container_image"] == IMAGE


@pytest.mark.parametrize(
    "args", [[], ["--runner=PortableRunner", "--environment_type=EXTERNAL", "--environment_config=pool:1"]]
)
def test_workers_that_are_no_containers_keep_their_settings_and_are_sent_no_copy_of_tfx(args):
    before, after = (PipelineOptions(each).get_all_options() for each in (args, runners.arguments(args)))
    assert after["environment_config"] == before["environment_config"] and after["sdk_container_image"]


def test_the_image_has_the_beam_of_its_lock():
    (version,) = re.findall(r"apache-beam==(.+)", (ROOT / "requirements/tfx-1.21.lock").read_text())
    assert f"_sdk:{version} " in (ROOT / "Dockerfile").read_text()


def test_a_workers_storage_error_keeps_its_kind():
    text = "Traceback:\ndrem_tf.io.failures.Denied: Cannot read a: access is denied. [while running 'Read']"
    with pytest.raises(Denied, match=r"^Cannot read a: access is denied\.$"), runners.input_errors():
        raise RuntimeError(text)


def test_other_errors_are_left_as_they_are():
    with pytest.raises(ZeroDivisionError), runners.input_errors():
        raise ZeroDivisionError
