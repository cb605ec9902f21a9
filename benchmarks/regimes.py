"""The default beside `drem_plus` and the formulas, on simulated logs of many kinds, with no tuning.

Each figure is the true feedback GAUC, averaged over tasks and seeds.
python -m benchmarks.regimes [REGIME ...] [--methods feedback drem_plus] [--seeds 1]
"""

import argparse
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from benchmarks.timing import print_table
from benchmarks.truth import in_three, true_gauc
from drem_tf import evaluation, steering, training
from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.noise import measure_noise

_TEST_REQUESTS = 1500


def rewritten(change: Callable[[np.ndarray, int], np.ndarray]) -> Callable[[Requests], Requests]:
    def rewrite(whole: Requests) -> Requests:
        table = whole.table
        for k, name in enumerate(whole.config.tasks):
            values = pa.array(change(whole.numbers(name), k).astype(np.float32))
            table = table.set_column(table.schema.get_field_index(name), name, values)
        return Requests(table, whole.offsets, whole.config)

    return rewrite


def with_tasks(**changes: dict) -> Callable[[Requests], Requests]:
    """Other settings for the named tasks, or for `every` one."""

    def change(whole: Requests) -> Requests:
        tasks = whole.config.model_dump()["tasks"]
        tasks = {name: task | changes.get(name, changes.get("every", {})) for name, task in tasks.items()}
        return Requests(whole.table, whole.offsets, whole.config.replace(tasks=tasks))

    return change


def _sometimes_missing(values: np.ndarray, k: int) -> np.ndarray:
    return np.where(np.random.default_rng(k).random(len(values)) < 0.2, np.nan, values)


# Arguments of `simulate`, and what is then done to the logs. By default the top 6 of 12 to 32 are shown, with
# position bias.
REGIMES: dict[str, tuple[dict, Callable[[Requests], Requests] | None]] = {
    "usual": ({}, None),
    "no_noise": ({"variances": 0.0}, None),
    "heavy_noise": ({"variances": 1.0}, None),
    "strong_position_bias": ({"position_bias": 1.2}, None),
    "top_6_of_500": ({"items": 500, "requests": 1200}, None),
    "production_knows_more": ({"insight": 0.5}, None),
    "random_showing": ({"exposure": "random"}, None),
    "no_features": ({"features": False}, None),
    "one_task": ({"tasks": 1}, None),
    "400_requests": ({"requests": 400}, None),
    "miscalibrated": ({}, rewritten(lambda p, k: p ** (0.4, 2.5, 1.0)[k % 3])),
    "raw_scores": (
        {"requests": 1500, "tasks": 3, "kinds": "logit"},
        rewritten(lambda z, k: (40 * z + 300, np.exp(2 * z), z / 50)[k]),
    ),
    "an_amount": ({"tasks": 3, "kinds": ["probability", "amount", "probability"]}, None),
    "a_task_to_avoid": ({"tasks": 4}, with_tasks(pltr={"weight": -1})),
    "a_fifth_missing": ({}, rewritten(_sometimes_missing)),
    "no_labels": ({}, with_tasks(every={"label": None})),
}


def regime(name: str, methods: list[str], seed: int) -> list[float]:
    options, change = REGIMES[name]
    count = options.get("requests", 6000)
    logs = simulate(**options | {"requests": count + _TEST_REQUESTS, "seed": seed})
    whole = change(logs.requests) if change else logs.requests
    config, (train, validation, test) = whole.config, in_three(whole, count * 8 // 9, count - count * 8 // 9)
    noise, statistics = measure_noise([train], config), FeatureStatistics.of([train], config)

    scores = []
    for method in methods:
        ranker, _ = training.train(config.choosing(method=method), statistics, noise, [train], [validation])
        scores += per_row(ranker.on_arrays, test, config, {"scores": ()})
    formulas = list(evaluation.formulas.built_in(config, noise).values())
    held = [steering.TuningSet([part], config, noise, ranker.heads) for part in (train, validation)]
    formulas.append(steering.SearchedFormula.of(*held, noise) if held[1].has_feedback else formulas[0])
    truth = logs.true_logits[-test.table.num_rows :]
    return [
        true_gauc(test, truth, each).mean() for each in [*scores, *(formula(test) for formula in formulas)]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regimes", nargs="*", default=list(REGIMES), help=", ".join(REGIMES))
    parser.add_argument("--methods", nargs="+", default=["feedback", "drem_plus"])
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()

    def row(name: str) -> list[str]:
        means = np.mean([regime(name, args.methods, seed) for seed in range(args.seeds)], axis=0)
        return [
            name.replace("_", " "),
            *(f"{mean:.4f}" for mean in means),
            f"{means[0] - means[1:].max():+.4f}",
        ]

    formulas = ["Sum of logits", "Product", "Expected value", "Searched formula"]
    print_table(
        ["Logs", *args.methods, *formulas, "The first's lead over the best other"], map(row, args.regimes)
    )


if __name__ == "__main__":
    main()
