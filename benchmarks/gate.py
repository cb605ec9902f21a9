"""How often the gate refuses a model that is as good as its rival, and one that is broken."""

import argparse
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from benchmarks.timing import print_table
from drem_tf import evaluation, serving
from drem_tf.config import Config
from drem_tf.data.hashing import hash_text, mix, uniform
from drem_tf.data.logs import Logs
from drem_tf.data.simulator import simulate
from drem_tf.jobs.fit import fit
from drem_tf.noise import NoiseModel, measure_noise

SIZES = (30, 300, 3000)


def refuses(chunks, model, incumbent, noise, config, earlier=None):
    """Whether the gate refuses with the default tolerances, and with none."""
    scorers = {"model": model, "incumbent": incumbent}
    measured = evaluation.measure_all(chunks, scorers, noise, config, strengths=[], for_report=False)
    strict = config.replace(evaluation={"tolerance": 0, "guard_tolerance": 0})
    return [not evaluation.gate.judge(measured, c, earlier=earlier).accepted for c in (config, strict)]


def imperfect(salt, weights=1.0, error=1.0):
    """The sum of logits with an error of its own on each row. Any two salts give equally good models."""

    def score(requests):
        errors = special.ndtri(uniform(mix(requests.row_keys, salt)))
        return np.nansum(requests.logits * weights, axis=1) + error * errors

    return score


def fresh(size, trial, slices=0):
    """New test requests from one simulated world, with users dealt into `slices` slices."""
    requests = simulate(size, (8, 16), first_request=trial * size).requests
    groups = hash_text(requests.text("user_id")) % np.uint64(max(slices, 1))
    config = requests.config.replace(evaluation={"slices": ["group"] if slices else []})
    table = requests.table.append_column("group", pa.array(groups).cast(pa.string()))
    return replace(requests, table=table, config=config)


def equally_good(noise, trials):
    for size, slices in [(30, 0), (300, 0), (300, 10), (1000, 100)]:
        tests = (fresh(size, trial, slices) for trial in range(trials))
        rates = np.mean([refuses([r], imperfect(1), imperfect(2), noise, r.config, noise) for r in tests], 0)
        yield size, slices, *(f"{rate:.1%}" for rate in rates)


def shuffled(requests, tasks):
    logits = requests.logits.copy()
    logits[:, tasks] = np.random.default_rng(0).permutation(logits[:, tasks])
    return requests.with_logits(logits)


def bad_in_one_slice(requests):
    harmed = requests.text("group").to_numpy(zero_copy_only=False) == "0"
    return np.where(harmed, imperfect(1, 0)(requests), imperfect(1)(requests))


def broken(noise, trials):
    # Name: the model, and the tasks whose predictions are shuffled.
    faults = {
        "Scores are NaN": (imperfect(1, error=np.nan), []),
        "Scores are constant": (imperfect(1, 0, 0), []),
        "Scores are random": (imperfect(1, 0), []),
        "Scores are reversed": (imperfect(1, -1), []),
        "Ignores 1 task of 7": (imperfect(1, np.arange(7) > 0), []),
        "Random in 1 slice of 10": (bad_in_one_slice, []),
        "Upstream shuffled": (imperfect(1), list(range(7))),
        "Upstream shuffled for 1 task": (imperfect(1), [0]),
    }
    tests = [[fresh(size, trial, 10) for trial in range(trials)] for size in SIZES]
    for name, (model, tasks) in faults.items():
        rates = [
            np.mean(
                [refuses([shuffled(r, tasks)], model, imperfect(2), noise, r.config, noise)[0] for r in rs]
            )
            for rs in tests
        ]
        yield name, *(f"{rate:.0%}" for rate in rates)


def retrained(folder, seeds):
    """Models that differ in their seed alone, each judged against each of the others."""
    data, config = folder / "kuairand_scored.parquet", Config.load(folder / "kuairand.toml")
    with tempfile.TemporaryDirectory() as out, Logs(data, config) as logs:
        fits = [
            fit(data, config.replace(training={"seed": seed}), Path(out, str(seed))) for seed in range(seeds)
        ]
        noise, test = NoiseModel.from_dict(fits[0].results["noise"]), list(logs.split("test"))
        pairs = itertools.permutations([serving.ServedModel(outcome.model) for outcome in fits], 2)
        refusals = [refuses(test, *pair, noise, config, noise)[0] for pair in pairs]
    yield seeds, len(refusals), sum(refusals)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=400, help="of an equally good model; a broken one gets 5%%"
    )
    parser.add_argument(
        "--kuairand", type=Path, help="also retrain on kuairand_scored.parquet in this folder"
    )
    args = parser.parse_args()
    training = fresh(20_000, 10**6)
    noise = measure_noise([training], training.config)
    print_table(["Test requests", "Slices", "Refused", "With no tolerance"], equally_good(noise, args.trials))
    print_table(["Fault", *(f"{size} requests" for size in SIZES)], broken(noise, max(1, args.trials // 20)))
    if args.kuairand:
        print_table(["Seeds", "Pairs of models", "Refused"], retrained(args.kuairand, seeds=6))


if __name__ == "__main__":
    main()
