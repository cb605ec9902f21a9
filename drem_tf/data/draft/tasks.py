"""Which columns are predictions, and which feedback each of them predicts."""

import re
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize

from drem_tf.config import MAX_TASKS
from drem_tf.data.draft import names
from drem_tf.data.draft.sample import Column


@dataclass
class Task:
    column: Column
    kind: str
    label: Column | None = None
    variance: str | None = None
    replicas: list[str] = field(default_factory=list)
    auc: float = float("nan")


def find_tasks(columns: list[Column], shown: np.ndarray) -> list[Task]:
    """The predictions among `columns`, each with its label if one fits. `shown` marks rows with feedback."""
    candidates = [c for c in columns if c.fractional or (c.numeric and names.has(c.name, "p[a-z]{1,4}tr"))]
    labels = [c for c in columns if c.binary]

    def is_prediction(column: Column) -> bool:
        return names.has(column.name, names.PREDICTION) or any(
            names.akin(column.name, label.name) and column.in_unit_range for label in labels
        )

    historic = r"hist|history|avg|mean|past|prev|\d+[dh]"
    named = [c for c in candidates if is_prediction(c) and not names.has(c.name, historic)]
    unnamed = [c for c in candidates if c.in_unit_range and not names.has(c.name, names.OUTCOME)]
    tasks = {column.name: Task(column, _kind(column)) for column in named or unnamed}
    for column in candidates:
        match = re.fullmatch(
            r"(.+?)[_ ](?:(var|variance)|(?:replica|seed|rep)_?\d+|(std|sd))", column.name, re.I
        )
        if match and match[1] in tasks:
            tasks.pop(column.name, None)
            if match[2]:
                tasks[match[1]].variance = column.name
            elif not match[3]:
                tasks[match[1]].replicas.append(column.name)
    found = list(tasks.values())[:MAX_TASKS]
    _pair(found, [c for c in columns if c.numeric and c not in (named or unnamed)], shown)
    return found


def auc(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The AUC over rows that have both, and how many standard errors it lies above chance."""
    positive, negative = (np.sort(scores[(labels == value) & ~np.isnan(scores)]) for value in (1, 0))
    if not len(positive) or not len(negative):
        return float("nan"), 0.0
    below = np.searchsorted(negative, positive, "left") + np.searchsorted(negative, positive, "right")
    area = below.mean() / 2 / len(negative)
    return area, (area - 0.5) / np.sqrt((1 / len(positive) + 1 / len(negative)) / 12)


def _kind(column: Column) -> str:
    if names.has(column.name, "logit") or column.known.min() < 0:
        return "logit"
    # A rate above 1 is a percentage. It stays a probability, so that the reader says what is wrong.
    return "probability" if column.in_unit_range or names.has(column.name, names.RATE) else "amount"


def _pair(tasks: list[Task], labels: list[Column], shown: np.ndarray) -> None:
    """Gives each label to at most one task, so that the evidence in all is the greatest."""
    evidence = np.zeros((len(tasks), len(labels)))
    for row, task in enumerate(tasks):
        for place, label in enumerate(labels):
            if label.binary != (task.kind == "amount"):
                evidence[row, place] = _evidence(task, label, shown)
    for row, place in zip(*optimize.linear_sum_assignment(evidence, maximize=True), strict=True):
        if evidence[row, place] > 0:
            tasks[row].label = labels[place]
            if labels[place].binary:
                tasks[row].auc = auc(tasks[row].column.numbers[shown], labels[place].numbers[shown])[0]


def _evidence(task: Task, label: Column, shown: np.ndarray) -> float:
    """Above 0 if the names agree, or if the prediction both ranks the label and is near its rate."""
    by_name = 2.0 * names.akin(task.column.name, label.name)
    rows = shown & ~np.isnan(task.column.numbers + label.numbers)
    predicted, observed = task.column.numbers[rows], label.numbers[rows]
    if task.kind != "probability" or not predicted.any() or not observed.any():
        return by_name
    gap = abs(np.log(predicted.mean() / observed.mean()))
    if gap > np.log(2):
        return by_name
    area, errors = auc(predicted, observed)
    return by_name + (area - gap / 4 if errors > 3 else 0.0)
