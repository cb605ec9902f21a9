"""A line of progress for each component."""

import contextlib
import logging
from collections.abc import Iterator

from absl import logging as absl_logging

_STEPS = {
    "ExampleGen": "grouping the rows into requests",
    "StatisticsGen": "describing the columns",
    "SchemaGen": "inferring their schema",
    "ExampleValidator": "checking the splits against it",
    "NoiseGen": "measuring the noise",
    "Transform": "building vocabularies and scales",
    "Trainer": "training",
    "Evaluator": "evaluating on the test requests",
    "Pusher": "publishing the results",
}

log = logging.getLogger(__name__)


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """LocalDagRunner has no callbacks, so this listens to its log, and lets through only what would pass."""
    tfx_log, verbosity = absl_logging.get_absl_logger(), absl_logging.get_verbosity()
    level, component = tfx_log.getEffectiveLevel(), ""

    def listen(record: logging.LogRecord) -> bool:
        nonlocal component
        if record.msg == "Component %s is running.":
            component = record.getMessage().split()[1]
        elif record.msg == "Going to run a new execution %d":
            log.info("%s: %s", component, _STEPS[component])
        elif record.msg == "A cached execution %d is used.":
            log.info("%s: unchanged", component)
        return record.levelno >= level

    tfx_log.addFilter(listen)
    # Not `setLevel`, which TensorFlow would undo whenever it saves a model.
    absl_logging.set_verbosity(max(verbosity, absl_logging.INFO))
    try:
        yield
    finally:
        absl_logging.set_verbosity(verbosity)
        tfx_log.removeFilter(listen)
