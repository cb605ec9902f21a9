import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam import jobs, runners
from drem_tf.errors import InputError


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
        ("--direct_num_workers=two", "invalid int value: 'two'"),
    ],
)
def test_a_wrong_argument_is_a_users_mistake(argument, message):
    with pytest.raises(InputError, match=message):
        runners.arguments([argument])


def test_score_refuses_dask_and_says_why(tmp_path):
    with pytest.raises(InputError, match="wrong results without an error"):
        jobs.score(tmp_path, tmp_path, tmp_path / "scores.csv", [f"--runner={runners.DASK}"])


def test_other_errors_are_left_as_they_are():
    with pytest.raises(ZeroDivisionError), runners.input_errors():
        raise ZeroDivisionError
