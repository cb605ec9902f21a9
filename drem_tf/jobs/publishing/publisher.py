"""Publishes a model. No other code changes what is in use."""

import contextlib
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from drem_tf import report
from drem_tf.io import files
from drem_tf.io.failures import AlreadyExists
from drem_tf.jobs.publishing import incumbents, replacement
from drem_tf.jobs.publishing.candidate import LINEAGE, Candidate, Lineage
from drem_tf.serving import versions

RANKER = "ranker.keras"
REPORT = "report.html"


def publish(out: files.Path, candidate: Candidate, force: bool = False, fixed_inputs: bool = False) -> str:
    """Makes the candidate the next version in `out`/serving or, if it is refused, puts it in `out`/refused.

    A version's number is taken in one step that only one writer can win. So of two writers whose models
    were compared with the same incumbent, one is published and the other is refused.

    Args:
        out: The folder of a `fit` or a `run`.
        candidate: The model and the gate's verdict, to which `replacement` may add reasons.
        force: Whether to publish a model that is refused. The version records that it was forced.
        fixed_inputs: Whether to refuse a model whose inputs differ from the incumbent's.

    Returns:
        The folder that now holds the SavedModel, with its metrics.json among the extra files.
    """
    base = os.path.join(out, versions.SERVING)
    _write_server_settings(out)
    folder = None
    with files.local(candidate.model) as model:
        while not folder:
            # The number comes first. A later version shows in the incumbent, or raises `AlreadyExists`.
            number = versions.next_number(base)
            incumbent = incumbents.find(out, bool(candidate.lineage.simulated))
            if candidate.lineage.recipe and Lineage.of(incumbent).recipe == candidate.lineage.recipe:
                folder = str(incumbent)
                break
            results = _final_results(candidate, incumbent, base, force, fixed_inputs)
            extras = _extras(candidate, results)
            if results["verdict"]["accepted"] or force:
                with contextlib.suppress(AlreadyExists):
                    folder = versions.publish(model, base, extras, number)
            else:
                versions.replace(model, folder := os.path.join(out, versions.REFUSED), extras)
                _copy_results(folder, folder)
    # Also after a refusal, which mends these copies if a version was rolled back or its writer was killed.
    if served := versions.latest(base, accepted=True):
        _copy_results(served, out)
    return folder


def amended(results: Mapping[str, Any], reasons: Sequence[str], notes: Sequence[str]) -> dict[str, Any]:
    """The content of a metrics.json, with more reasons to refuse the model and more notes in its verdict."""
    verdict = results["verdict"]
    added = {"reasons": [*verdict["reasons"], *reasons], "notes": [*verdict["notes"], *notes]}
    return {**results, "verdict": verdict | added | {"accepted": not added["reasons"]}}


def _final_results(
    candidate: Candidate, incumbent: str | None, base: str, force: bool, fixed_inputs: bool
) -> dict[str, Any]:
    results = amended(candidate.results, *replacement.reasons_and_notes(candidate, incumbent, fixed_inputs))
    verdict = results["verdict"]
    verdict["forced"] = force and not verdict["accepted"]
    # Release 0.1.1 left refused models among the versions. A server may be using one, so none is moved.
    for version in itertools.takewhile(lambda v: versions.verdict(v) is False, versions.listed(base)):
        when = "after a rollback" if verdict["accepted"] or force else "for as long as it is the highest"
        verdict["notes"].append(
            f"A model server takes version {os.path.basename(version)} {when}. The gate refused it, and an "
            "earlier release published it all the same. Move it out of the serving folder to prevent that."
        )
    return results | {"simulated": bool(candidate.lineage.simulated)}


def _extras(candidate: Candidate, results: dict[str, Any]) -> versions.Extras:
    return {
        **candidate.extras,
        LINEAGE: candidate.lineage.to_json(),
        RANKER: files.read(candidate.ranker),
        REPORT: report.render(results),
        versions.METRICS: json.dumps(results, indent=1, allow_nan=False),
    }


def _copy_results(model: str, folder: files.Path) -> None:
    """Puts the files that people open at the top of `folder`, and leaves those that are right untouched."""
    if not files.exists(versions.extra_path(model, REPORT)):  # Release 0.1.1 kept them at the top alone.
        return
    for name in RANKER, REPORT, versions.METRICS:
        content, target = files.read(versions.extra_path(model, name)), os.path.join(folder, name)
        if not files.exists(target) or files.read(target) != content:
            files.write(target, content)


def _write_server_settings(out: files.Path) -> None:
    """Each is written once, so that the user's edits are kept."""
    for template in (resources.files("drem_tf.serving") / "templates").iterdir():
        if not files.exists(path := os.path.join(out, "deploy", template.name)):
            files.write(path, template.read_text())
