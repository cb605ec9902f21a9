"""A model that waits to be published, and the record of where each version came from."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from drem_tf.config import Config
from drem_tf.data.splits import SplitSummary
from drem_tf.errors import check_version
from drem_tf.io import files
from drem_tf.serving import versions

FORMAT_VERSION = 2
LINEAGE = "lineage.json"


@dataclass(frozen=True)
class Lineage:
    """Where a model came from.

    Attributes:
        incumbent: The `incumbents.version_id` of the version that it was compared with.
        simulated: Whether its logs were simulated because none were given. None if that was not recorded.
        day: The date in the name of its logs' folder, or "".
        period: The times between which most of its training requests lie, if `data.time` is set.
        recipe: In `run`, a hash of the data and the settings.
        days: In a daily run, the file of noise statistics for each day in its window.
        ranker: In `run`, the Trainer's own copy of the Keras model.
    """

    incumbent: str = ""
    simulated: bool | None = None
    day: str = ""
    period: Sequence[float] = ()
    recipe: str = ""
    days: Mapping[str, str] = field(default_factory=dict)
    ranker: str = ""

    @classmethod
    def of(cls, model: str | None) -> "Lineage":
        """The lineage that is stored with a version, or an empty one."""
        if not model or not files.exists(versions.extra_path(model, LINEAGE)):
            return cls()
        stored = versions.read_extra(model, LINEAGE)
        check_version(f"The lineage of {model}", stored.pop("version", None), FORMAT_VERSION)
        return cls(**{"day": max(stored["days"], default=""), **stored})

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **dataclasses.asdict(self)}, indent=1)


@dataclass(frozen=True)
class Candidate:
    """A trained model with the gate's verdict.

    Attributes:
        model: The folder of its SavedModel.
        ranker: The path of its Keras model.
        results: The content of its metrics.json.
        lineage: Where it came from.
        extras: Other files to store with it, by name.
    """

    model: str
    ranker: str
    results: Mapping[str, Any]
    lineage: Lineage
    extras: versions.Extras = field(default_factory=dict)


def period(summary: SplitSummary, config: Config) -> list[float]:
    """A table's `Lineage.period`. It leaves out the outer tenths, where stray times would lie."""
    if not config.data.time:
        return []
    times = np.sort(summary.sample[:, 0])
    # A request with no time has the lowest float.
    times = times[times > np.finfo(times.dtype).min]
    if len(times) < 10:
        return []
    tenths = np.array_split(times, 10)  # The mean of a tenth is no one user's time.
    return [float(tenths[1].mean()), float(tenths[-2].mean())]
