"""The noise statistics of past days, which daily runs merge. They are kept in the folder's days/."""

import datetime
import hashlib
import json
import os

from drem_tf.config import Config
from drem_tf.io import files
from drem_tf.jobs.publishing import Lineage, days
from drem_tf.noise.statistics import layout
from drem_tf.serving import versions


def path_for(day: str, out: str, config: Config) -> str:
    """Where a day's statistics are kept. Those of other tasks, labels or segments have a folder apart."""
    settings = hashlib.sha256(json.dumps(layout(config)).encode()).hexdigest()[:12]
    return os.path.join(out, "days", settings, f"{day}.zip")


def earlier_days(today: str, size: int, out: str, config: Config, incumbent: str | None) -> dict[str, str]:
    """The path of the statistics of each day that is before `today`, and in a window of `size` days."""
    found: dict[str, str] = {}
    # Release 0.1.1 left them among the pipeline's artifacts, where only the incumbent's lineage leads.
    if incumbent and layout(versions.read_config(incumbent)) == layout(config):
        found |= Lineage.of(incumbent).days
    for name in files.children(os.path.dirname(path_for(today, out, config))):
        if day := days.date_of(name.removesuffix(".zip")):
            found[day] = path_for(day, out, config)
    date = datetime.date.fromisoformat
    return {
        day: path
        for day, path in sorted(found.items())
        if 0 < (date(today) - date(day)).days < size and files.exists(path)
    }
