"""From a Ranker to a SavedModel that TF Serving takes as it is, and back to scores.

`export` and `check` import TensorFlow, and so are loaded when first used.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from drem_tf.serving.served_model import ServedModel
from drem_tf.serving.versions import find, latest, publish, read_config, read_extra

__all__ = ["ServedModel", "check", "export", "find", "latest", "publish", "read_config", "read_extra"]

_LAZY = {"check": "drem_tf.serving.checks:check", "export": "drem_tf.serving.saved_model:export"}

if TYPE_CHECKING:
    from drem_tf.serving.checks import check
    from drem_tf.serving.saved_model import export
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(_LAZY[name])
