"""Noise-robust fusion of a recommender's predictions. docs/api.md describes the library.

Each name is imported when first used, so that the command line and the noise job start without TensorFlow.
"""

import pkgutil
import random
from typing import TYPE_CHECKING, Any

from drem_tf import registry
from drem_tf.version import VERSION

__version__ = VERSION
__all__ = [
    "Config",
    "DremModel",
    "InputError",
    "NoiseModel",
    "Ranker",
    "ServedModel",
    "compare",
    "evaluate",
    "export",
    "fit",
    "layers",
    "load",
    "load_requests",
    "losses",
    "make_dataset",
    "measure_noise",
    "methods",
    "metrics",
    "ops",
    "simulate",
    "steer",
]

_LAZY = {
    "Config": "drem_tf.config:Config",
    "DremModel": "drem_tf.wrapper:DremModel",
    "InputError": "drem_tf.errors:InputError",
    "NoiseModel": "drem_tf.noise:NoiseModel",
    "Ranker": "drem_tf.models:Ranker",
    "ServedModel": "drem_tf.serving:ServedModel",
    "compare": "drem_tf.jobs.compare.job:compare",
    "evaluate": "drem_tf.jobs.evaluate:evaluate",
    "export": "drem_tf.jobs.export:export",
    "fit": "drem_tf.jobs.fit:fit",
    "load": "drem_tf.jobs.score:load",
    "load_requests": "drem_tf.data.logs:load",
    "make_dataset": "drem_tf.dataset:make_dataset",
    "measure_noise": "drem_tf.noise:measure_noise",
    "simulate": "drem_tf.data.simulator:simulate",
    "steer": "drem_tf.jobs.steer:steer",
}

if TYPE_CHECKING:
    from drem_tf import layers, losses, methods, metrics, ops
    from drem_tf.config import Config
    from drem_tf.data.logs import load as load_requests
    from drem_tf.data.simulator import simulate
    from drem_tf.dataset import make_dataset
    from drem_tf.errors import InputError
    from drem_tf.jobs.compare.job import compare
    from drem_tf.jobs.evaluate import evaluate
    from drem_tf.jobs.export import export
    from drem_tf.jobs.fit import fit
    from drem_tf.jobs.score import load
    from drem_tf.jobs.steer import steer
    from drem_tf.models import Ranker
    from drem_tf.noise import NoiseModel, measure_noise
    from drem_tf.serving import ServedModel
    from drem_tf.wrapper import DremModel
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        state = random.getstate()  # Some libraries draw a number when they are imported.
        try:
            return pkgutil.resolve_name(_LAZY.get(name, f"drem_tf.{name}:"))
        finally:
            random.setstate(state)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


registry.announce_to_keras()
