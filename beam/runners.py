"""Beam's options with safe defaults, and users' mistakes brought back from the workers."""

import contextlib
import io
import re
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners import create_runner

from drem_tf.errors import InputError, suggest

LOCAL = "FnApiRunner"
DASK = "DaskRunner"
# Beam knows this one only by its full name.
_DASK_CLASS = f"apache_beam.runners.dask.dask_runner.{DASK}"

_INPUT_ERROR = re.compile(r"drem_tf\.errors\.InputError: (.+?)(?: \[while running .*)?$", re.MULTILINE)


def arguments(beam_args: Sequence[str], allow_dask: bool = False) -> list[str]:
    """The user's arguments, checked and completed. Beam's file systems take their settings from them."""
    args = list(beam_args)
    given = _parse(args)
    runner = _class_name(given["runner"] or LOCAL)
    # DirectRunner would download a binary and run the job in that.
    if runner in (LOCAL, "SwitchingDirectRunner"):
        known = _parse([])
        for name in given.keys() - known.keys():
            raise InputError(f"Beam has no option --{name}. {suggest(name, known)}")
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
    FileSystems.set_options(PipelineOptions(args))
    return args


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
        messages = _INPUT_ERROR.findall("".join(traceback.format_exception(error)))
        if not messages:
            raise
        raise InputError(messages[-1]) from error


def _parse(args: list[str]) -> dict[str, Any]:
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            return PipelineOptions(args).get_all_options(retain_unknown_options=True)
        except SystemExit:
            raise InputError(
                f"Beam's arguments: {complaint.getvalue().split('error: ')[-1].strip()}"
            ) from None
