"""`drem run`: the pipeline, run from this machine."""

import contextlib
import hashlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence

import ml_metadata
import tensorflow as tf
from tfx import v1 as tfx

from beam import runners
from drem_tf.config import Config, ConfigLike
from drem_tf.errors import InputError
from drem_tf.evaluation.formulas import check_production
from drem_tf.io import files
from drem_tf.io.folders import table_files
from drem_tf.jobs import folders
from drem_tf.jobs.outcome import Outcome
from drem_tf.jobs.publishing import days, incumbents
from drem_tf.models import check_options
from drem_tf.version import VERSION
from tfx_pipeline import noise_window, pipeline, progress, references
from tfx_pipeline.components import example_gen, pusher

log = logging.getLogger(__name__)


def run(
    data: files.Path,
    config: ConfigLike,
    out: files.Path,
    beam_args: Sequence[str] = (),
    window: int = 0,
    *,
    force: bool = False,
    image: str | None = None,
    artifacts: files.Path | None = None,
) -> Outcome:
    """Runs the pipeline, redoing only the steps whose inputs have changed since the last run into `out`.

    Args:
        data: The logs: a file, a folder or a glob.
        config: A `Config`, a mapping of settings, or the path of a TOML file.
        out: The folder for the models and the report.
        beam_args: Apache Beam's options.
        window: For a daily run, the number of days whose noise statistics are merged. The run then takes the
            newest dated folder in `data`, and starts from the incumbent.
        force: Whether to publish the model even if it is refused.
        image: The container image of Beam's workers.
        artifacts: The folder for the steps' outputs, if not `out`/pipeline.

    Returns:
        The verdict and the measurements, as `drem_tf.fit` returns them.

    Raises:
        InputError: A file, a setting or one of Beam's options is wrong.

    With the logs in the folder logs/ and their settings in `config`:

    >>> outcome = run("logs", config, "out")
    >>> outcome.accepted, outcome.model
    (True, '.../out/serving/1')
    """
    config, args = Config.of(config), runners.arguments(beam_args, image=image)
    if tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec():
        raise InputError(
            "TF_CONFIG names several workers, and `drem run` trains on one machine. Use `drem fit`."
        )
    check_options(config)
    check_production(config)
    data, out = files.absolute(data), files.absolute(out).rstrip("/")
    if window:
        data = days.newest(data)
        log.info("Taking the logs of %s", days.date_of(data))
    simulated, root = folders.is_simulated(data, out), _root(out, artifacts, args)
    fingerprint = f"{VERSION}-{files.fingerprint(table_files(data))}"
    # This refuses a table that lacks a column, before anything is written.
    example_gen.plan(data, pipeline.for_reading(config), fingerprint)
    folders.claim(out, "run")
    metadata = str(folders.local_state(out) / ("" if files.is_url(out) else "pipeline") / "metadata.sqlite")

    with folders.locked(out):
        incumbent = incumbents.find(out, simulated)
        earlier = (
            noise_window.earlier_days(days.date_of(data), window, out, config, incumbent) if window else {}
        )
        history = files.fingerprint(file for path in earlier.values() for file in files.find(path))
        inputs = fingerprint, config.model_dump_json(), window, history
        recipe = hashlib.sha256(repr(inputs).encode()).hexdigest()
        steps = pipeline.build(
            data,
            config,
            out,
            args,
            window=window,
            force=force,
            root=root,
            incumbent=references.to(references.version_to_beat(recipe, incumbent)),
            cache=pipeline.Fingerprints(fingerprint, history, recipe),
            metadata=metadata,
        )
        files.make_folder(os.path.dirname(metadata))
        with runners.input_errors(), _no_arguments():
            tfx.orchestration.LocalDagRunner().run(steps)
        return Outcome.of(_read_last_run(ml_metadata.MetadataStore(steps.metadata_connection_config)), out)


def _root(out: str, artifacts: files.Path | None, beam_args: Sequence[str]) -> str:
    """Where the steps' outputs go. TensorFlow must be able to read them there, and so must Beam's workers."""
    root = files.absolute(artifacts or os.path.join(out, "pipeline"))
    if pipeline.tensorflow_reads(root):
        return root
    if artifacts or not pipeline.is_local(beam_args):
        raise InputError(
            f"TFX's steps cannot keep their outputs in {root}, because TensorFlow cannot read there. Give "
            "--artifacts a gs:// URL, or a folder that this machine and Beam's workers share."
        )
    return str(folders.local_state(out) / "pipeline")


def _read_last_run(store: ml_metadata.MetadataStore) -> str:
    """Says which steps came from the cache, and returns the folder in which the Pusher put the model."""
    run = max(store.get_contexts_by_type("pipeline_run"), key=lambda context: context.id)
    cached = [e for e in store.get_executions_by_context(run.id) if e.last_known_state == e.CACHED]
    kinds = {
        kind.name.rpartition(".")[2] for kind in store.get_execution_types_by_id([e.type_id for e in cached])
    }
    if kinds:
        log.info("Unchanged since an earlier run: %s", ", ".join(s for s in progress.STEPS if s in kinds))
    pushed = max(store.get_artifacts_by_type("PushedModel"), key=lambda artifact: artifact.id)
    return pushed.custom_properties[pusher.DESTINATION].string_value


@contextlib.contextmanager
def _no_arguments() -> Iterator[None]:
    """TFX parses the process's command line as flags of its own, and fails on some, such as -v."""
    argv, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = argv
