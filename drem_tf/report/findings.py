"""The answer in plain words, with which the report and the terminal's summary lead."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from drem_tf.noise import NoiseModel, drift
from drem_tf.report import formats

Results = Mapping[str, Any]

SOURCES = {
    "pair_slope": "feedback",
    "probit": "feedback (Eq. 12)",
    "replicas": "replicas",
    "column": "your column",
    "given": "your config",
    "assumed": "assumed",
    "none": "not measured",
}


def noise_models(results: Results) -> tuple[NoiseModel, NoiseModel | None]:
    """This run's noise, and that of the last accepted model if there was one."""
    earlier = results["earlier_noise"]
    return NoiseModel.from_dict(results["noise"]), earlier and NoiseModel.from_dict(earlier)


def verdict(results: Results) -> str:
    outcome = results["verdict"]
    if not outcome["accepted"]:
        return "The gate refused the model."
    rival = results["evaluation"]["scorers"][outcome["rival"]]
    return f"The gate accepted the model: no check finds it clearly worse than the {rival}."


def comparisons(results: Results) -> list[str]:
    """A sentence for each rival."""
    evaluation, sentences = results["evaluation"], []
    for name, title in evaluation["scorers"].items():
        # The production score is a logged column, so it has no value under added noise.
        order = ("gauc_sd_0", "at keeping the predictions' order")
        parts = [
            _lead(lead, words)
            for measure, words in [
                order if name == "baseline" else ("gauc_estimated_noise", "under the estimated noise"),
                ("feedback_gauc", "on real feedback"),
            ]
            if (lead := evaluation["measures"][measure]["leads"].get(name)) and lead["mean"] is not None
        ]
        if parts:
            bias = " That score chose what was shown, so this feedback is biased." * (
                name == "baseline" and len(parts) > 1
            )
            sentences.append(f"Against the {title}, the model is {' and '.join(parts)}.{bias}")
    return sentences


def trade(results: Results) -> list[str]:
    """The tasks that lose order under noise, which a mean over tasks would hide."""
    rival = results["verdict"]["rival"]
    lead = results["evaluation"]["measures"]["gauc_estimated_noise"]["leads"][rival]
    standings = {name: formats.standing(x, lead["task_margins"][name]) for name, x in lead["tasks"].items()}
    losers = sorted((name for name in standings if standings[name] == "behind"), key=lead["tasks"].get)
    if not losers or "ahead" not in standings.values():
        return []
    return [
        f"It balances the tasks differently from the {results['evaluation']['scorers'][rival]}, and follows "
        f"{_listed(losers)} less closely. The task weights steer this."
    ]


def _lead(lead: Mapping[str, float], words: str) -> str:
    standing = formats.standing(lead["mean"], lead["margin"])
    return f"{standing} {words} ({formats.signed(lead['mean'])}\xa0±\xa0{lead['margin']:.4f})"


def noisiest(noise: NoiseModel) -> list[str]:
    """Which predictions are noisiest, and for which nothing could be measured."""
    unknown = [name for name, task in noise.tasks.items() if task.source in ("assumed", "none")]
    known = [(name, task) for name, task in noise.tasks.items() if name not in unknown]
    known.sort(key=lambda entry: -entry[1].variance)
    sentences = []
    if known and known[0][1].variance:
        (name, task), others = known[0], [f"{n} ({t.variance:.2f})" for n, t in known[1:3] if t.variance]
        sentence = (
            f"The noisiest prediction is {name}, with a variance of {task.variance:.2f} on the logit scale"
        )
        if task.flip_share:
            sentence += f", which puts {formats.percent(task.flip_share)} of its pairs in the wrong order"
        if others:
            sentence += f". Next {'is' if len(others) == 1 else 'are'} {_listed(others)}"
        sentences.append(sentence + ".")
        worst, most = max(known, key=lambda entry: entry[1].flip_share)
        if most.flip_share > task.flip_share + 0.01:
            sentences.append(f"Noise reorders {worst} most: {formats.percent(most.flip_share)} of its pairs.")
    elif known:
        sentences.append("No noise was found in the predictions.")
    if unknown:
        sentences.append(f"The noise of {_listed(unknown)} could not be measured.")
    return sentences


def task_notes(noise: NoiseModel) -> list[str]:
    """Each note once, after the tasks that it is about."""
    tasks = defaultdict(list)
    for name, task in noise.tasks.items():
        for note in task.notes:
            tasks[note].append(name)
    return [f"{', '.join(names)}: {note}" for note, names in tasks.items()]


def drifted(noise: NoiseModel, earlier: NoiseModel | None) -> list[str]:
    if earlier is None:
        return []
    names = [change.task for change in drift(earlier, noise) if change.drifted]
    return [f"Since the earlier measurement, {_listed(names) or 'no prediction'} drifted."]


def _listed(names: list[str], most: int = 5) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
