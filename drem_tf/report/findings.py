"""What the report and the terminal say about the predictions: their noise, calibration and drift."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from drem_tf.noise import NoiseModel, TaskNoise, drift
from drem_tf.report import formats

Results = Mapping[str, Any]

# Where a variance came from, by its `source` in the noise file.
SOURCES = {
    "pair_slope": "feedback",
    "probit": "feedback (Eq. 12)",
    "replicas": "replicas",
    "column": "your column",
    "given": "your config",
    "assumed": "assumed",
    "none": "not measured",
}
_UNMEASURED = ("assumed", "none")
# A prediction is called noisy when noise flips this share of its pairs, or more.
_NOISY = 0.15


def noise_models(results: Results) -> tuple[NoiseModel, NoiseModel | None]:
    """This run's noise, and that of the incumbent model if there was one."""
    earlier = results["earlier_noise"]
    return NoiseModel.from_dict(results["noise"]), earlier and NoiseModel.from_dict(earlier)


def noisiest(noise: NoiseModel) -> list[str]:
    """Which predictions are noisiest, and for which nothing could be measured."""
    unknown = [name for name, task in noise.tasks.items() if task.source in _UNMEASURED]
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
            sentence += f". Next {'is' if len(others) == 1 else 'are'} {formats.listed(others)}"
        sentences.append(sentence + ".")
        worst, most = max(known, key=lambda entry: entry[1].flip_share)
        if most.flip_share > task.flip_share + 0.01:
            sentences.append(f"Noise reorders {worst} most: {formats.percent(most.flip_share)} of its pairs.")
    elif known:
        sentences.append("No noise was found in the predictions.")
    if unknown:
        sentences.append(f"The noise of {formats.listed(unknown)} could not be measured.")
    return sentences


def task_notes(noise: NoiseModel) -> list[str]:
    """Each note once, after the tasks that it is about."""
    tasks = defaultdict(list)
    for name, task in noise.tasks.items():
        for note in task.notes:
            tasks[note].append(name)
    return [f"{', '.join(names)}: {note}" for note, names in tasks.items()]


def drifted(noise: NoiseModel, earlier: NoiseModel | None, figures: Sequence[Results] = ()) -> list[str]:
    """A sentence on the columns whose noise has drifted, or any of whose other `figures` has."""
    if earlier is None:
        return []
    names = [change.task for change in drift(earlier, noise) if change.drifted]
    names = list(dict.fromkeys(names + [figure["column"] for figure in figures if figure["changed"]]))
    return [f"Since the earlier measurement, {formats.listed(names) or 'no prediction'} drifted."]


def diagnosis(task: TaskNoise, calibration: Results | None) -> tuple[str, str]:
    """What is wrong with a prediction, in a word or three, and then in a sentence.

    A miscalibrated prediction is wrong alike for like values, which the heads can undo. A noisy one is wrong
    differently for each item, which reorders items, and no recalibration can undo that.
    """
    faults, sentences = [], []
    before = (calibration or {}).get("before")
    if before and before["miscalibrated"]:
        faults.append("miscalibrated")
        if abs(before["ratio"] - 1) >= before["error"] / 2:
            sentences.append(f"It predicts {before['ratio']:.2f} times the feedback that follows.")
        else:
            sentences.append("It is right on average, but not for its high and low values.")
    if task.source not in _UNMEASURED and task.flip_share >= _NOISY:
        faults.append("noisy")
        sentences.append(f"Noise puts {formats.percent(task.flip_share)} of its pairs in the wrong order.")
    checked = before and task.source not in _UNMEASURED
    return " and ".join(faults) or ("no fault found" if checked else "not known"), " ".join(sentences)
