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

from drem_tf import evaluation, report, steering
from drem_tf.config import Config, ConfigLike
from drem_tf.data.hashing import hash_text
from drem_tf.data.logs import Logs, TableLike
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.evaluation import names
from drem_tf.evaluation.evaluator import STRENGTHS
from drem_tf.feedback import fitting
from drem_tf.io import files
from drem_tf.jobs import folders
from drem_tf.jobs.compare import choices, runs, tables
from drem_tf.jobs.compare.learners import Learner, RankerLearner
from drem_tf.jobs.compare.result import Comparison
from drem_tf.noise import measure_noise
from drem_tf.options import check_number
from drem_tf.version import VERSION

log = logging.getLogger(__name__)


def compare(
    data: TableLike,
    config: ConfigLike,
    out: files.Path,
    methods: Sequence[str] = choices.DEFAULT_METHODS,
    seeds: int = 3,
    budget: int = 3,
    strengths: Sequence[float] = STRENGTHS,
) -> Comparison:
    """Trains several methods alike, and sets them beside the formulas on the test requests.

    Args:
        data: The logs, with a row per candidate: a path, a DataFrame or an Arrow table.
        config: A `Config`, a mapping of settings, or the path of a TOML file.
        out: The folder for comparison.json, report.html and the models. A second call reuses those models.
        methods: Methods, backbones, pairs such as "emer:drem", or "lightgbm". Leads are over the first.
        seeds: How many models of each method are averaged, where the seed matters.
        budget: How many settings each method tries. Feedback on the validation requests picks one.
        strengths: Standard deviations of noise that is added to the inputs at test time.

    Returns:
        The content of comparison.json, as a dict that prints briefly and has `table` and `plot`.

    Example:
        >>> logs = drem_tf.simulate(300, tasks=2)
        >>> compared = drem_tf.compare(logs.table, logs.config, "comparison", ["feedback"], budget=1)
        >>> compared.table().index[:3].tolist()
        ['feedback', 'sum of logits', 'product formula']
    """
    config = Config.of(config)
    if not methods or seeds < 1 or budget < 1:
        raise InputError("A comparison needs at least one method, one seed and a budget of 1.")
    for strength in strengths:
        check_number("strengths", strength)
    configs = choices.configs_for(methods, config)
    evaluation.formulas.check_production(config)
    folders.claim(out, "compare")
    seed_list = [config.training.seed + run for run in range(seeds)]

    with Logs(data, config) as logs:
        noise = measure_noise(logs.split("train"), config)
        statistics = FeatureStatistics.of(logs.split("train"), config)
        evaluation.formulas.check_production(config, logs.all())
        # Every method is measured with the same position effects.
        heads = fitting.fit_for_evaluation(logs.split("train"), config, noise, statistics)
        validation = steering.TuningSet(logs.split("validation"), config, noise, heads)

        def learner(name: str) -> Learner:
            if name == choices.LIGHTGBM:
                from drem_tf.jobs.compare.boosted import LightGbmLearner

                return LightGbmLearner(config, logs, statistics)
            return RankerLearner(configs[name], logs, statistics, noise, validation)

        def measure(
            split: str, scorers: dict[str, evaluation.Scorer], sds: Sequence[float]
        ) -> evaluation.Measurements:
            return evaluation.measure_all(
                logs.split(split), scorers, noise, config, strengths=sds, for_report=False, heads=heads
            )

        def validate(scorer: evaluation.Scorer) -> float:
            if validation.has_feedback:
                return validation.mean_gauc(scorer(validation.requests))
            return measure("validation", {"trial": scorer}, ()).values(names.PERTURBED_GAUC, "trial").mean

        # All are made first, so that an invalid one is refused before any is trained.
        learners, trained, digest = {name: learner(name) for name in configs}, {}, _digest(logs)
        for name, own in configs.items():
            inputs = hashlib.sha256(digest + own.model_dump_json().encode()).hexdigest()[:12]
            folder = Path(out, "models", f"{name.replace(':', '-')}-{inputs}")
            trained[name] = runs.tuned(name, learners.pop(name), folder, seed_list, budget, validate)

        log.info("Evaluating on the test requests")
        scorers = {
            label: scorer
            for name, models in trained.items()
            for label, scorer in zip(tables.scorer_names(name, models), models.scorers, strict=True)
        }
        about: dict[str, Any] = {
            "seeds": seed_list,
            "budget": budget,
            "simulated": folders.is_simulated(data, out),
        }
        if validation.has_feedback:
            train = steering.TuningSet(logs.split("train"), config, noise, heads)
            scorers[tables.SEARCHED] = found = steering.SearchedFormula.of(train, validation, noise)
            weights = dict(zip(config.tasks, found.weights.round(4).tolist(), strict=True))
            about["searched"] = {"form": found.form, "weights": weights}
        results = Comparison(tables.tabulate(measure("test", scorers, strengths), trained, about))

    files.write(os.path.join(out, "comparison.json"), json.dumps(results, indent=1))
    files.write(os.path.join(out, "report.html"), report.render_comparison(results))
    return results


def _digest(logs: Logs) -> bytes:
    """Changes with the data or the release, so that a stored run is reused only for its own inputs."""
    digest = hashlib.sha256(VERSION.encode())
    for requests in itertools.chain(logs.split("train"), logs.split("validation")):
        for field in requests.table.schema:
            text = pa.types.is_string(field.type)
            values = hash_text(requests.text(field.name)) if text else requests.numbers(field.name)
            digest.update(values.tobytes())
    return digest.digest()
