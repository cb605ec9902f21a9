"""Why a model may not follow the one in service, however well it did in the gate."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from drem_tf.config import Config
from drem_tf.jobs.publishing import incumbents
from drem_tf.jobs.publishing.candidate import Candidate, Lineage
from drem_tf.serving import versions

# How far the share of rows that lack one of the model's inputs may rise over the incumbent's.
_MOST_MISSING = 0.5


def reasons_and_notes(
    candidate: Candidate, incumbent: str | None, fixed_inputs: bool
) -> tuple[list[str], list[str]]:
    """Reasons to refuse the candidate, and notes that only call for a look, a sentence each.

    Args:
        candidate: The new model.
        incumbent: The folder of the incumbent as it is now.
        fixed_inputs: Whether a change of the model's inputs is a reason, and not only a note.
    """
    reasons: list[str] = []
    notes: list[str] = []
    if incumbents.version_id(incumbent) != candidate.lineage.incumbent:
        reasons.append(
            "The model in service changed while this one was being made, so this one was not compared with "
            "it. Run the command again."
        )
    if not incumbent:
        return reasons, notes
    config, earlier = Config.parse(candidate.results["config"]), versions.read_config(incumbent)
    if older := _older(candidate.lineage, Lineage.of(incumbent), config.data.time == earlier.data.time):
        reasons.append(f"{older}, and an older day replaces no newer model.")
    reasons += _gone_missing(
        config, earlier, candidate.results, versions.read_extra(incumbent, versions.METRICS)
    )
    if changes := changed_inputs(earlier, config):
        sentence = (
            f"The model's inputs differ from those of version {os.path.basename(incumbent)}, so requests "
            f"written for that version will fail or be misread: {'; '.join(changes)}."
        )
        if fixed_inputs:
            reasons.append(f"{sentence} Prepare the callers, then publish it with --force.")
        else:
            notes.append(sentence)
    return reasons, notes


def changed_inputs(old: Config, new: Config) -> list[str]:
    """A phrase for each way in which a request for a model of `old` does not suit a model of `new`."""
    before, after = _inputs(old), _inputs(new)
    changes = [f"{name!r} is gone" for name in before if name not in after]
    changes += [f"{name!r} is new" for name in after if name not in before]
    changes += [
        f"{n!r} was {before[n]} and is now {kind}" for n, kind in after.items() if before.get(n, kind) != kind
    ]
    if old.tasks.keys() == new.tasks.keys() and list(old.tasks) != list(new.tasks):
        changes.append(
            f"the order of the tasks, which weights and shares follow, is now {', '.join(new.tasks)}"
        )
    return changes


def _gone_missing(
    config: Config, earlier: Config, now: Mapping[str, Any], then: Mapping[str, Any]
) -> Iterator[str]:
    """The incumbent lacks such an input on these logs too, so the gate sees no loss."""
    unused = {name for name, task in config.tasks.items() if not task.weight and task.max_loss is None}
    for name in (name for name in config.inputs if name in earlier.inputs and name not in unused):
        share, before = (r["census"]["missing"].get(name, 0) / r["census"]["rows"] for r in (now, then))
        if share - before > _MOST_MISSING:
            yield (
                f"The input {name!r} is missing in {share:.0%} of the rows, and was in {before:.0%} for the "
                "model in service. A model of these logs would be the worse one once the column is back."
            )


def _inputs(config: Config) -> dict[str, str]:
    kinds = {name: f"a task of kind {task.kind}" for name, task in config.tasks.items()}
    kinds |= dict.fromkeys(config.features.categorical, "a category")
    return kinds | dict.fromkeys(config.features.numeric, "a number")


def _older(ours: Lineage, theirs: Lineage, same_clock: bool) -> str:
    """Why our logs count as older than theirs, or "" if they do not."""
    if ours.day and theirs.day:
        if ours.day < theirs.day:
            return f"These logs are of {ours.day}, the model in service learnt from those of {theirs.day}"
    elif same_clock and ours.period and theirs.period and ours.period[1] < theirs.period[0]:
        return "By data.time, these logs come before those that the model in service learnt from"
    return ""
