"""How often the forecast's 95% interval covers the true change, and whether it agrees with `obp`.

Each run fits heads on new simulated logs, and forecasts the change from production to those heads' ranking on
held-out requests. In most worlds the feedback follows a law that the heads cannot express.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from benchmarks.timing import print_table
from drem_tf import evaluation, feedback
from drem_tf.data.simulator import simulate
from drem_tf.evaluation import ranks
from drem_tf.evaluation.measures import forecast
from drem_tf.noise import measure_noise

TRAINING = 3000


def logistic(z, positions):
    return special.expit(z - 0.4 * np.log(positions))


def examined(z, positions):
    """A user looks at a position with some chance, and only then reacts."""
    return special.expit(z) * positions**-0.5


def interacting(z, positions):
    z = z - z.mean(axis=0)
    return logistic(np.array([-0.5, -1, -2]) + z + 0.5 * z * np.roll(z, 1, axis=1), positions)


def saturating(z, positions):
    """Past a point, items that the upstream likes more do worse."""
    return logistic(z - 0.4 * np.maximum(z - z.mean(axis=0), 0) ** 2, positions)


def threshold(z, positions):
    return logistic(z.mean(axis=0) - 1 + 2.0 * (z > np.quantile(z, 0.8, axis=0)), positions)


# Name: the law of the feedback, and the simulator's options.
WORLDS = {
    "As the heads assume": (logistic, {}),
    "Top 6 of 40": (logistic, {"items": 40}),
    "Production knows more": (logistic, {"insight": 0.5}),
    "Heavy-tailed noise": (logistic, {"heavy_tails": True, "noise_slope": 0.7}),
    "Positions are examined": (examined, {}),
    "Tasks interact": (interacting, {}),
    "Feedback saturates": (saturating, {}),
    "Feedback has a threshold": (threshold, {}),
    "Shown by chance, tasks interact": (interacting, {"exposure": "random", "items": 14}),
    "Propensities, feedback saturates": (saturating, {"exposure": "sampled"}),
    "Propensities, production knows more": (logistic, {"exposure": "sampled", "insight": 0.5}),
    "Propensities, positions are examined": (examined, {"exposure": "sampled"}),
}


def run(law, options, sizes, seed):
    """Each task's forecast and true change: for equal weights, then with all the weight on one task."""
    logs = simulate(TRAINING + sum(sizes), seed=seed, tasks=3, variances=[0.1, 0.3, 0.6], **options)
    table, config = logs.table, logs.config
    chances = law(logs.true_logits, np.nan_to_num(logs.requests.numbers("position"), nan=1)[:, None])
    labels = (np.random.default_rng(seed).random(chances.shape) < chances) * logs.requests.shown[:, None]
    for task, column in zip(config.tasks.values(), labels.T.astype(np.float32), strict=True):
        table = table.set_column(table.column_names.index(task.label), task.label, pa.array(column))
    by_place = np.stack([law(logs.true_logits, np.float32(place)) for place in range(1, 7)])
    whole = replace(logs.requests, table=table)
    train = whole.take(np.arange(TRAINING))
    heads = feedback.fit_heads([train], config, measure_noise([train], config))
    for start, size in zip(TRAINING + np.cumsum([0, *sizes]), sizes, strict=False):
        test = whole.take(np.arange(start, start + size))
        rows = slice(whole.offsets[start], whole.offsets[start + size])
        production, expected = test.numbers("production_score"), heads.expected(test)
        for model in heads, heads.with_weights({"pctr": 0, "pvtr": 0}):
            totals = forecast.measure(test, heads, expected, scores := model(test), production)
            ours, theirs = (top_rates(test, each, by_place[:, rows]) for each in (scores, production))
            yield from (
                (size, forecast.estimate(totals, k), true) for k, true in enumerate(ours / theirs - 1)
            )


def top_rates(requests, scores, by_place):
    """[K] the true rates in the top 6, from `by_place` [6, M, K], each row's chance at each place."""
    above = ranks.above_and_tied(requests.offsets, scores)[0]
    return by_place[above[above < 6], np.flatnonzero(above < 6)].mean(axis=0)


def coverage(runs, sizes, worlds):
    for name in worlds:
        found = [each for seed in range(runs) for each in run(*WORLDS[name], sizes, seed)]
        cells = []
        for size in sizes:
            given = [
                (f["low"] <= true <= f["high"], f["high"] - f["change"])
                for n, f, true in found
                if n == size and not f["reason"]
            ]
            cells.append("{:.0%} (±{:.1%})".format(*np.mean(given, axis=0)))
        unshown = [f["unshown_share"] for _, f, _ in found if not f["reason"]]
        yield name, f"{len(unshown) / len(found):.0%}", f"{np.mean(unshown):.0%}", *cells


# Open Bandit Pipeline needs older libraries than this project does, so it runs in an environment of its own.
OBP = """
import sys, numpy, obp.ope
print(obp.ope.DoublyRobust().estimate_policy_value(**numpy.load(sys.argv[1])))
"""


class FixedHeads:
    """A reward model that is wrong on purpose: the upstream's own prediction."""

    is_amount = np.array([False])

    def expected(self, requests, positions=None):
        return requests.numbers("pctr")[:, None]

    logged = expected


def against_obp(python, rounds=5000, actions=8):
    """One action a round, drawn by logged propensities: the case that both can express.

    Our regression of the heads' errors is a better reward model, which `obp` would have to be given. So it is
    switched off here, and both correct the same predictions.
    """
    logs, rng = simulate(rounds, actions, tasks=1, features=False), np.random.default_rng(0)
    production, model = logs.requests.numbers("production_score"), logs.true_logits[:, 0]
    propensities = 0.05 + 0.6 * special.softmax(production.reshape(rounds, actions), axis=1)
    action = (propensities.cumsum(axis=1) < rng.random((rounds, 1))).sum(axis=1).clip(max=actions - 1)
    shown = np.eye(actions, dtype=np.float32)[action].ravel()
    clicks = shown * (rng.random(len(shown)) < special.expit(model))
    columns = dict(zip(logs.table.column_names, logs.table.columns, strict=True))
    table = pa.table(columns | {"shown": shown, "click": clicks, "propensity": propensities.ravel()})
    config = logs.config.replace(data={"position": None, "propensity": "propensity"}, evaluation={"top_k": 1})
    requests, heads = replace(logs.requests, table=table, config=config), FixedHeads()
    noise = measure_noise([requests], config)
    measured = evaluation.measure(requests, {"model": lambda _: model}, noise, strengths=(), heads=heads)
    measured.totals["forecast regression"][..., -1] = 0
    ours = forecast.summarise(measured)["forecast"]["pctr"]

    for name, scores in ("production", production), ("model", model):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(
                path := Path(folder, "rounds.npz"),
                reward=clicks[shown > 0],
                action=action,
                pscore=propensities[np.arange(rounds), action],
                action_dist=np.eye(actions)[scores.reshape(rounds, actions).argmax(axis=1)][..., None],
                estimated_rewards_by_reg_model=heads.expected(requests).reshape(rounds, actions, 1),
            )
            theirs = json.loads(subprocess.check_output([python, "-c", OBP, path]))
        yield name, f"{ours[name]:.7f}", f"{theirs:.7f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6, help="in each world, with six forecasts each")
    parser.add_argument("--requests", type=int, nargs="+", default=[300, 2000, 10_000], help="test sizes")
    parser.add_argument("--worlds", type=int, nargs="+", default=range(len(WORLDS)), help="by number, from 0")
    parser.add_argument("--obp", metavar="PYTHON", help="a Python that has Open Bandit Pipeline installed")
    args = parser.parse_args()
    if args.runs:
        header = ["World", "Given", "Never shown", *(f"Covered, {size:,} requests" for size in args.requests)]
        print_table(header, coverage(args.runs, args.requests, [list(WORLDS)[at] for at in args.worlds]))
    if args.obp:
        print_table(["Rate at the top", "drem_tf", "obp"], against_obp(args.obp))


if __name__ == "__main__":
    main()
