"""Every method and backbone by name. Listing them needs no TensorFlow, so a wrong name is refused at once."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from drem_tf.errors import InputError, suggest

# name: (class, the options that make it this variant)
Catalog = Mapping[str, tuple[str, dict[str, Any]]]

METHODS: Catalog = {
    "base": ("drem_tf.methods.base:Base", {}),
    "drem": ("drem_tf.methods.drem:Drem", {}),
    "drem_s": ("drem_tf.methods.drem:Drem", {"consistency_weight": 0.0}),
    "drem_f": ("drem_tf.methods.drem:Drem", {"max_flip": 0.0}),
    "drem_plus": ("drem_tf.methods.drem_plus:DremPlus", {}),
}

BACKBONES: Catalog = {
    "mlp": ("drem_tf.models.mlp:Mlp", {}),
}


def create(catalog: Catalog, name: str, /, **options: Any) -> Any:
    """The entry `name` of a catalog, made with `options` on top of its own."""
    if name not in catalog:
        raise InputError(f"{name!r} is unknown. {suggest(name, catalog)}")
    path, preset = catalog[name]
    factory = pkgutil.resolve_name(path)
    known = inspect.signature(factory).parameters
    for option in options.keys() - known.keys():
        raise InputError(f"{name!r} has no option {option!r}. {suggest(option, known)}")
    return factory(**{**preset, **options})
