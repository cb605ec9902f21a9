"""The content of comparison.json."""

import math
from collections.abc import Mapping
from typing import Any

from drem_tf.evaluation import Measurements, names
from drem_tf.evaluation.metrics_json import measure_titles
from drem_tf.jobs.compare.runs import Entry

FORMAT_VERSION = 1
SEARCHED = "searched formula"


def scorer_names(name: str, entry: Entry) -> list[str]:
    return [f"{name} #{run}" for run in range(len(entry.scorers))]


def tabulate(
    measurements: Measurements, entries: Mapping[str, Entry], about: Mapping[str, Any]
) -> dict[str, Any]:
    """Each measure for each contender, as a mean over seeds, with its lead over the first contender."""
    config = measurements.config
    groups = {name: scorer_names(name, entry) for name, entry in entries.items()}
    rivals = (name for name in (*names.FORMULAS, SEARCHED, names.BASELINE) if name in measurements.scorers)
    groups |= {names.SCORER_TITLES.get(name, name): [name] for name in rivals}
    reference = next(iter(groups))
    # What the heads expect would favour the contenders that are made of them.
    titles = {
        m: t for m, t in measure_titles(config, measurements.strengths).items() if m != names.EXPECTED_GAUC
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
