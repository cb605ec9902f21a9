"""A default model in which every coefficient matters, with every kind of column under awkward names."""

import numpy as np

from drem_tf.config import Config
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import FittedHeads
from drem_tf.feedback.arithmetic import Coefficients
from drem_tf.feedback.heads import Positions
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel

KINDS = {"pCTR": "probability", "P(like) %": "probability", "scores": "logit", "self": "amount"}
VOCABULARIES = {"类别": ["b", "é", "10.0"], "task_weights": [], "user": ["u-7731", "u-1209"]}
EDGES = {"lambda": [-2.5, 0.0, 0.1, 1.8e9], "constant0": [], "examples": [1.0]}
NAMES = [*KINDS, *VOCABULARIES, *EDGES]


def odd_ranker(mix="item", without=(), seed=0):
    """The ranker and a noise model for it. The columns in `without` are left out."""
    kinds, vocabularies, edges = (
        {name: value for name, value in named.items() if name not in without}
        for named in (KINDS, VOCABULARIES, EDGES)
    )
    weights = dict(zip(kinds, [1.0, -0.5, 2.0, 0.3], strict=False))
    config = Config.parse(
        {
            "data": {"request": "request_id", "user": "user"},
            "tasks": {name: {"kind": kind, "weight": weights[name]} for name, kind in kinds.items()},
            "features": {"categorical": list(vocabularies), "numeric": list(edges)},
        }
    )
    features = FeatureStatistics(vocabularies, edges={n: np.float32(e).tolist() for n, e in edges.items()})
    random, tasks = np.random.default_rng(seed), len(kinds)
    knots = np.sort(random.normal(0, 2, (4, tasks)), axis=0)
    arrays = {name: random.uniform(0.5, 1.5, tasks) for name in ("unit", "gain", "scale")}
    arrays |= {name: random.normal(-1, 1, tasks) for name in ("centre", "intercept", "shift")}
    arrays |= {name: random.normal(0, 0.3, (tasks, tasks)) for name in ("missing", "context")}
    arrays |= {
        "low": knots[:-1].ravel(),
        "high": knots[1:].ravel(),
        "floor": [1 / 6, 1 / 6, 0, 1 / 6][:tasks],
    }
    arrays |= {"slopes": random.uniform(0, 0.5, (3 * tasks, tasks))}
    arrays |= {"table": random.normal(0, 0.5, (features.starts[-1], tasks))}
    coefficients = Coefficients(**{name: np.array(values, np.float32) for name, values in arrays.items()})
    heads = FittedHeads(
        kinds, weights, features, coefficients, mix, 6, Positions(1, np.zeros((1, tasks))), {}
    )
    return Ranker(config, features, heads), NoiseModel.given(dict.fromkeys(kinds, 0.1))
