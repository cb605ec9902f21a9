"""Does the estimator find the noise that the simulator planted? Prints the tables of docs/noise.md.

python -m benchmarks.noise_recovery [tasks buckets coverage flips limits] [--kuairand FOLDER]
"""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from benchmarks.timing import print_table
from drem_tf.config import Config
from drem_tf.data.logs import load
from drem_tf.data.requests import Requests
from drem_tf.data.simulator import Simulation, simulate
from drem_tf.noise import NoiseModel, NoiseStatistics, TaskNoise, estimate

RATES = np.array([0.45, 0.2, 0.08, 0.03])
VARIANCES = np.array([0.05, 0.2, 0.5, 1.0])
EXPOSURES: dict[str, dict[str, Any]] = {
    "6 of 24 at random": {"items": 24, "exposure": "random"},
    "top 6 of 60": {"items": 60},
    "top 6 of 500": {"items": 500},
}
CHUNK_ROWS = 500_000

View = Callable[[Requests], Requests]


@dataclass
class Trial:
    model: NoiseModel
    probit: NoiseModel
    truth: Simulation  # the first chunk

    def bucket_truths(self, k: int, task: TaskNoise) -> np.ndarray:
        """The true mean variance in each of the task's buckets."""
        places = np.searchsorted(task.edges, self.truth.requests.logits[:, k], side="right")
        return np.bincount(places, self.truth.item_variances[:, k]) / np.bincount(places)


def trial(
    seed: int, items: int, shown_rows: int = 500_000, view: View | None = None, **options: Any
) -> Trial:
    """Four tasks. The seed rotates the base rates, so four seeds in a row pair each with each variance."""
    options = {"tasks": 4, "rates": np.roll(RATES, seed), "variances": VARIANCES} | options
    total, step = shown_rows // 6, CHUNK_ROWS // items
    statistics = None
    for first in reversed(range(0, total, step)):
        simulation = simulate(min(step, total - first), items, seed, first_request=first, **options)
        requests = view(simulation.requests) if view else simulation.requests
        part = NoiseStatistics.of(requests)
        statistics = statistics.merge(part) if statistics else part
    probit = requests.config.replace(noise={"estimator": "probit"})
    return Trial(estimate(statistics, requests.config), estimate(statistics, probit), simulation)


def variances(model: NoiseModel) -> str:
    return " / ".join(f"{variance:.2f}" for variance in model.variances)


def tasks(seed: int) -> None:
    rows = []
    for name, exposure in EXPOSURES.items():
        trials = [trial(seed + turn, **exposure) for turn in range(4)]
        for rate in RATES:
            cells = []
            for k, planted in enumerate(VARIANCES):
                (run,) = (run for turn, run in enumerate(trials) if np.roll(RATES, seed + turn)[k] == rate)
                found = run.model.variances[k]
                miss = "" if abs(found - planted) <= max(0.02, 0.15 * planted) else " **miss**"
                cells.append(f"{found:.3f}{miss} ({run.probit.variances[k]:.2f})")
            rows.append([name, f"{rate:.0%}", *cells])
    print_table(["Shown", "Base rate", *(f"Planted {planted:g}" for planted in VARIANCES)], rows)


def buckets(seed: int) -> None:
    rows = []
    for name, exposure in EXPOSURES.items():
        trials = [trial(seed + turn, noise_slope=0.5 * (-1) ** turn, **exposure) for turn in range(4)]
        for label, models in (
            ("pair slope", [t.model for t in trials]),
            ("Eq. 12", [t.probit for t in trials]),
        ):
            errors: list[list[float]] = [[] for _ in VARIANCES]
            for run, model in zip(trials, models, strict=True):
                for k, task in enumerate(model.tasks.values()):
                    found = np.array([bucket.variance for bucket in task.buckets])
                    errors[k] += list(np.abs(found / run.bucket_truths(k, task) - 1))
            cells = [f"{np.mean(np.less(e, 0.25)):.0%} ({np.median(e):.0%})" for e in errors]
            rows.append([name, label, *cells])
    print_table(["Shown", "Estimator", *(f"Mean variance {planted:g}" for planted in VARIANCES)], rows)


def coverage(seed: int) -> None:
    random, top = EXPOSURES["6 of 24 at random"], EXPOSURES["top 6 of 60"]
    settings = {
        "6 of 24 at random": random,
        "top 6 of 60": top,
        "top 6 of 60, noise grows with the logit": top | {"noise_slope": 0.3},
        "top 6 of 60, new items twice as noisy": top | {"new_item_noise": 2},
        "top 6 of 60, noise correlated 0.3": top | {"correlation": 0.3},
        "one replica": random | {"replicas": 1},
    }
    rows = []
    for name, setting in settings.items():
        whole, parts = [], []
        for turn in range(40):
            run = trial(seed + turn, shown_rows=30_000, **setting)
            for k, task in enumerate(run.model.tasks.values()):
                whole.append(task.low <= VARIANCES[k] <= task.high)
                truths = zip(task.buckets, run.bucket_truths(k, task), strict=True)
                parts += [bucket.low <= truth <= bucket.high for bucket, truth in truths]
        rows.append([name, f"{np.mean(whole):.0%}", f"{np.mean(parts):.0%}"])
    print_table(["Logs", "Task intervals", "Bucket intervals"], rows)


def flips(seed: int) -> None:
    run = trial(seed, **EXPOSURES["top 6 of 60"])
    requests, truth = run.truth.requests, run.truth.true_logits
    # Each row against the next but one of its request, which is a random pair as far as logits go.
    first = np.flatnonzero(requests.segment_ids[:-2] == requests.segment_ids[2:])
    margins, noise = requests.logits[first] - requests.logits[first + 2], run.model.item_variances(requests)
    flipped = margins * (truth[first] - truth[first + 2]) < 0
    scaled = np.abs(margins) / np.sqrt(noise[first] + noise[first + 2])
    printed, corrected = special.ndtr(-scaled), special.ndtr(-np.sqrt(run.model.reliabilities) * scaled)
    rows = []
    for k, task in enumerate(run.model.tasks.values()):
        bands = (corrected[:, k] // 0.1).astype(int)
        gaps = np.bincount(bands, corrected[:, k] - flipped[:, k]) / np.bincount(bands)
        figures = flipped[:, k].mean(), task.flip_share, printed[:, k].mean(), np.abs(gaps[:5]).max()
        rows.append([VARIANCES[k], *(f"{figure:.3f}" for figure in figures)])
    print_table(["Planted", "Truly flipped", "`flip_share`", "Eq. 10 as printed", "Worst band"], rows)


def without(*settings: str) -> View:
    return lambda r: Requests(r.table, r.offsets, r.config.replace(data=dict.fromkeys(settings)))


def shown_only(requests: Requests) -> Requests:
    offsets = np.concatenate([[0], np.cumsum(requests.shown)])[requests.offsets]
    return Requests(requests.table.filter(requests.shown), offsets, requests.config)


def limits(seed: int) -> None:
    random, top = EXPOSURES["6 of 24 at random"], EXPOSURES["top 6 of 60"]
    sampled = {"items": 11, "exposure": "sampled", "insight": 1}
    blind = without("position", "baseline")
    settings = {
        "Top 6 of 60, everything logged": top,
        "No position": top | {"view": without("position")},
        "No position or baseline": top | {"view": blind},
        "No unshown rows": top | {"view": shown_only},
        "None of the three": top | {"view": lambda requests: blind(shown_only(requests))},
        "The ranker knows more than the predictions; baseline logged": top | {"insight": 0.5},
        "The same, no baseline": top | {"insight": 0.5, "view": without("baseline")},
        "The same ranker samples; propensity logged, no baseline": sampled | {"view": without("baseline")},
        "The same, no propensity": sampled | {"view": without("baseline", "propensity")},
        "Noise correlated 0.5 between tasks, at random": random | {"correlation": 0.5},
        "Noise correlated 0.5, top 6 of 60": top | {"correlation": 0.5},
        "Student's t noise (4 degrees), at random": random | {"heavy_tails": True},
        "Student's t noise, top 6 of 60": top | {"heavy_tails": True},
        "Student's t noise, one replica": top | {"heavy_tails": True, "replicas": 1},
        "Amounts, top 6 of 60": top | {"kinds": "amount"},
        "No noise planted, top 6 of 60": top | {"variances": 0},
    }
    rows = ([name, variances(trial(seed, **setting).model)] for name, setting in settings.items())
    print_table(["Logs", "Planted " + " / ".join(f"{planted:.2f}" for planted in VARIANCES)], rows)


def kuairand(folder: Path) -> None:
    config = Config.load(folder / "kuairand.toml")
    measure = functools.partial(
        estimate, NoiseStatistics.of(load(folder / "kuairand_scored.parquet", config))
    )
    ours, probit = measure(config), measure(config.replace(noise={"estimator": "probit"}))
    rows = []
    for name, task in ours.tasks.items():
        variance = f"{task.variance:.3f} ({task.low:.3f} to {task.high:.3f})"
        shares = f"{task.reliability:.2f}", f"{task.flip_share:.0%}"
        rows.append([name, f"{task.positives:,}", variance, *shares, f"{probit.tasks[name].variance:.3f}"])
    print_table(["Task", "Positives", "Variance", "Reliability", "Pairs flipped", "Eq. 12"], rows)


def main() -> None:
    tables = {table.__name__: table for table in (tasks, buckets, coverage, flips, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; all by default")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument(
        "--kuairand", type=Path, help="the folder with kuairand_scored.parquet and its config"
    )
    arguments = parser.parse_args()
    for name in arguments.tables or tables:
        tables[name](arguments.seed)
    if arguments.kuairand:
        kuairand(arguments.kuairand)


if __name__ == "__main__":
    main()
