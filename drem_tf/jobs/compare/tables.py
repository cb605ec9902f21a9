"""The content of comparison.json."""

import math
from collections.abc import Mapping
from typing import Any

from drem_tf.evaluation import Measurements, names
from drem_tf.evaluation.metrics_json import measure_titles
from drem_tf.jobs.compare.runs import TunedModels

FORMAT_VERSION = 1
SEARCHED = "searched formula"


def scorer_names(name: str, models: TunedModels) -> list[str]:
    """The names under which a method's models are measured."""
    return [f"{name} #{run}" for run in range(len(models.scorers))]


def tabulate(
    measurements: Measurements, trained: Mapping[str, TunedModels], about: Mapping[str, Any]
) -> dict[str, Any]:
    """Each measure for each method and formula, as a mean over seeds, with its lead over the first method."""
    config = measurements.config
    groups = {name: scorer_names(name, models) for name, models in trained.items()}
    rivals = (name for name in (*names.FORMULAS, SEARCHED, names.BASELINE) if name in measurements.scorers)
    groups |= {names.SCORER_TITLES.get(name, name): [name] for name in rivals}
    reference = next(iter(groups))
    # What the heads expect would favour the models that are made of them.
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
    return {
        "version": FORMAT_VERSION,
        **about,
        "config": config.model_dump(mode="json"),
        "requests": measurements.request_count,
        "users": measurements.user_count,
        "reference": reference,
        "contenders": {
            name: {"settings": models.settings, "seconds": models.seconds, "models": models.folders}
            for name, models in trained.items()
        },
        "measures": measures,
    }
