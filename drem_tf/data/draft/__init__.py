"""`drem init`: a config drafted from a sample of a table, with comments on what to check."""

import json
import os
import re

import numpy as np
import pyarrow as pa
from scipy import stats

from drem_tf.data import request_ids, splits
from drem_tf.data.draft import names
from drem_tf.data.draft.features import feature_kind, is_slice
from drem_tf.data.draft.sample import SampledColumn, combine, sample
from drem_tf.data.draft.tasks import DraftedTask, find_tasks
from drem_tf.errors import InputError
from drem_tf.io import cells, times

__all__ = ["draft"]


def draft(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """Drafts a config from the names and values of a table's columns.

    Args:
        path: A file, a folder or a glob.
        encoding: That of text files, if it is not UTF-8.

    Returns:
        The text of a TOML file, with comments on what to check.
    """
    columns = sample(path, encoding)
    listed = ", ".join(column.name for column in columns)
    roles = _find_roles(columns)
    is_guess = "request" not in roles
    if is_guess and (guess := _guess_request(columns, roles)):
        roles["request"] = guess
    if {"user", "request"} <= roles.keys() and _is_ranked(roles["user"], roles["request"]):
        del roles["user"]
    rest = [column for column in columns if column not in roles.values()]
    shown = roles["shown"].numbers > 0 if "shown" in roles else np.ones(len(columns[0].values), bool)
    tasks = find_tasks(rest, shown, roles)
    if "baseline" in roles and not _is_production_score(roles["baseline"], tasks):
        del roles["baseline"]
        rest = [column for column in columns if column not in roles.values()]
        tasks = find_tasks(rest, shown, roles)
    if not tasks:
        raise InputError(f"No column of {path} holds predictions, such as 0.27. Its columns are: {listed}.")
    if "request" not in roles:
        raise InputError(f"No column of {path} groups rows into requests. Its columns are: {listed}.")
    request = _request_columns(roles, rest)
    used = {n for t in tasks for n in (t.column.name, t.label and t.label.name, t.variance, *t.replicas)}
    rest = [column for column in rest if column.name not in used and column not in request]

    lines = [
        f"# Drafted from {len(shown):,} rows. Check it: docs/input.md describes every setting.",
        "[data]",
        f"request = {_quoted(request[0].name)}"
        + "  # A guess: rows that share it form one ranked list." * is_guess,
    ]
    if len(request) > 1:
        lines[-1] = f"request = {_list(request)}  # {_quoted(request[-1].name)} alone is used again."
        roles["request"] = combine(*request)
    lines += [f"{role} = {_quoted(column.name)}" for role, column in roles.items() if role != "request"]
    lines += [f"encoding = {_quoted(encoding)}"] * bool(encoding)
    lines += ["", "[tasks]", *(_task_line(task, shown) for task in tasks)]
    return "\n".join([*lines, "", *_feature_lines(rest, tasks, shown, roles)]) + "\n"


def _feature_lines(
    rest: list[SampledColumn], tasks: list[DraftedTask], shown: np.ndarray, roles: dict[str, SampledColumn]
) -> list[str]:
    feedback = [task.label for task in tasks if task.label]
    feedback += [column for column in rest if column.binary and names.has(column.name, names.OUTCOME)]
    kinds = {column: feature_kind(column, tasks, feedback, shown, roles) for column in rest}
    categorical, numeric = ([c for c in rest if kinds[c] == kind] for kind in ("categorical", "numeric"))
    item = [roles["item"]] if "item" in roles and roles["item"].distinct < len(shown) else []
    lines = ["[features]", f"categorical = {_list(item + categorical)}", f"numeric = {_list(numeric)}"]
    if left := [column for column in rest if column not in categorical + numeric]:
        lines.append("# Left out. Add one only if it is known before ranking, and identifies nobody:")
        lines += [f"#   {_quoted(column.name)}: {kinds[column]}" for column in left]
    if slices := [column for column in categorical if is_slice(column, roles["request"])]:
        lines += ["", "[evaluation]", f"slices = {_list(slices[:3])}"]
    return lines


def _find_roles(columns: list[SampledColumn]) -> dict[str, SampledColumn]:
    """The column for each setting of `[data]`, where one has a usual name and suitable values."""
    roles: dict[str, SampledColumn] = {}
    for role, patterns in names.ROLES.items():
        named = (c for pattern in patterns for c in columns if re.fullmatch(pattern, names.words(c.name)))
        if found := next((c for c in named if c not in roles.values() and _suits(role, c)), None):
            roles[role] = found
    return roles


def _guess_request(columns: list[SampledColumn], roles: dict[str, SampledColumn]) -> SampledColumn | None:
    """The finest column whose equal values lie together, as logs are written a request at a time."""
    rows = len(columns[0].codes)
    others = [column for column in columns if column not in roles.values()]
    repeating = [c for c in others if not c.fractional and not c.binary and 1 < c.distinct < rows]
    runs = [c for c in repeating if np.count_nonzero(np.diff(c.codes)) < 1.1 * c.distinct <= 0.55 * rows]
    runs = [c for c in runs if "user" not in roles or roles["user"].is_constant_in(c)]
    return max(runs, key=lambda c: c.distinct, default=roles.get("user") or next(iter(repeating), None))


def _is_ranked(user: SampledColumn, request: SampledColumn) -> bool:
    """Whether a person's id changes from row to row of a request, as where people are what is ranked."""
    return combine(user, request).distinct > max(request.distinct, 0.75 * len(user.codes))


def _request_columns(roles: dict[str, SampledColumn], rest: list[SampledColumn]) -> list[SampledColumn]:
    """The request's id, after the day or the user if ids start again."""
    request, user = roles["request"], roles.get("user")
    if user is None and "time" in roles and "split" not in roles and _is_reused(request, roles["time"]):
        return [roles["time"], request]
    if user is None or user.is_constant_in(request):
        return [request]
    days = [c for c in (*roles.values(), *rest) if names.has(c.name, "date|day|dt|ds")]
    return [next((day for day in days if user.is_constant_in(combine(day, request))), user), request]


def _is_reused(request: SampledColumn, time: SampledColumn) -> bool:
    try:
        time_format = times.infer_order([time.values], time.decimal) if cells.is_text(time.values) else None
        numbers = times.to_times(time.values, time.decimal, time_format)
        times.refuse_unsortable(numbers, time.name, time_format)
    except InputError:  # Reading the table says what is wrong with the times.
        return False
    offsets = np.append(0, np.bincount(request.codes).cumsum())
    return request_ids.reused_by_time(numbers[np.argsort(request.codes)], offsets) is not None


def _is_production_score(column: SampledColumn, tasks: list[DraftedTask]) -> bool:
    """Whether it is production's score. One that is just called `score` must follow from the predictions."""
    if not tasks or names.words(column.name) != "score":
        return bool(tasks)
    values = np.stack([column.numbers, *(task.column.numbers for task in tasks)], axis=1)
    ranks = stats.rankdata(values[~np.isnan(values).any(axis=1)], axis=0)
    ranks = ranks - (len(ranks) + 1) / 2
    # A linear fit to the predictions' ranks must explain three quarters of the variance of its own.
    residuals = ranks[:, 0] - ranks[:, 1:] @ np.linalg.lstsq(ranks[:, 1:], ranks[:, 0], rcond=None)[0]
    return bool(residuals @ residuals <= 0.25 * ranks[:, 0] @ ranks[:, 0])


def _suits(role: str, column: SampledColumn) -> bool:
    """Whether a column's values could serve as this setting of `[data]`."""
    if role in ("request", "user", "item"):
        return not column.fractional
    if role == "shown":
        return column.binary
    if role == "propensity":
        return column.in_unit_range
    if role == "time":
        # A small number named `time` is more likely a watch time.
        return column.known.min() > 1e7 if column.numeric else column.distinct > 1 or _has_year(column)
    if role != "split":
        return column.numeric
    try:
        return len(splits.indices(cells.to_text(column.values))) > 0
    except (cells.BadCell, pa.ArrowException):
        return False


def _has_year(column: SampledColumn) -> bool:
    """The sampled rows of a sorted table may all be of one day."""
    return bool(re.search(r"(19|20)\d\d", str(column.values[0])))


def _task_line(task: DraftedTask, shown: np.ndarray) -> str:
    name, values = task.column.name, task.column.numbers
    settings = {
        "label": task.label and task.label.name,
        "weight": -1 if task.avoided else None,
        "kind": None if task.kind == "probability" else task.kind,
        "variance": task.variance,
        "replicas": task.replicas,
    }
    inside = ", ".join(f"{key} = {_quoted(value)}" for key, value in settings.items() if value)
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)
    line = f"{key} = {{ {inside} }}" if inside else f"{key} = {{}}"
    notes = ["A task to avoid: its weight is below 0."] * task.avoided
    if task.kind == "probability" and not task.column.in_unit_range:
        notes.append(f"Goes up to {task.column.known.max():.3g}: divide percentages by 100.")
    elif task.label is None and not (task.variance or task.replicas):
        notes.append("No label found: give a label or a variance, or it counts as noise-free.")
    elif task.label and task.kind == "logit":
        notes.append("A raw score." + f" AUC {task.auc:.2f}" * (not np.isnan(task.auc)))
    elif task.label and not np.isnan(task.auc):
        means = (np.nanmean(numbers[shown]) for numbers in (values, task.label.numbers))
        notes.append(f"Mean {next(means):.2g}, label's mean {next(means):.2g}, AUC {task.auc:.2f}")
    return f"{line}  # {' '.join(notes)}" if notes else line


def _list(columns: list[SampledColumn]) -> str:
    return _quoted([column.name for column in columns])


def _quoted(value: object) -> str:
    """JSON's strings and lists are also TOML's."""
    return json.dumps(value, ensure_ascii=False)
