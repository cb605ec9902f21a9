"""`drem init`: a config drafted from a sample of a table, with comments on what to check."""

import json
import os
import re

import numpy as np
import pyarrow as pa

from drem_tf.data import splits
from drem_tf.data.draft import names
from drem_tf.data.draft.features import feature_kind, is_slice
from drem_tf.data.draft.sample import Column, sample
from drem_tf.data.draft.tasks import Task, find_tasks
from drem_tf.errors import InputError
from drem_tf.io import cells

__all__ = ["draft"]


def draft(path: str | os.PathLike[str]) -> str:
    """The text of a config for the table at `path`."""
    columns = sample(path)
    roles = _find_roles(columns)
    rest = [column for column in columns if column not in roles.values()]
    shown = roles["shown"].numbers > 0 if "shown" in roles else np.ones(len(columns[0].values), bool)
    tasks = find_tasks(rest, shown)
    listed = ", ".join(column.name for column in columns)
    if not tasks:
        raise InputError(f"No column of {path} holds predictions, such as 0.27. Its columns are: {listed}.")
    used = {n for t in tasks for n in (t.column.name, t.label and t.label.name, t.variance, *t.replicas)}
    rest = [column for column in rest if column.name not in used]

    lines = [
        f"# Drafted from {len(shown):,} rows. Check it: docs/input.md describes every setting.",
        "[data]",
    ]
    if "request" in roles:
        lines.append(f"request = {_quoted(roles['request'].name)}")
    else:
        repeating = (c for c in rest if not c.fractional and not c.binary and 1 < c.distinct < len(shown))
        stand_in = roles.get("user") or next(repeating, None)
        if stand_in is None:
            raise InputError(f"No column of {path} groups rows into requests. Its columns are: {listed}.")
        roles["request"], rest = stand_in, [column for column in rest if column is not stand_in]
        lines.append(
            f"request = {_quoted(stand_in.name)}  # A guess: rows that share it form one ranked list."
        )
    lines += [f"{role} = {_quoted(column.name)}" for role, column in roles.items() if role != "request"]
    lines += ["", "[tasks]", *(_task_line(task, shown) for task in tasks)]

    kinds = {column: feature_kind(column, tasks, shown) for column in rest}
    categorical, numeric = ([c for c in rest if kinds[c] == kind] for kind in ("categorical", "numeric"))
    item = [roles["item"]] if "item" in roles and roles["item"].distinct < len(shown) else []
    lines += ["", "[features]", f"categorical = {_list(item + categorical)}", f"numeric = {_list(numeric)}"]
    if left := [column for column in rest if column not in categorical + numeric]:
        lines.append("# Left out. Add one only if it is known before the request is ranked:")
        lines += [f"#   {_quoted(column.name)}: {kinds[column]}" for column in left]
    if slices := [column for column in categorical if is_slice(column, roles["request"])]:
        lines += ["", "[evaluation]", f"slices = {_list(slices[:3])}"]
    return "\n".join(lines) + "\n"


def _find_roles(columns: list[Column]) -> dict[str, Column]:
    roles: dict[str, Column] = {}
    for role, patterns in names.ROLES.items():
        named = (c for pattern in patterns for c in columns if re.fullmatch(pattern, names.words(c.name)))
        if found := next((c for c in named if c not in roles.values() and _suits(role, c)), None):
            roles[role] = found
    # Where `score` is the only fraction, it is the prediction.
    if "baseline" in roles and sum(column.fractional for column in columns) < 2:
        del roles["baseline"]
    return roles


def _suits(role: str, column: Column) -> bool:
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
        return len(splits.marks(cells.to_text(column.values))) > 0
    except (cells.BadCell, pa.ArrowException):
        return False


def _has_year(column: Column) -> bool:
    """The sampled rows of a sorted table may all be of one day."""
    return bool(re.search(r"(19|20)\d\d", str(column.values[0])))


def _task_line(task: Task, shown: np.ndarray) -> str:
    name, values = task.column.name, task.column.numbers
    settings = {
        "label": task.label and task.label.name,
        "kind": None if task.kind == "probability" else task.kind,
        "variance": task.variance,
        "replicas": task.replicas,
    }
    inside = ", ".join(f"{key} = {_quoted(value)}" for key, value in settings.items() if value)
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)
    line = f"{key} = {{ {inside} }}" if inside else f"{key} = {{}}"
    if task.kind == "probability" and not task.column.in_unit_range:
        return f"{line}  # Goes up to {task.column.known.max():.3g}: divide percentages by 100."
    if task.label is None:
        given = task.variance or task.replicas
        return (
            line
            if given
            else f"{line}  # No label found: give a label or a variance, or it counts as noise-free."
        )
    if np.isnan(task.auc):
        return line
    means = (np.nanmean(numbers[shown]) for numbers in (values, task.label.numbers))
    return f"{line}  # mean {next(means):.2g}, label's mean {next(means):.2g}, AUC {task.auc:.2f}"


def _list(columns: list[Column]) -> str:
    return _quoted([column.name for column in columns])


def _quoted(value: object) -> str:
    """JSON's strings and lists are also TOML's."""
    return json.dumps(value, ensure_ascii=False)
