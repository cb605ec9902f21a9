"""Beam's options with safe defaults, and users' mistakes brought back from the workers."""

import contextlib
import io
import re
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, PortableOptions
from apache_beam.runners import create_runner

from drem_tf.errors import InputError, suggest
from drem_tf.io.failures import StorageError

LOCAL = "FnApiRunner"
DASK = "DaskRunner"
# Beam knows this one only by its full name.
_DASK_CLASS = f"apache_beam.runners.dask.dask_runner.{DASK}"

# Options of Beam's own file systems, which drem_tf does not use, and what takes their place.
_STORE_OPTIONS = {
    "s3_": "Set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and the like, on the workers too",
    "hdfs_": "Name the server in the URL, as in webhdfs://HOST:PORT/logs",
}


def arguments(beam_args: Sequence[str], allow_dask: bool = False, image: str | None = None) -> list[str]:
    """The user's Beam arguments, checked and completed.

    Args:
        beam_args: What followed `--` on the command line.
        allow_dask: Whether the job gives the right result on DaskRunner.
        image: The workers' container image, unless `beam_args` name one.

    Returns:
        Arguments for `apache_beam.Pipeline` or for TFX.
    """
    args = list(beam_args)
    given = _parse(args)
    for prefix, remedy in _STORE_OPTIONS.items():
        if used := [name for name, value in given.items() if value and name.startswith(prefix)]:
            raise InputError(f"drem_tf does not read files through Beam's --{used[0]}. {remedy}.")
    runner = _class_name(given["runner"] or LOCAL)
    # DirectRunner would download a binary and run the job in that.
    if runner in (LOCAL, "SwitchingDirectRunner"):
        known = _parse([])
        if unknown := sorted(given.keys() - known.keys()):
            raise InputError(f"Beam has no option --{unknown[0]}. {suggest(unknown[0], known)}")
        runner = LOCAL
        args += [f"--runner={LOCAL}"]
    if runner == DASK:
        if not allow_dask:
            raise InputError(
                "Only `drem noise` runs on DaskRunner. This command has steps with several outputs, where "
                "that runner gives wrong results without an error. Use another, or the default."
            )
        args += [f"--runner={_DASK_CLASS}"]
        given = _parse(args)  # Its options are known now that it is imported.
        if not given["npartitions"] and not given["partition_size"]:
            args += ["--dask_partition_size=1"]  # Otherwise one worker reads 128 pieces.
    return args + _image_arguments(args, runner, image)


def _image_arguments(args: list[str], runner: str, image: str | None) -> list[str]:
    """The image under each option that is read, whichever of them the user gave.

    Dataflow reads --sdk_container_image. Flink, Spark and the other portable runners read
    --environment_config. TFX reads the first, and without it sends the workers a copy of itself to install.
    """
    options = PipelineOptions(args)
    given = options.get_all_options()
    containers = runner not in (LOCAL, DASK) and given["environment_type"] in (None, "DOCKER")
    portable = containers and (
        options.view_as(PortableOptions).lookup_environment_option("docker_container_image")
        or given["environment_config"]
    )
    image = portable or given["sdk_container_image"] or image
    if not containers:
        wanted = {"sdk_container_image": image or "unused"}
    elif not image:
        wanted = {}
    elif runner == "DataflowRunner":
        wanted = {"sdk_container_image": image}
    else:
        wanted = {"sdk_container_image": image, "environment_type": "DOCKER"}
        wanted |= {} if portable else {"environment_config": image}
    return [f"--{name}={value}" for name, value in wanted.items() if not given[name]]


def in_process(pipeline: beam.Pipeline) -> bool:
    """Whether one worker, in this process, will do all the pipeline's work, and none of it twice."""
    direct = pipeline.options.view_as(DirectOptions)
    alone = direct.direct_running_mode == "in_memory" and direct.direct_num_workers == 1
    return alone and type(pipeline.runner).__name__ == LOCAL


def _class_name(name: str) -> str:
    """The class name of a runner, however it was spelt."""
    try:
        return type(create_runner(_DASK_CLASS if name.lower() in ("dask", "daskrunner") else name)).__name__
    except (ValueError, ImportError, AttributeError) as error:
        raise InputError(f"Cannot use --runner={name}. {error}") from error


@contextlib.contextmanager
def running(pipeline: beam.Pipeline) -> Iterator[None]:
    """Runs what the block has added to `pipeline`, and waits for it."""
    yield
    with input_errors():
        result = pipeline.run()
        # DaskRunner leaves its client connected.
        with getattr(result, "client", contextlib.nullcontext()):
            result.wait_until_finish()


@contextlib.contextmanager
def input_errors() -> Iterator[None]:
    """Raises a worker's InputError as it was raised there. Most runners hand back only a traceback's text."""
    try:
        yield
    except Exception as error:
        kinds = {f"{kind.__module__}.{kind.__qualname__}": kind for kind in _with_subclasses(InputError)}
        line = rf"({'|'.join(map(re.escape, kinds))}): (.+?)(?: \[while running .*)?$"
        found = re.findall(line, "".join(traceback.format_exception(error)), re.MULTILINE)
        if not found:
            raise
        name, message = found[-1]
        raise (kinds[name] if issubclass(kinds[name], StorageError) else InputError)(message) from error


def _with_subclasses(kind: type[InputError]) -> list[type[InputError]]:
    return [kind, *(each for child in kind.__subclasses__() for each in _with_subclasses(child))]


def _parse(args: list[str]) -> dict[str, Any]:
    """Every option's value. Beam's parser would print its usage and end the process on a wrong one."""
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            return PipelineOptions(args).get_all_options(retain_unknown_options=True)
        except SystemExit:
            raise InputError(
                f"Beam's arguments: {complaint.getvalue().split('error: ')[-1].strip()}"
            ) from None
