"""Whether limits truly hold, how much of the possible gain they leave, and how long a second search takes.

The goal is the rare action alone, and a common one may lose little against production.
python -m benchmarks.steering [--runs 40] [--requests 10000 50000]
"""

import argparse
import time

import numpy as np

from benchmarks.timing import print_table
from benchmarks.truth import in_three, true_gauc
from drem_tf import steering
from drem_tf.data.requests import Requests
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import fitting
from drem_tf.noise import measure_noise

_TRUTH_REQUESTS, _LIMITS = 8000, (0.002, 0.01, 0.02)


def prepared(requests: int, validation: int, seed: int, tasks: int = 2, **options: object) -> tuple:
    rates = [0.45, *[0.1] * (tasks - 1)]
    logs = simulate(requests + validation + _TRUTH_REQUESTS, seed=seed, tasks=tasks, rates=rates, **options)
    config = logs.config
    train, held_out, test = in_three(logs.requests, requests, validation)
    noise = measure_noise([train], config)
    heads = fitting.fit([train], [held_out], config, noise, FeatureStatistics.of([train], config)).heads
    search = steering.Steering(steering.TuningSet([held_out], config, noise, heads), heads)
    return search, heads, test, logs.true_logits[-test.table.num_rows :]


def run(requests: int, seed: int) -> list[tuple[bool, bool, float]]:
    """For each limit: whether weights were found, whether it truly holds, and the share of the best gain."""
    search, heads, test, truth = prepared(requests * 8 // 10, requests // 10, seed, items=12)
    # A limit is on the feedback GAUC, which ranks the items that were shown.
    terms, shown = heads.terms(test)[test.shown], test.shown
    test = Requests(test.table.filter(shown), np.append(0, np.cumsum(test.shown_sizes)), test.config)
    truth = truth[shown]
    production = true_gauc(test, truth, test.numbers("production_score"))

    def leads(weights: list[float]) -> np.ndarray:
        return true_gauc(test, truth, terms @ weights) - production

    curve = np.array([leads([1 - share, share]) for share in np.linspace(0, 1, 41)])
    rows = []
    for limit in _LIMITS:
        solution = search.solve({"pctr": 0}, {"pctr": limit})
        click, gain = leads(list(solution.weights.values()))
        best = np.interp(limit, -curve[:, 0], curve[:, 1])
        rows.append((solution.problem is None, click >= -limit, gain / best))
    return rows


def solving_again(limits: int) -> float:
    """Seconds for one search on a million validation rows, all of them shown."""
    search = prepared(5000, 100_000, 0, tasks=7, items=10, shown=None)[0]
    names = ["pctr", "pvtr", "plvtr"][:limits]
    start = time.perf_counter()
    solution = search.solve(dict.fromkeys(names, 0) | {"pftr": 5}, dict.fromkeys(names, 0.02))
    assert solution.problem is None
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--requests", type=int, nargs="*", default=[10_000, 100_000])
    args = parser.parse_args()

    def rows() -> object:
        for requests in args.requests:
            results = np.array([run(requests, seed) for seed in range(args.runs)]).transpose(1, 2, 0)
            for limit, (found, holds, shares) in zip(_LIMITS, results, strict=True):
                means = found.mean(), np.average(holds, weights=found), np.average(shares, weights=found)
                yield [f"{requests:,}", limit, *(f"{mean:.0%}" for mean in means)]

    print_table(
        ["Requests", "max_loss", "Weights found", "The limit truly holds", "Share of the best gain"], rows()
    )
    print_table(
        ["Limits", "Solving again on a million rows"], ([n, f"{solving_again(n):.1f} s"] for n in (1, 3))
    )


if __name__ == "__main__":
    main()
