"""`drem compare`: methods side by side, on the same splits, noise draws and tuning budget."""

import hashlib
import itertools
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from drem_tf import evaluation, report
from drem_tf.config import Config
from drem_tf.data.hashing import hash_text
from drem_tf.data.logs import Logs, Source
from drem_tf.errors import InputError
from drem_tf.evaluation.measuring import STRENGTHS
from drem_tf.io import files
from drem_tf.jobs import folders
from drem_tf.jobs.compare import line_up, runs, tables
from drem_tf.jobs.compare.contenders import Contender, Trained
from drem_tf.models import FeatureStatistics
from drem_tf.noise import measure_noise
from drem_tf.options import check_number
from drem_tf.version import VERSION

log = logging.getLogger(__name__)


def compare(
    data: Source,
    config: Config,
    out: str | os.PathLike[str],
    methods: Sequence[str],
    seeds: int,
    budget: int,
    strengths: Sequence[float] = STRENGTHS,
) -> dict[str, Any]:
    """Writes comparison.json and report.html under `out`, and returns the former's content.

    Each contender tries `budget` settings. Leads are over the first of `methods`.
    """
    if not methods or seeds < 1 or budget < 1:
        raise InputError("A comparison needs at least one method, one seed and a budget of 1.")
    for strength in strengths:
        check_number("strengths", strength)
    configs = line_up.line_up(methods, config)
    folders.claim(out, "compare")
    seed_list = [config.training.seed + run for run in range(seeds)]

    with Logs(data, config) as logs:
        noise = measure_noise(logs.split("train"), config)
        statistics = FeatureStatistics.of(logs.split("train"), config)

        def contender(name: str) -> Contender:
            if name == line_up.LIGHTGBM:
                from drem_tf.jobs.compare.boosted import Boosted

                return Boosted(config, logs, statistics)
            return Trained(configs[name], logs, statistics, noise)

        def measure(
            split: str, scorers: dict[str, evaluation.Scorer], sds: Sequence[float]
        ) -> evaluation.Measurements:
            return evaluation.measure_all(
                logs.split(split), scorers, noise, config, strengths=sds, for_report=False
            )

        def validate(scorer: evaluation.Scorer, goal: str) -> float:
            return measure("validation", {"trial": scorer}, ()).values(goal, "trial").mean

        # All are made first, so that a senseless one is refused before any is trained.
        waiting, entries, digest = {name: contender(name) for name in configs}, {}, _digest(logs)
        for name, own in configs.items():
            inputs = hashlib.sha256(digest + own.model_dump_json().encode()).hexdigest()[:12]
            folder = Path(out, "models", f"{name.replace(':', '-')}-{inputs}")
            entries[name] = runs.enter(name, waiting.pop(name), folder, seed_list, budget, validate)

        log.info("Evaluating on the test requests")
        scorers = {
            label: scorer
            for name, entry in entries.items()
            for label, scorer in zip(tables.scorer_names(name, entry), entry.scorers, strict=True)
        }
        results = tables.tabulate(
            measure("test", scorers, strengths), entries, {"seeds": seed_list, "budget": budget}
        )

    for name, text in (
        ("comparison.json", json.dumps(results, indent=1)),
        ("report.html", report.render_comparison(results)),
    ):
        files.write(os.path.join(out, name), text)
    return results


def _digest(logs: Logs) -> bytes:
    """Changes with the data or the release, so that a stored run is reused only for its own inputs."""
    digest = hashlib.sha256(VERSION.encode())
    for requests in itertools.chain(logs.split("train"), logs.split("validation")):
        for field in requests.table.schema:
            text = pa.types.is_string(field.type)
            digest.update(
                (hash_text(requests.text(field.name)) if text else requests.numbers(field.name)).tobytes()
            )
    return digest.digest()
