"""The default and its rivals on KuaiRand's real feedback. Week 1 trains and tunes, and week 2 only reports.

python -m benchmarks.kuairand FOLDER ... [--rivals lightgbm drem_plus] [--paradance PYTHON]
Each FOLDER comes from `drem data kuairand` with another seed. PYTHON is an interpreter that has `paradance`.
"""

import argparse
import functools
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.timing import print_table
from drem_tf import catalog, evaluation, steering
from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.data.logs import Logs
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.evaluation.accumulator import user_keys
from drem_tf.evaluation.measures.gauc import FeedbackGauc
from drem_tf.feedback import fitting
from drem_tf.jobs.compare import runs
from drem_tf.noise import measure_noise

_TABLE, _BUDGET, _PARADANCE_TRIALS = "kuairand_scored.parquet", 3, 300
_CLICK_GAUCS = (0.60, 0.61)


def upstream(folder: str, other: str, rivals: list[str], paradance: str | None) -> dict:
    """Each scorer's users' GAUCs in week 2: as logged, perturbed, and with the upstream of `other`."""
    config, start = Config.load(os.path.join(folder, "kuairand.toml")), time.perf_counter()
    logs, found = Logs(os.path.join(folder, _TABLE), config), {}
    train, validation, test = (grouping.joined(list(logs.split(n))) for n in ("train", "validation", "test"))
    noise, statistics = measure_noise([train], config), FeatureStatistics.of([train], config)
    scorers = {}
    for method in catalog.FEEDBACK_METHODS:
        scorers[method] = fitting.fit(
            [train], [validation], config.choosing(method=method), noise, statistics
        ).heads
        found.setdefault("seconds", time.perf_counter() - start)
    held = [steering.TuningSet([part], config, noise, scorers["feedback"]) for part in (train, validation)]
    scorers |= evaluation.formulas.built_in(config, noise)
    scorers["searched formula"] = steering.SearchedFormula.of(*held, noise)
    for name in rivals:
        from drem_tf.jobs.compare import boosted, learners

        learner = (
            boosted.LightGbmLearner(config, logs, statistics)
            if name == "lightgbm"
            else learners.RankerLearner(config.choosing(method=name), logs, statistics, noise, held[1])
        )
        with tempfile.TemporaryDirectory() as scratch:
            [scorers[name]] = runs.tuned(
                name, learner, Path(scratch), [0], _BUDGET, lambda s: held[1].mean_gauc(s(validation))
            ).scorers

    gauc = FeedbackGauc(test, partners=64)
    perturbed = test.with_logits(
        test.logits + 0.35 * np.random.default_rng(0).standard_normal(test.logits.shape)
    )
    for name, scorer in scorers.items():
        found[name] = [
            gauc.user_values(scorer(inputs)) for inputs in (test, perturbed, _swapped(test, folder, other))
        ]
    if paradance:
        scores, found["peer seconds"] = _paradance(paradance, *held, test)
        found["ParaDance"] = [gauc.user_values(scores)]

    pair = [list(config.tasks).index(name) for name in ("pctr", "pltr")]
    terms = {"feedback": scorers["feedback"].terms(test), **evaluation.formulas.terms(test, noise)}
    found["likes"] = {name: _likes_at_clicks(gauc, values[:, pair], pair) for name, values in terms.items()}
    return found


def _swapped(test: Requests, folder: str, other: str) -> Requests:
    """The same rows with the other folder's predictions. Both tables hold the rows in one order."""
    names = list(test.config.tasks)
    ours, theirs = (
        pq.read_table(os.path.join(f, _TABLE), columns=names).to_pandas() for f in (folder, other)
    )
    keyed = ours.join(theirs, rsuffix=" swapped").drop_duplicates(names)
    matched = test.table.select(names).to_pandas().merge(keyed, "left", names)
    values = matched[[f"{name} swapped" for name in names]].to_numpy()
    return test.with_logits(np.log(values / (1 - values)))


def _likes_at_clicks(gauc: FeedbackGauc, terms: np.ndarray, pair: list[int]) -> list[float]:
    """The best like GAUC, over mixes of the two terms, whose click GAUC is at least each level."""
    shares = np.linspace(0, 1, 201)
    clicks, likes = np.array([gauc(terms @ [1 - share, share])[pair] for share in shares]).T
    return [likes[clicks >= level].max(initial=0.5) for level in _CLICK_GAUCS]


def _paradance(
    python: str, train: steering.TuningSet, validation: steering.TuningSet, test: Requests
) -> tuple:
    splits = {"train": train.requests, "validation": validation.requests, "test": test}
    arrays = {
        name: np.stack([part.numbers(task) for task in test.config.tasks], 1) for name, part in splits.items()
    }
    arrays |= {"first": train.gauc.first, "second": train.gauc.second, "gains": train.gauc.gains.mean(axis=1)}
    arrays |= {
        "labels": train.requests.labels,
        "users": user_keys(train.requests)[train.requests.segment_ids],
    }
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(given := f"{scratch}/in.npz", **arrays)
        script = Path(__file__).with_name("paradance_search.py")
        subprocess.run(
            [python, script, given, out := f"{scratch}/out.npz", str(_PARADANCE_TRIALS)],
            check=True,
            capture_output=True,
        )
        found = dict(np.load(out))
    form = max("01", key=lambda form: validation.mean_gauc(found[f"validation_{form}"]))
    return found[f"test_{form}"], [found["seconds"], found["own_trial_seconds"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--rivals", nargs="*", default=["lightgbm", "drem_plus"])
    parser.add_argument("--paradance", metavar="PYTHON")
    args = parser.parse_args()
    results = defaultdict(list)
    for folder, other in zip(args.folders, np.roll(args.folders, -1), strict=True):
        for name, value in upstream(folder, other, args.rivals, args.paradance).items():
            results[name].append(value)
    seconds, peer, likes = (results.pop(name, None) for name in ("seconds", "peer seconds", "likes"))

    @functools.cache
    def mean(name: str, inputs: int = 0) -> evaluation.UserValues:
        """Over the upstreams, which share their users and feedback."""
        return replace(
            results[name][0][inputs], values=np.mean([r[inputs].values for r in results[name]], axis=0)
        )

    def lead(name: str, other: str, inputs: int = 0) -> str:
        if name == other or inputs >= len(results[name][0]):
            return ""
        difference = mean(name, inputs) - mean(other, inputs)
        return f"{difference.mean:+.4f} ± {difference.margin(0.025):.4f}"

    print_table(
        [
            "Scorer",
            "GAUC",
            "Lead over the product",
            "By upstream",
            "With noise of sd 0.35",
            "With another upstream",
            "The default's lead",
        ],
        (
            [
                name,
                f"{mean(name).mean:.4f}",
                lead(name, "product"),
                ", ".join(
                    f"{a[0].mean - b[0].mean:+.4f}"
                    for a, b in zip(results[name], results["product"], strict=True)
                ),
                lead(name, "product", 1),
                lead(name, "product", 2),
                lead("feedback", name),
            ]
            for name in results
        ),
    )
    by_task = [r[0] - p[0] for r, p in zip(results["feedback"], results["product"], strict=True)]
    print_table(
        ["The default over the product", *Config.load(os.path.join(args.folders[0], "kuairand.toml")).tasks],
        (
            [
                name,
                *(f"{x:+.3f} ± {m:.3f}" for x, m in zip(each.tasks, each.task_margins(0.025), strict=True)),
            ]
            for name, each in [("Mean", mean("feedback") - mean("product")), *enumerate(by_task)]
        ),
    )
    print_table(
        ["Like GAUC at a click GAUC of", *map(str, _CLICK_GAUCS)],
        (
            [name, *(", ".join(f"{each[name][level]:.3f}" for each in likes) for level in (0, 1))]
            for name in likes[0]
        ),
    )
    if peer:
        search, trial = np.mean(peer, axis=0)
        print(f"From the table to the default's weights: {np.mean(seconds):.1f} s.")
        print(f"ParaDance's {_PARADANCE_TRIALS} trials with our GAUC: {search:.1f} s.")
        print(f"One trial with its own evaluator: {trial:.1f} s.")


if __name__ == "__main__":
    main()
