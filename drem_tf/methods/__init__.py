"""The objectives that train a network or a tuned formula. `drem_tf.catalog.OBJECTIVES` names them."""

from drem_tf.methods.base import Base
from drem_tf.methods.drem import Drem
from drem_tf.methods.drem_plus import DremPlus
from drem_tf.methods.method import Lists, Method

__all__ = ["Base", "Drem", "DremPlus", "Lists", "Method"]
