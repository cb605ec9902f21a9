"""Every method and backbone by name. Listing them needs no TensorFlow, so a wrong name is refused at once."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from drem_tf.errors import InputError, suggest

# name: (class, the options that make it this variant)
Catalog = Mapping[str, tuple[str, dict[str, Any]]]

# The default. Its methods fit only this backbone, and every other method fits only the others.
FEEDBACK, HEADS = "feedback", "heads"
FEEDBACK_METHODS: Catalog = {
    FEEDBACK: ("drem_tf.feedback.options:Options", {}),
    "feedback_request": ("drem_tf.feedback.options:Options", {"mix": "request"}),
    "feedback_free": ("drem_tf.feedback.options:Options", {"mix": "request", "monotone": False}),
}

# Losses that train a network or a tuned formula by gradient descent.
OBJECTIVES: Catalog = {
    "base": ("drem_tf.methods.base:Base", {}),
    "drem": ("drem_tf.methods.drem:Drem", {}),
    "drem_s": ("drem_tf.methods.drem:Drem", {"consistency_weight": 0.0}),
    "drem_f": ("drem_tf.methods.drem:Drem", {"max_flip": 0.0}),
    "drem_plus": ("drem_tf.methods.drem_plus:DremPlus", {}),
    "uame": ("drem_tf.methods.uame:Uame", {}),
    "uame_no_regulariser": ("drem_tf.methods.uame:Uame", {"regulariser_weight": 0.0}),
    "uame_no_conflict": ("drem_tf.methods.uame:Uame", {"conflict_weight": 0.0}),
    "uame_no_weights": ("drem_tf.methods.uame:Uame", {"adaptive": False}),
    "uame_drem": ("drem_tf.methods.uame:Uame", {"max_flip": 0.4, "consistency_weight": 0.3}),
    "ssm": ("drem_tf.methods.softmax:Ssm", {}),
    "psl": ("drem_tf.methods.softmax:Psl", {}),
    "gauss_aug": ("drem_tf.methods.gauss_aug:GaussAug", {}),
    "lspr": ("drem_tf.methods.lspr:Lspr", {}),
    "rank_dist": ("drem_tf.methods.uncertainty_rivals:RankDist", {}),
    "eb_rank": ("drem_tf.methods.uncertainty_rivals:EbRank", {}),
    "loss_weighted": ("drem_tf.methods.uncertainty_rivals:LossWeighted", {}),
    "urem": ("drem_tf.methods.urem:Urem", {}),
}

METHODS: Catalog = {**FEEDBACK_METHODS, **OBJECTIVES}

BACKBONES: Catalog = {
    HEADS: ("drem_tf.models.heads:HeadsBackbone", {}),
    "mlp": ("drem_tf.models.mlp:Mlp", {}),
    "emer": ("drem_tf.models.emer:Emer", {}),
    "easq": ("drem_tf.models.easq:Easq", {}),
    "sum": ("drem_tf.models.formulas:SumOfLogits", {}),
    "sum_tuned": ("drem_tf.models.formulas:SumOfLogits", {"tuned": True}),
    "product": ("drem_tf.models.formulas:Product", {}),
    "product_tuned": ("drem_tf.models.formulas:Product", {"tuned": True}),
    "borda": ("drem_tf.models.formulas:Borda", {}),
    "rrf": ("drem_tf.models.formulas:ReciprocalRankFusion", {}),
}


def create(catalog: Catalog, name: str, /, **options: Any) -> Any:
    """The entry `name` of a catalog, made with `options` on top of its own."""
    if name not in catalog:
        raise InputError(f"{name!r} is unknown. {suggest(name, catalog)}")
    path, preset = catalog[name]
    factory = pkgutil.resolve_name(path)
    from drem_tf.options import check_like  # It needs NumPy, which listing the names does not.

    defaults = _defaults(factory)
    for option, value in options.items():
        if option not in defaults:
            raise InputError(f"{name!r} has no option {option!r}. {suggest(option, defaults)}")
        check_like(option, value, defaults[option])
    return factory(**{**preset, **options})


def _defaults(factory: type) -> dict[str, Any]:
    """A constructor's arguments, with those that it passes on to its base class."""
    parameters = inspect.signature(factory.__init__).parameters.values()  # type: ignore[misc]
    passes_on = factory is not object and any(p.kind is p.VAR_KEYWORD for p in parameters)
    own = {p.name: p.default for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"}
    return own | (_defaults(factory.__mro__[1]) if passes_on else {})
