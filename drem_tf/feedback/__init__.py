"""The default model: heads that correct each prediction against feedback, and a closed-form mix of them.

docs/model.md describes it. Nothing here needs TensorFlow, and only fitting needs SciPy.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from drem_tf.feedback.heads import FittedHeads
from drem_tf.feedback.options import Options

__all__ = ["FittedHeads", "Options", "fit_heads"]

if TYPE_CHECKING:
    from drem_tf.feedback.fitting import fit_heads
else:

    def __getattr__(name: str) -> Any:
        if name != "fit_heads":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name("drem_tf.feedback.fitting:fit_heads")
