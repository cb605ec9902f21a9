"""Training `drem`, beside the same backbone with the paper's formulas written out.

The peer pads every request to the longest and runs in a plain `fit`, with as many steps an epoch.
A timed call is one epoch, and the set-up is what the first takes longer.
"""

import argparse
import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from benchmarks.timing import print_table, quickest, race, speed_up
from drem_tf import ops
from drem_tf.config import Config
from drem_tf.data.batching import raw_columns
from drem_tf.data.logs import load
from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits, to_logits
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.models import Ranker
from drem_tf.models.encoder import EncodedItems
from drem_tf.noise import NoiseModel
from drem_tf.training import NetworkTrainer

VARIANCE = 0.1


class Literal(keras.Model):
    """Eqs. 3 to 6 and 10 on [B, N, N, K] tensors."""

    def __init__(self, ranker: Ranker) -> None:
        super().__init__()
        self.backbone, self.seeds = ranker.backbone, keras.random.SeedGenerator(0)

    def call(self, inputs: tuple) -> tf.Tensor:
        items = EncodedItems(*inputs)
        z = items.logits
        twin = z + keras.random.normal(tf.shape(z), stddev=VARIANCE**0.5, seed=self.seeds)
        s, t = (ops.squash(self.backbone(items._replace(logits=x))["scores"]) for x in (z, twin))
        d_z, d_twin = (x[:, :, None] - x[:, None] for x in (z, twin))
        d_s, d_t = ((x[:, :, None] - x[:, None])[..., None] for x in (s, t))
        pairs = tf.cast((d_z > 0) & (items.mask[:, :, None] & items.mask[:, None])[..., None], tf.float32)
        flip = tf.minimum(ops.standard_normal().cdf(-d_z / (2 * VARIANCE) ** 0.5), 0.4)
        robust = ((1 - flip) * tf.nn.softplus(-d_s) - flip * tf.nn.softplus(d_s)) / (1 - 2 * flip)
        consistent = tf.cast(d_twin > 0, tf.float32) * tf.nn.softplus(tf.where(d_s > 0, -d_t, d_t))
        totals = tf.reduce_sum(pairs * (robust + 0.3 * consistent), [1, 2])
        self.add_loss(tf.reduce_mean(tf.math.divide_no_nan(totals, tf.reduce_sum(pairs, [1, 2]))))
        return s


def ours(requests: Requests) -> Callable[[], object]:
    @functools.cache
    def trainer() -> NetworkTrainer:
        config = requests.config
        noise = NoiseModel.given(dict.fromkeys(config.tasks, VARIANCE))
        statistics = FeatureStatistics.of([requests], config)
        return NetworkTrainer(config, statistics, noise, [requests], [requests.take(np.arange(1))])

    return lambda: trainer().train_for_an_epoch(0, 1)


def literal(requests: Requests, jit_compile: bool) -> Callable[[], object]:
    config = requests.config

    @functools.cache
    def fit() -> Callable[[], object]:
        ranker = Ranker(config, FeatureStatistics.of([requests], config))
        slots = np.arange(requests.sizes.max())
        mask = slots < requests.sizes[:, None]
        rows = np.where(mask, requests.offsets[:-1, None] + slots, 0)
        columns = {name: values[rows] for name, values in raw_columns(requests, config).items()}
        items = tuple(ranker.encoder(columns, tf.constant(mask)))
        batch = max(1, round(config.training.batch_items / requests.sizes.mean()))
        data = tf.data.Dataset.from_tensor_slices((items,)).batch(batch, drop_remainder=True).cache()
        model = Literal(ranker)
        model.compile("adam", jit_compile=jit_compile)
        return functools.partial(model.fit, data, verbose=0)

    return lambda: fit()()


def contest(requests: Requests, backbone: str) -> list[str]:
    # EMER's own additions are off, as the peer has none.
    options = {"evolve": False, "posterior_weight": 0} if backbone == "emer" else {}
    model = {"backbone": backbone, "method": "drem", "backbone_options": options}
    config = requests.config.replace(model=model)
    requests = Requests(requests.table, requests.offsets, config).take(np.flatnonzero(requests.sizes > 1))
    rivals = {jit: functools.partial(literal, requests, jit) for jit in (True, False)}
    us, *peers = race({"ours": functools.partial(ours, requests), **rivals}, rounds=2).values()
    peer = quickest(peers)
    return [
        *(f"{len(requests) / side.seconds:,.0f}" for side in (us, peer)),
        speed_up(us, peer),
        " / ".join(f"{side.first - side.seconds:.0f}" for side in (us, peer)),
        f"{us.peak:.1f} / {peer.peak:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kuairand", nargs=2, metavar=("TABLE", "CONFIG"))
    parser.add_argument("--backbones", nargs="+", default=["mlp", "emer"])
    args = parser.parse_args()
    long = simulate(120, 500).requests
    tables = {
        "500 items": long.with_logits(
            to_logits(from_logits(long.logits, "probability").round(3), "probability")
        )
    }
    if args.kuairand:
        whole = load(args.kuairand[0], Config.load(args.kuairand[1]))
        tables["A quarter of KuaiRand"] = whole.take(np.arange(0, len(whole), 4))
    header = [
        "Lists",
        "Backbone",
        "Ours, requests/s",
        "Peer",
        "Speed-up",
        "Set-up, s",
        "Peak GB, ours / peer",
    ]
    print_table(
        header, ([name, f"`{b}`", *contest(r, b)] for name, r in tables.items() for b in args.backbones)
    )


if __name__ == "__main__":
    main()
