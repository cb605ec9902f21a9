"""`drem run`: the pipeline run from this machine, or compiled for an orchestrator."""

import contextlib
import hashlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions
from tfx import v1 as tfx

from beam import files, runners, shards
from drem_tf import serving
from drem_tf.config import Config
from drem_tf.errors import InputError
from drem_tf.jobs import folders
from drem_tf.jobs.outcome import Outcome
from drem_tf.models import check_options
from drem_tf.version import VERSION
from tfx_pipeline import artifacts, days, lineage, pipeline, progress

log = logging.getLogger(__name__)


def run(
    data: files.Path, config: Config, out: files.Path, beam_args: Sequence[str] = (), window: int = 0
) -> Outcome:
    """Runs the pipeline, redoing only the steps whose inputs have changed since the last run into `out`.

    With a `window` of some days, it takes the newest dated folder in `data`, merges the noise statistics of
    that many days, and starts from the last pushed model.
    """
    args = _beam_arguments(beam_args)
    if tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec():
        raise InputError(
            "TF_CONFIG names several workers, and `drem run` trains on one machine. Use `drem fit`."
        )
    check_options(config)
    data, out = files.absolute(data), files.absolute(out).rstrip("/")
    if window:
        day, data = days.newest(data)
        log.info("Taking the logs of %s", day)
    shards.checked_pieces(data, config)
    folders.claim(out, "run")
    state, base = _state_folder(out), os.path.join(out, "serving")

    with _only_run(state):
        fingerprint = f"{VERSION}-{files.fingerprint(piece.path for piece in files.pieces(data))}"
        recipe = _digest(fingerprint, config.model_dump_json(), window)
        steps = pipeline.build(
            data,
            config,
            out,
            args,
            window=window,
            incumbent=lineage.incumbent_for(recipe, base),
            fingerprint=fingerprint,
            recipe=recipe,
            metadata=str(state / "metadata.sqlite"),
        )
        with runners.input_errors(), progress.shown(), _no_arguments():
            tfx.orchestration.LocalDagRunner().run(steps)
        results = artifacts.read_json(out, "metrics.json")
        model = serving.latest(base) if results["verdict"]["accepted"] else None
    return Outcome(results, model, os.path.join(out, "report.html"))


def compile_spec(
    data: files.Path,
    config: Config,
    out: files.Path,
    spec: files.Path,
    image: str,
    beam_args: Sequence[str] = (),
    window: int = 0,
) -> None:
    """Writes the pipeline as a Vertex AI / Kubeflow Pipelines spec whose steps run in `image`.

    Nothing is read or submitted. Each run of the spec looks for the newest day and the incumbent itself.
    """
    folder, name = os.path.split(files.absolute(spec))
    if not name.endswith((".json", ".yaml")):
        raise InputError(f"--compile must name a .json or .yaml file, not {spec}.")
    check_options(config)
    out = files.absolute(out).rstrip("/")
    incumbent = lineage.whichever_is_newest(os.path.join(out, "serving"))
    args = _beam_arguments(beam_args)
    steps = pipeline.build(files.absolute(data), config, out, args, window=window, incumbent=incumbent)
    settings = tfx.orchestration.experimental.KubeflowV2DagRunnerConfig(default_image=image)
    tfx.orchestration.experimental.KubeflowV2DagRunner(settings, folder, name).run(steps)


def _beam_arguments(beam_args: Sequence[str]) -> list[str]:
    args = runners.arguments(beam_args)
    options = PipelineOptions(args).get_all_options()
    # Unless an image is named, every component packs up TFX for the workers. These workers have it already.
    at_hand = options["runner"] == runners.LOCAL or options["environment_type"] in ("EXTERNAL", "LOOPBACK")
    return [*args, "--sdk_container_image=unused"] if at_hand else args


def _state_folder(out: str) -> Path:
    """Where the metadata and the lock are. Neither SQLite nor a lock works on an object store."""
    if "://" not in out:
        return Path(out, "pipeline")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "drem_tf", _digest(out))


@contextlib.contextmanager
def _only_run(state: Path) -> Iterator[None]:
    """Waits for any other run on the same folder. The system frees the lock of one that was killed."""
    state.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(state / "lock")
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        log.info("Waiting for another run on this folder to finish")
        held = lock.acquire()
    with held:
        yield


@contextlib.contextmanager
def _no_arguments() -> Iterator[None]:
    """TFX parses the process's command line as flags of its own, and fails on some, such as -v."""
    argv, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = argv


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
