"""Lines of progress. TFX's runner has no callbacks, so each step says for itself that it has started."""

import logging

STEPS = {
    "ExampleGen": "grouping the rows into requests",
    "StatisticsGen": "describing a sample of them",
    "SchemaGen": "inferring their schema",
    "ExampleValidator": "comparing them with the incumbent's",
    "NoiseGen": "measuring the noise",
    "Transform": "building vocabularies and scales",
    "Trainer": "training",
    "Evaluator": "evaluating on the test requests",
    "Pusher": "publishing the results",
}

log = logging.getLogger(__name__)
_last = ""


def announce(step: str) -> None:
    """Says that a step has started. TFX calls some functions of a step several times, and gets one line."""
    global _last
    if step != _last or step == "Pusher":  # When all else is cached, one run's Pusher follows another's.
        log.info("%s: %s", step, STEPS[step])
    _last = step
