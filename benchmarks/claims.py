"""The papers' claims, on one published backbone: one seed, and every method at its default options.

Without --kuairand, on simulated 500-item lists with their true variances. A second call resumes from OUT.
python -m benchmarks.claims OUT --backbone emer [--kuairand TABLE CONFIG]
"""

import argparse
import os

import numpy as np
import tensorflow as tf
from scipy import stats

from benchmarks.timing import print_table
from drem_tf import evaluation, serving
from drem_tf.config import Config
from drem_tf.data.batching import raw_columns
from drem_tf.data.logs import Logs
from drem_tf.data.simulator import simulate
from drem_tf.evaluation import names
from drem_tf.jobs.compare.job import compare
from drem_tf.methods.uame import variances_of
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel

METHODS = ["drem", "base", "drem_s", "drem_f", "ssm", "psl", "gauss_aug", "lspr", "drem_plus", "uame"]
STRENGTHS = (0, 0.5, 1, 2)


def table_of_methods(results: dict) -> None:
    measures = results["measures"]
    columns = [measures[name]["rows"] for name in (*map(names.gauc_at, STRENGTHS), names.FEEDBACK_GAUC)]
    leads = measures[names.gauc_at(1)]["rows"]
    print_table(
        ["Method", *(f"sd {sd}" for sd in STRENGTHS), "Feedback", "Lead over `drem` at sd 1"],
        (
            [
                name,
                *(f"{c[name]['mean']:.4f}" for c in columns),
                "{:+.4f} to {:+.4f}".format(*row["interval"]),
            ]
            for name, row in leads.items()
        ),
    )


def gain_by_flip_probability(data: object, config: Config, folders: dict[str, str]) -> None:
    scorers = {name: serving.ServedModel(folders[name]) for name in ("drem", "base")}
    noise = NoiseModel.from_dict(serving.read_extra(folders["drem"], "noise.json"))
    with Logs(data, config) as logs:
        totals = evaluation.measure_all(logs.split("test"), scorers, noise, config, strengths=()).totals
    gains = (totals["flip right", "drem"] - totals["flip right", "base"]).sum(0) / totals["flip pairs"].sum(0)
    header = ["Flip probability from", *(f"{bucket / 20:.2f}" for bucket in range(len(gains)))]
    print_table(header, [["`drem` over `base`", *(f"{gain:+.4f}" for gain in gains)]])


def uncertainty_against_bias(folder: str) -> None:
    """A pair's bias is how far the tasks' mean vote is from the order of its simulated satisfaction."""
    ranker, fresh = Ranker.load(os.path.join(folder, "ranker.keras")), simulate(20, 500, first_request=10**6)
    columns = {
        n: tf.constant(v.reshape(20, 500)) for n, v in raw_columns(fresh.requests, ranker.config).items()
    }
    variances = variances_of(ranker.backbone(ranker.encode(columns | {"num_items": tf.fill([20], 500)})))
    uncertainty = variances.numpy().reshape(-1, 2).sum(axis=1)
    logits, satisfaction = fresh.requests.logits, fresh.satisfaction
    bias = np.abs((logits[::2] > logits[1::2]).mean(axis=1) - (satisfaction[::2] > satisfaction[1::2]))
    pearson, spearman = stats.pearsonr(uncertainty, bias)[0], stats.spearmanr(uncertainty, bias)[0]
    print(f"UAME's pair uncertainty against label bias: Pearson {pearson:.2f}, Spearman {spearman:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--backbone", default="emer")
    parser.add_argument("--kuairand", nargs=2, metavar=("TABLE", "CONFIG"))
    args = parser.parse_args()
    if args.kuairand:
        data, config = args.kuairand[0], Config.load(args.kuairand[1]).replace(training={"epochs": 6})
    else:
        logs = simulate(300, 500, shown=20, questionnaire_rate=0.2)
        tasks = zip(logs.config.tasks.items(), logs.variances.tolist(), strict=True)
        known = {name: {"label": task.label, "variance": variance} for (name, task), variance in tasks}
        data, config = (
            logs.table,
            logs.config.replace(tasks=known, data={"baseline": None}, training={"epochs": 4}),
        )
    config = config.choosing(args.backbone)
    results = compare(data, config, args.out, METHODS, seeds=1, budget=1, strengths=STRENGTHS)
    folders = {name: contender["models"][0] for name, contender in results["contenders"].items()}
    table_of_methods(results)
    gain_by_flip_probability(data, config, folders)
    if not args.kuairand:
        uncertainty_against_bias(folders["uame"])


if __name__ == "__main__":
    main()
