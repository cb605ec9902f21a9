"""Whether the judge is fair: the correction for position, and how often the gate decides rightly."""

import argparse
import itertools
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import special

from benchmarks.timing import print_table
from drem_tf import evaluation, feedback
from drem_tf.data.hashing import hash_text, mix, uniform
from drem_tf.data.simulator import simulate
from drem_tf.noise import measure_noise

SIZES = (30, 300, 3000)
WORLDS = {
    "Top 6 of 12 to 32, the usual bias": {},
    "Top 6 of 40, three times the bias": {"items": 40, "position_bias": 1.2},
    "All of 20 shown": {"items": 20, "shown": None, "position_bias": 0.8},
    "Production knows more": {"insight": 0.5},
    "Amounts": {"kinds": "amount"},
}


def position_errors(requests):
    """The largest error of three rankers' mean GAUC, against the same logs with no position bias."""
    for name, options in WORLDS.items():
        past = simulate(requests, tasks=3, first_request=10**6, **options)
        heads = feedback.fit_heads([past.requests], past.config, measure_noise([past.requests], past.config))
        biased, fair = (simulate(requests, tasks=3, **options | more) for more in ({}, {"position_bias": 0}))
        better, worse = biased.true_logits.sum(axis=1), imperfect(1, error=4)(biased.requests)
        scores = np.column_stack([biased.requests.numbers("production_score"), better, worse])
        cases = (fair, None), (biased, None), (biased, heads)
        truth, logged, corrected = (evaluation.FeedbackGauc(s.requests, h)(scores).mean(1) for s, h in cases)
        yield name, *(f"{np.abs(found - truth).max():.4f}" for found in (logged, corrected))


def fitted(requests):
    noise = measure_noise([requests], requests.config)
    return noise, feedback.fit_heads([requests], requests.config, noise)


def refuses(requests, model, incumbent, noise, heads):
    scorers = {"model": model, "incumbent": incumbent}
    measured = evaluation.measure(requests, scorers, noise, strengths=[], for_report=False, heads=heads)
    return not evaluation.gate.judge(measured, requests.config, earlier=noise).accepted


def imperfect(salt, weights=1.0, error=1.0):
    """The sum of logits with an error of its own on each row. Any two salts give equally good models."""

    def score(requests):
        errors = special.ndtri(uniform(mix(requests.row_keys, salt)))
        return np.nansum(requests.logits * weights, axis=1) + error * errors

    return score


def fresh(size, trial, slices=0, max_loss=None):
    """New test requests from one simulated world, with users hashed into `slices` slices."""
    requests = simulate(size, (8, 16), first_request=trial * size).requests
    groups = hash_text(requests.text("user_id")) % np.uint64(max(slices, 1))
    tasks = {
        name: {"label": task.label, "max_loss": max_loss} for name, task in requests.config.tasks.items()
    }
    config = requests.config.replace(tasks=tasks, evaluation={"slices": ["group"] if slices else []})
    table = requests.table.append_column("group", pa.array(groups).cast(pa.string()))
    return replace(requests, table=table, config=config)


def equally_good(noise, heads, trials):
    """The model, the incumbent and production are equally good, and differ in their errors alone."""
    for size, slices, max_loss in [(30, 0, None), (300, 0, None), (300, 10, 0), (2000, 10, 0)]:
        refusals = []
        for trial in range(trials if size < 1000 else trials // 2):
            requests = fresh(size, trial, slices, max_loss)
            scores = pa.array(imperfect(3)(requests).astype(np.float32))
            table = requests.table.drop(["production_score"]).append_column("production_score", scores)
            refusals.append(refuses(replace(requests, table=table), imperfect(1), imperfect(2), noise, heads))
        yield size, slices, "none" if max_loss is None else "0 on every task", f"{np.mean(refusals):.1%}"


def retrained(models=6):
    """Default models, each trained on other requests and judged against each of the others."""
    fits = [fitted(fresh(5000, 100 + seed)) for seed in range(models)]
    pairs = enumerate(itertools.permutations(fits, 2))
    refusals = [refuses(fresh(1000, trial, 3), new[1], old[1], *new) for trial, (new, old) in pairs]
    yield models, len(refusals), sum(refusals)


def shuffled(requests, tasks):
    logits = requests.logits.copy()
    logits[:, tasks] = np.random.default_rng(0).permutation(logits[:, tasks])
    return requests.with_logits(logits)


def bad_in_one_slice(requests, model):
    harmed = requests.text("group").to_numpy(zero_copy_only=False) == "0"
    return np.where(harmed, imperfect(1, 0)(requests), model(requests))


def broken(noise, heads, trials):
    # Name: the model, and the tasks whose predictions are shuffled. The incumbent is the default model.
    faults = {
        "Scores are NaN": (imperfect(1, error=np.nan), []),
        "Scores are constant": (imperfect(1, 0, 0), []),
        "Scores are random": (imperfect(1, 0), []),
        "Scores are reversed": (imperfect(1, -1), []),
        "Scores are noisy": (imperfect(1, error=4), []),
        "Follows 1 task of 7": (imperfect(1, np.arange(7) == 6, 0), []),
        "Random in 1 slice of 10": (lambda requests: bad_in_one_slice(requests, heads), []),
        "Upstream shuffled": (heads, list(range(7))),
        "Upstream shuffled for 1 task": (heads, [0]),
    }
    tests = [[fresh(size, trial, 10) for trial in range(trials)] for size in SIZES]
    gauc = evaluation.FeedbackGauc(large := fresh(20_000, 1000, 10), heads)
    for name, (model, tasks) in faults.items():
        loss = (gauc(heads(large)) - gauc(model(shuffled(large, tasks)))).mean()
        rates = [
            np.mean([refuses(shuffled(r, tasks), model, heads, noise, heads) for r in rs]) for rs in tests
        ]
        yield name, f"{loss:.3f}", *(f"{rate:.0%}" for rate in rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="of an equal model; a broken one gets 10%%")
    parser.add_argument("--only", choices=["position", "equal", "broken"], help="one table, not all")
    args = parser.parse_args()
    if args.only in (None, "position"):
        print_table(["Logs", "Error as logged", "Corrected"], position_errors(20_000))
    noise, heads = fitted(fresh(20_000, 10**4))
    if args.only in (None, "equal"):
        print_table(["Test requests", "Slices", "Limits", "Refused"], equally_good(noise, heads, args.trials))
        print_table(["Models", "Pairs of models", "Refused"], retrained())
    if args.only in (None, "broken"):
        header = ["Fault", "GAUC lost", *(f"{size} requests" for size in SIZES)]
        print_table(header, broken(noise, heads, max(1, args.trials // 10)))


if __name__ == "__main__":
    main()
