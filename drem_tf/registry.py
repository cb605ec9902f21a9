"""Lets Keras load a file that holds our classes after a bare `import drem_tf`, which imports none of them."""

import pkgutil
from types import ModuleType
from typing import Any

import wrapt

# Every class that is registered with Keras, by the module that exports it.
CLASSES = {
    "drem_tf.layers": ["FlipProbability", "Heads", "Logits", "Mix", "PaddingMask", "PerturbedTwin", "Ranks"],
    "drem_tf.losses": [
        "ConsistencyLoss",
        "FeedbackLoss",
        "PairwiseLogisticLoss",
        "RobustPairwiseLoss",
        "SoftPairwiseLoss",
    ],
    "drem_tf.metrics": ["GAUC", "HitRate", "MRR", "NDCG", "PairAccuracy", "RankStability"],
    "drem_tf.models": ["Ranker"],
    "drem_tf.wrapper": ["DremModel"],
}


class _StandIn:
    """Holds a class's place among Keras's custom objects until its module is imported and takes it over."""

    def __init__(self, path: str) -> None:
        self._path = path

    def from_config(self, config: dict[str, Any]) -> Any:
        return pkgutil.resolve_name(self._path).from_config(config)


def announce_to_keras() -> None:
    """Acts now if Keras is loaded, and otherwise as soon as it is."""
    wrapt.register_post_import_hook(_add_stand_ins, "keras")


def _add_stand_ins(keras: ModuleType) -> None:
    # This can run in the middle of importing one of our own modules, so it must import none.
    known = keras.saving.get_custom_objects()
    for module, names in CLASSES.items():
        for name in names:
            known.setdefault(f"drem_tf>{name}", _StandIn(f"{module}:{name}"))
