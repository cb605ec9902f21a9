"""The content of metrics.json: the measurements and the verdict as plain JSON values."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drem_tf.config import Config
from drem_tf.data.table_counts import TableCounts
from drem_tf.evaluation import gate, names
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.gate.incumbent import IncumbentSummary
from drem_tf.evaluation.measures import (
    attribution,
    calibration,
    drift,
    flip_probability,
    forecast,
    ranking_metrics,
    top_k,
)
from drem_tf.noise import NoiseModel

FORMAT_VERSION = 1
# On each side of a lead, which makes 95% intervals.
_ERROR_RATE = 0.025
# The measures that are also given for each slice.
_BY_SLICE = [names.FEEDBACK_GAUC, names.PERTURBED_FEEDBACK_GAUC, names.PERTURBED_GAUC, names.gauc_at(0)]
_BY_SLICE += names.RANKING_METRICS


def results(
    measurements: Measurements,
    noise: NoiseModel,
    table_counts: TableCounts,
    history: Sequence[Mapping[str, float]],
    faults: Sequence[str] = (),
    earlier: NoiseModel | None = None,
    incumbent: IncumbentSummary | None = None,
) -> dict[str, Any]:
    """The content of metrics.json, from which the report is drawn.

    Args:
        measurements: What `measure` found on the test requests.
        noise: The noise model of the training requests.
        table_counts: Counts of what the table holds.
        history: The losses of each epoch.
        faults: Sentences, any of which refuses the model.
        earlier: The incumbent's noise model.
        incumbent: What the gate could check when it accepted the incumbent.

    Returns:
        Plain JSON values, which docs/report.md describes.
    """
    config = measurements.config
    verdict = gate.judge(measurements, config, faults, earlier, noise=noise, incumbent=incumbent)
    # A model of release 0.1.1 may have kept a segment that is one user's, and drift needs none of them.
    tasks = {
        name: task.model_copy(update={"segments": {}}) for name, task in (earlier or noise).tasks.items()
    }
    return {
        "version": FORMAT_VERSION,
        "verdict": {"accepted": verdict.accepted, **plain(dataclasses.asdict(verdict))},
        "evaluation": summarise(measurements),
        "noise": noise.to_dict(),
        "earlier_noise": earlier and earlier.model_copy(update={"tasks": tasks}).to_dict(),
        "census": table_counts.to_dict(),
        "history": plain(history),
        "config": config.model_dump(mode="json"),
    }


def summarise(measurements: Measurements) -> dict[str, Any]:
    """Every measure of every scorer: overall, by task and by slice. An undefined value is None."""
    config = measurements.config
    titles = measure_titles(config, measurements.strengths)
    own = measurements.values(names.FEEDBACK_GAUC, names.PREDICTIONS)
    summary = {
        "requests": measurements.totals["requests"],
        "rows": measurements.totals["rows"],
        "users": measurements.user_count,
        "share_of_users": measurements.users.share,
        "corrected_for_position": measurements.corrected,
        "scorers": {name: names.SCORER_TITLES.get(name, name) for name in measurements.scorers},
        "not_finite": dict(zip(measurements.scorers, measurements.totals["not finite"], strict=True)),
        "strengths": {names.gauc_at(strength): strength for strength in measurements.strengths},
        "measures": {
            measure: {"title": title, **_measure(measurements, measure)}
            for measure, title in titles.items()
            if measurements.has(measure, names.SUM_OF_LOGITS)
        },
        "own_feedback_gauc": dict(zip(config.tasks, own.tasks, strict=True)),
        "slices": [
            {
                "column": column,
                "value": value,
                "requests": part.request_count,
                "users": part.user_count,
                "measures": {measure: _measure(part, measure) for measure in _BY_SLICE},
            }
            for column, value, part in measurements.slices()
        ],
    }
    for part in forecast, calibration, flip_probability, top_k, attribution, drift:
        summary |= part.summarise(measurements)
    return plain(summary)


def measure_titles(config: Config, strengths: Sequence[float]) -> dict[str, str]:
    """The title of every measure, by its name."""
    k, titles = ranking_metrics.cutoff(config), dict(names.MEASURE_TITLES)
    for sd in filter(None, strengths):
        titles[names.feedback_gauc_at(sd)] = f"GAUC on real feedback, under noise of sd {sd:g}"
        titles[names.gauc_at(sd)] = f"Agreement under noise of sd {sd:g}"
    return titles | {names.NDCG: f"NDCG@{k}", names.HIT_RATE: f"HR@{k}", names.MRR: "MRR"}


def _measure(measurements: Measurements, measure: str) -> dict[str, Any]:
    """Each scorer's values, and the model's lead over each of the others."""

    def by_task(values: np.ndarray) -> dict[str, float]:
        return dict(zip(measurements.config.tasks, values.tolist(), strict=True))

    values = {
        s: measurements.values(measure, s) for s in measurements.scorers if measurements.has(measure, s)
    }
    model = values.get(names.MODEL)
    leads = {name: model - other for name, other in values.items() if model and other is not model}
    return {
        "users": by_task(values[names.SUM_OF_LOGITS].users),
        "values": {name: {"mean": v.mean, "tasks": by_task(v.tasks)} for name, v in values.items()},
        "leads": {
            name: {
                "mean": lead.mean,
                "margin": lead.margin(_ERROR_RATE),
                "tasks": by_task(lead.tasks),
                "task_margins": by_task(lead.task_margins(_ERROR_RATE)),
            }
            for name, lead in leads.items()
        },
    }


def plain(value: Any) -> Any:
    """`value` in the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value
