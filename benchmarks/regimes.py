"""The default beside `base` and the formulas on simulated logs of several kinds, with no tuning.

"Truth" is GAUC against the order of the true logits, which only a simulation knows.
python -m benchmarks.regimes [REGIME ...] [--methods drem_plus base] [--backbone mlp]
"""

import argparse
import tempfile

import numpy as np

from benchmarks.timing import print_table
from drem_tf import evaluation, serving, training
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.simulator import simulate
from drem_tf.evaluation import lists, names
from drem_tf.models import FeatureStatistics
from drem_tf.noise import measure_noise

REGIMES = {
    "usual": {},
    "no_noise": {"variances": 0.0},
    "heavy_noise": {"variances": 1.0},
    "long_lists": {"items": 500, "requests": 1200},
    "no_features": {"features": False},
    "no_labels": {},
}


def regime(name: str, choices: list[dict[str, str]]) -> list[list[str]]:
    logs = simulate(**{"requests": 8000, **REGIMES[name]})
    config = logs.config.replace(data={"baseline": None})
    if name == "no_labels":
        config = Config.parse(config.model_dump() | {"tasks": {task: {} for task in config.tasks}})
    whole = Requests(logs.table, logs.offsets, config)
    train, validation, test = map(
        whole.take, np.split(np.arange(len(whole)), [len(whole) * k // 10 for k in (6, 7)])
    )
    noise, statistics = measure_noise([train], config), FeatureStatistics.of([train], config)
    scorers: dict[str, evaluation.Scorer] = {}
    for choice in choices:
        ranker, _ = training.train(config.choosing(**choice), statistics, noise, [train], [validation])
        with tempfile.TemporaryDirectory() as folder:
            serving.export(ranker, folder, noise)
            scorers[":".join(choice.values())] = serving.ServedModel(folder)
    scorers[names.SUM_OF_LOGITS] = evaluation.formulas.sum_of_logits(config)
    scorers[names.PRODUCT] = evaluation.formulas.product(config, noise)
    measured = evaluation.measure(test, scorers, noise, strengths=[0.35], for_report=False)
    scores = np.column_stack([scorer(test) for scorer in scorers.values()]).astype(np.float32)
    right, pairs = lists.pair_counts(test, scores, logs.true_logits[-len(scores) :])
    truths = (right / pairs[:, None]).mean(axis=(0, 2))
    measures = names.gauc_at(0), names.gauc_at(0.35), names.SHAKEN_GAUC, names.FEEDBACK_GAUC
    return [
        [
            name,
            scorer,
            *(f"{value:.4f}" for value in (*(measured.values(m, scorer).mean for m in measures), truth)),
        ]
        for scorer, truth in zip(scorers, truths, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regimes", nargs="*", default=list(REGIMES), help=", ".join(REGIMES))
    parser.add_argument("--methods", nargs="+", default=["drem_plus", "base"])
    parser.add_argument("--backbones", nargs="+", default=["mlp"])
    args = parser.parse_args()
    choices = [
        {"backbone": backbone, "method": method} for backbone in args.backbones for method in args.methods
    ]
    header = ["Regime", "Scorer", "Unshaken", "sd 0.35", "Estimated noise", "Feedback", "Truth"]
    print_table(header, (row for name in args.regimes for row in regime(name, choices)))


if __name__ == "__main__":
    main()
