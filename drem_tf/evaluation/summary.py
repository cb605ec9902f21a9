"""Measurements as plain JSON values, and the whole of metrics.json."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drem_tf.config import Config
from drem_tf.data.census import Census
from drem_tf.evaluation import details, gate, names, upstream
from drem_tf.evaluation.measurements import Measurements
from drem_tf.evaluation.measuring import feedback_cutoff
from drem_tf.noise import NoiseModel

FORMAT_VERSION = 1
# On each side of a lead, which makes 95% intervals.
_ERROR_RATE = 0.025


def results(
    measurements: Measurements,
    config: Config,
    noise: NoiseModel,
    census: Census,
    history: Sequence[Mapping[str, float]],
    faults: Sequence[str] = (),
    earlier: NoiseModel | None = None,
) -> dict[str, Any]:
    """The content of metrics.json, from which the report is drawn. `earlier` is the incumbent's noise."""
    stopped = upstream.stopped_working(noise, earlier, config) if earlier else []
    verdict = gate.judge(measurements, config, list(dict.fromkeys([*faults, *stopped])), earlier)
    return {
        "version": FORMAT_VERSION,
        "verdict": {"accepted": verdict.accepted, **_plain(dataclasses.asdict(verdict))},
        "evaluation": summarise(measurements, config),
        "noise": noise.to_dict(),
        "earlier_noise": earlier and earlier.to_dict(),
        "census": census.to_dict(),
        "history": _plain(history),
        "config": config.model_dump(mode="json"),
    }


def summarise(measurements: Measurements, config: Config) -> dict[str, Any]:
    """Every measure of every scorer: overall, by task and by slice. An undefined value is None."""
    k = feedback_cutoff(config)
    titles = {names.SHAKEN_GAUC: names.MEASURE_TITLES[names.SHAKEN_GAUC]}
    titles |= {names.gauc_at(s): f"GAUC under noise of sd {s:g}" for s in measurements.strengths}
    titles[names.gauc_at(0)] = "GAUC with no noise added"
    feedback = {names.FEEDBACK_GAUC: names.MEASURE_TITLES[names.FEEDBACK_GAUC]}
    feedback |= {names.NDCG: f"NDCG@{k}", names.HIT_RATE: f"HR@{k}", names.MRR: "MRR"}
    own = measurements.values(names.FEEDBACK_GAUC, names.PREDICTIONS)
    summary = {
        "requests": measurements.totals["requests"],
        "rows": measurements.totals["rows"],
        "users": measurements.user_count,
        "share_of_users": measurements.users.share,
        "scorers": {name: names.SCORER_TITLES.get(name, name) for name in measurements.scorers},
        "not_finite": dict(zip(measurements.scorers, measurements.totals["not finite"], strict=True)),
        "strengths": {names.gauc_at(strength): strength for strength in measurements.strengths},
        "measures": {
            measure: {"title": title, **_measure(measurements, measure)}
            for measure, title in (titles | feedback).items()
        },
        "own_feedback_gauc": dict(zip(config.tasks, own.tasks, strict=True)),
        "slices": [
            {
                "column": column,
                "value": value,
                "requests": part.request_count,
                "users": part.user_count,
                "measures": {measure: _measure(part, measure) for measure in [names.SHAKEN_GAUC, *feedback]},
            }
            for column, value, part in measurements.slices()
        ],
    }
    return _plain(summary | details.summarise(measurements))


def _measure(measurements: Measurements, measure: str) -> dict[str, Any]:
    """Each scorer's values, and the model's lead over each of the others."""

    def by_task(values: np.ndarray) -> dict[str, float]:
        return dict(zip(measurements.config.tasks, values, strict=True))

    values = {
        s: measurements.values(measure, s) for s in measurements.scorers if measurements.has(measure, s)
    }
    model = values.get(names.MODEL)
    leads = {name: model - other for name, other in values.items() if model and other is not model}
    return {
        "users": by_task((values[names.SUM_OF_LOGITS].weights > 0).sum(axis=0)),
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


def _plain(value: Any) -> Any:
    """`value` in the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if np.isfinite(value) else None
    return value
