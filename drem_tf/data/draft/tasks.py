"""Which columns are predictions, and which feedback each of them predicts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize

from drem_tf.config import MAX_TASKS
from drem_tf.data.draft import names
from drem_tf.data.draft.sample import SampledColumn

_FEW_GRADES = 11  # A rating from 0 to 10 has so many values.
_MIN_Z = 3  # Standard errors by which an AUC must beat chance.
_MAX_AUC = 0.97  # No upstream model has such an AUC, but an outcome does.


@dataclass
class DraftedTask:
    """A column of predictions, with the settings that the draft gives it."""

    column: SampledColumn
    kind: str
    label: SampledColumn | None = None
    variance: str | None = None
    replicas: list[str] = field(default_factory=list)
    auc: float = float("nan")

    @property
    def avoided(self) -> bool:
        """Whether it predicts feedback that is bad to get."""
        return any(names.is_avoided(column.name) for column in (self.column, self.label) if column)


def find_tasks(
    columns: list[SampledColumn], shown: np.ndarray, roles: Mapping[str, SampledColumn]
) -> list[DraftedTask]:
    """The predictions among `columns`, each with its label if one fits. `shown` marks rows with feedback."""
    scaled = f"p[a-z]{{1,4}}tr|{names.SCORE}"  # These may be logged as whole numbers.
    candidates = [c for c in columns if c.fractional or (c.numeric and names.has(c.name, scaled))]
    predictions = _predictions(candidates, columns, shown, roles)
    predictions = predictions or [c for c in columns if c.numeric and names.has(c.name, names.SCORE)]
    tasks = {column.name: DraftedTask(column, _kind(column)) for column in predictions}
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
    _assign_labels(found, [c for c in columns if c.numeric and c not in predictions], shown)
    return found


def auc(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The AUC over rows that have both, and how many standard errors it lies above chance."""
    positive, negative = (np.sort(scores[rows & ~np.isnan(scores)]) for rows in (labels > 0, labels <= 0))
    if not len(positive) or not len(negative):
        return float("nan"), 0.0
    below = np.searchsorted(negative, positive, "left") + np.searchsorted(negative, positive, "right")
    area = below.mean() / 2 / len(negative)
    # Without any relation, the AUC has the variance (1 / positives + 1 / negatives) / 12.
    return area, (area - 0.5) / np.sqrt((1 / len(positive) + 1 / len(negative)) / 12)


def follows_feedback(column: SampledColumn, label: SampledColumn, shown: np.ndarray) -> bool:
    """Whether it leaves its usual value, or is filled in, only where a label is 1, or only where it is 0."""
    rows = shown & ~np.isnan(label.numbers)
    positive, codes = label.numbers[rows] > 0, column.codes[rows]
    for side in positive, ~positive:
        if side.any() and not side.all():
            unusual = codes != np.bincount(codes[~side]).argmax()
            by_chance = unusual.sum() * (1 - side.mean())  # So many would be on the other side.
            # Minus the log of the chance that all of these would fall on this side.
            surprise = -unusual[side].sum() * np.log(side.mean())
            if surprise > np.log(1e4) and unusual[~side].sum() <= by_chance / 20:
                return True
    return False


def _predictions(
    candidates: list[SampledColumn],
    columns: list[SampledColumn],
    shown: np.ndarray,
    roles: Mapping[str, SampledColumn],
) -> list[SampledColumn]:
    """Those that are named as predictions or scores, and those with unknown names that act like them."""
    labels = [column for column in columns if column.binary]
    outcomes = [label for label in labels if names.has(label.name, names.OUTCOME)]
    # Such as `pwatch_time` beside `watch_time`.
    predicted_feedback = {f"p{names.words(c.name)}" for c in columns if names.has(c.name, names.OUTCOME)}
    candidates = [c for c in candidates if not names.has(c.name, names.HISTORIC)]
    # What is filled in only after some feedback is an outcome, whatever it is called.
    candidates = [c for c in candidates if not any(follows_feedback(c, label, shown) for label in outcomes)]

    def is_named(column: SampledColumn) -> bool:
        if names.has(column.name, names.PREDICTION) or names.words(column.name) in predicted_feedback:
            return True
        if column.in_unit_range and any(names.agree(column.name, label.name) for label in labels):
            return True
        return names.has(column.name, names.SCORE) and varies(column)

    def varies(column: SampledColumn) -> bool:
        """A hotel's review score is the same in every request, and a user's score for every item."""
        repeats = [
            c for role, c in roles.items() if role in ("request", "item") and c.distinct < len(shown) / 2
        ]
        graded = column.distinct <= min(_FEW_GRADES, len(shown) / 4)
        return not graded and not any(column.is_constant_in(group) for group in repeats)

    def is_unexplained(column: SampledColumn) -> bool:
        if names.has(column.name, f"{names.OUTCOME}|{names.QUANTITY}|{names.PERSONAL}"):
            return False
        return bool(np.count_nonzero(~shown) <= _FEW_GRADES or np.ptp(column.codes[~shown]))

    def ranks_feedback(column: SampledColumn) -> bool:
        areas = [auc(column.numbers[shown], label.numbers[shown]) for label in outcomes]
        if any(z_score > _MIN_Z + 1 for _, z_score in areas):
            return varies(column) and max(areas)[0] < _MAX_AUC
        # Feedback of an unknown name counts too, for a probability that also gets its rate right.
        task = DraftedTask(column, "probability")
        fitting = (label for label in labels if column.in_unit_range and _evidence(task, label, shown))
        return varies(column) and any(auc(column.numbers, each.numbers)[0] < _MAX_AUC for each in fitting)

    named = list(filter(is_named, candidates))
    others = [c for c in candidates if c not in named and is_unexplained(c)]
    chosen = named + [c for c in others if (c.in_unit_range and not named) or ranks_feedback(c)]
    return [c for c in candidates if c in chosen] or list(filter(varies, others))


def _kind(column: SampledColumn) -> str:
    if names.has(column.name, "logits?") or column.known.min() < 0:
        return "logit"
    # A rate above 1 is a percentage. It stays a probability, so that the reader says what is wrong.
    if column.in_unit_range or (
        names.has(column.name, names.RATE) and not names.has(column.name, names.SCORE)
    ):
        return "probability"
    is_amount = names.has(column.name, f"p?({names.AMOUNT})|{names.QUANTITY}|expected")
    return "amount" if is_amount and not names.has(column.name, names.SCORE) else "logit"


def _assign_labels(tasks: list[DraftedTask], labels: list[SampledColumn], shown: np.ndarray) -> None:
    """Gives each label to at most one task, so that the evidence in all is the greatest.

    A raw score that is then left over shares the feedback that it ranks best, as several often predict one.
    """
    evidence = np.zeros((len(tasks), len(labels)))
    for row, task in enumerate(tasks):
        for place, label in enumerate(labels):
            if label.binary != (task.kind == "amount"):
                evidence[row, place] = _evidence(task, label, shown)
    for row, place in zip(*optimize.linear_sum_assignment(evidence, maximize=True), strict=True):
        if evidence[row, place] > 0:
            tasks[row].label = labels[place]
    grades = [c for c in labels if 1 < len(np.unique(c.known)) <= _FEW_GRADES and not c.fractional]
    feedback = [c for c in grades if names.has(c.name, names.OUTCOME)]
    for task in tasks:
        is_raw = task.kind == "logit" or (task.kind == "probability" and not _names_its_label(task.column))
        if task.label is None and is_raw:
            outcomes = [c for c in feedback if names.is_avoided(c.name) == task.avoided]
            fitting = outcomes or [c for c in grades if c.binary and not (task.avoided and c in feedback)]
            fitting = [c for c in fitting if c.binary or task.kind == "logit"]
            areas = {c: auc(task.column.numbers[shown], c.numbers[shown]) for c in fitting}
            best = max(fitting, key=lambda c: areas[c][1], default=None)
            if best and (
                areas[best][1] > _MIN_Z
                or (outcomes == [best] and not task.avoided and areas[best][1] > -_MIN_Z)
            ):
                task.label = best
        if task.label and task.kind != "amount":
            task.auc = auc(task.column.numbers[shown], task.label.numbers[shown])[0]


def _names_its_label(column: SampledColumn) -> bool:
    """`pltr` and `p_like` predict a like, and no other feedback however well they rank it."""
    return bool(names.has(column.name, names.PREDICTION) and not names.is_generic(column.name))


def _evidence(task: DraftedTask, label: SampledColumn, shown: np.ndarray) -> float:
    """Above 0 if the names agree, or if the prediction both ranks the label and is near its rate."""
    by_name = 2.0 * names.agree(task.column.name, label.name)
    rows = shown & ~np.isnan(task.column.numbers + label.numbers)
    predicted, observed = task.column.numbers[rows], label.numbers[rows]
    if task.kind == "amount":
        return by_name or _amount_evidence(predicted, observed, label)
    if task.kind != "probability" or not predicted.any() or not observed.any():
        return by_name
    gap = abs(np.log(predicted.mean() / observed.mean()))
    if gap > np.log(2):
        return by_name
    area, z_score = auc(predicted, observed)
    return by_name + (area - gap / 4 if z_score > _MIN_Z else 0.0)


def _amount_evidence(predicted: np.ndarray, observed: np.ndarray, label: SampledColumn) -> float:
    if not names.has(label.name, names.OUTCOME) or not len(observed) or observed.min() < 0:
        return 0.0
    area, z_score = auc(predicted, observed - np.median(observed))
    return (
        area if z_score > _MIN_Z and 0.5 * observed.mean() < predicted.mean() < 2 * observed.mean() else 0.0
    )
