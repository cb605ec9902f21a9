"""Running the pipeline, and reading what it did from its metadata store."""

import contextlib
import logging
from pathlib import Path
from unittest import mock

import ml_metadata
from tfx import v1 as tfx

from tests.jobs.folders import contents, in_use  # noqa: F401

DATA_STEPS = {"ExampleGen", "StatisticsGen", "SchemaGen", "ExampleValidator", "NoiseGen", "Transform"}
MODEL_STEPS = {"Trainer", "Evaluator", "Pusher"}


def _store(folder):
    [path] = map(str, Path(folder).rglob("metadata.sqlite"))
    return ml_metadata.MetadataStore(tfx.orchestration.metadata.sqlite_metadata_connection_config(path))


def executed(folder):
    """For each run recorded under `folder`, in order, the components that completed without the cache."""
    store, runs = _store(folder), []
    for run in sorted(store.get_contexts_by_type("pipeline_run"), key=lambda context: context.id):
        done = [e for e in store.get_executions_by_context(run.id) if e.last_known_state == e.COMPLETE]
        types = store.get_execution_types_by_id([execution.type_id for execution in done])
        runs.append({kind.name.rsplit(".", 1)[-1] for kind in types})
    return runs


def artifact(out, component, output):
    """The folder of a component's first output of that name."""
    return min(Path(out, "pipeline", component, output).iterdir(), key=lambda path: int(path.name))


@contextlib.contextmanager
def progress():
    """The lines that are logged meanwhile."""
    lines = []
    with mock.patch.object(
        logging.Logger,
        "info",
        lambda self, text, *values, **_: lines.append(
            text % values if values and self.name != "absl" else str(text)
        ),
    ):
        yield lines


def versions(out):
    return sorted(int(path.name) for path in Path(out, "serving").glob("*"))
