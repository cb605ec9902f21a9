"""From the names that a user gives to configs. Needs no TensorFlow, so a wrong name is refused at once."""

from collections.abc import Sequence

from drem_tf.catalog import BACKBONES, METHODS
from drem_tf.config import Config
from drem_tf.errors import InputError, suggest

LIGHTGBM = "lightgbm"
DEFAULT_METHODS = ("feedback", "feedback_request", "feedback_free", "drem_plus", "drem", "base")


def configs_for(names: Sequence[str], config: Config) -> dict[str, Config]:
    """Each name is a method, a backbone, "backbone:method" or "lightgbm". The config fills in the rest."""
    configs = {}
    for name in names:
        if name in METHODS or name in BACKBONES:
            choice = {"method" if name in METHODS else "backbone": name}
        elif name.count(":") == 1:
            choice = dict(zip(("backbone", "method"), name.split(":"), strict=True))
        elif name == LIGHTGBM:
            choice = {}
        else:
            raise InputError(f"Cannot compare {name!r}. {suggest(name, [*METHODS, *BACKBONES, LIGHTGBM])}")
        configs[name] = config.choosing(**choice)
    return configs
