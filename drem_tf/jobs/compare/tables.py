"""The content of comparison.json."""

import math
from collections.abc import Mapping
from typing import Any

from drem_tf.evaluation import Measurements, names
from drem_tf.evaluation.measuring import feedback_cutoff
from drem_tf.jobs.compare.runs import Entry

FORMAT_VERSION = 1


def scorer_names(name: str, entry: Entry) -> list[str]:
    return [f"{name} #{run}" for run in range(len(entry.scorers))]


def tabulate(
    measurements: Measurements, entries: Mapping[str, Entry], about: Mapping[str, Any]
) -> dict[str, Any]:
    """Each measure for each contender, as a mean over seeds, with its lead over the first contender."""
    config, k = measurements.config, feedback_cutoff(measurements.config)
    groups = {name: scorer_names(name, entry) for name, entry in entries.items()}
    formulas = names.SUM_OF_LOGITS, names.PRODUCT, names.BASELINE
    groups |= {names.SCORER_TITLES[name]: [name] for name in formulas if name in measurements.scorers}
    reference = next(iter(groups))
    titles = {
        names.SHAKEN_GAUC: names.MEASURE_TITLES[names.SHAKEN_GAUC],
        **{names.gauc_at(sd): f"GAUC with noise of sd {sd:g}" for sd in measurements.strengths},
        names.FEEDBACK_GAUC: names.MEASURE_TITLES[names.FEEDBACK_GAUC],
        names.NDCG: f"NDCG@{k}",
        names.HIT_RATE: f"HR@{k}",
        names.MRR: "MRR",
    }

    def row(measure: str, scorers: list[str]) -> dict[str, Any]:
        values = measurements.values(measure, *scorers)
        lead = values - measurements.values(measure, *groups[reference])
        return {
            "mean": values.mean,
            "tasks": {
                t: None if math.isnan(v) else v
                for t, v in zip(config.tasks, values.tasks.tolist(), strict=True)
            },
            "seeds": [measurements.values(measure, scorer).mean for scorer in scorers],
            "lead": lead.mean,
            "interval": lead.interval()[0].tolist(),
        }

    measures = {
        measure: {
            "title": title,
            "rows": {name: row(measure, s) for name, s in groups.items() if measurements.has(measure, s[0])},
        }
        for measure, title in titles.items()
        if not math.isnan(measurements.values(measure, *groups[reference]).mean)
    }
    contenders = {
        n: {"settings": e.settings, "seconds": e.seconds, "models": e.folders} for n, e in entries.items()
    }
    return {
        "version": FORMAT_VERSION,
        **about,
        "config": config.model_dump(mode="json"),
        "requests": measurements.request_count,
        "users": measurements.user_count,
        "reference": reference,
        "contenders": contenders,
        "measures": measures,
    }
