"""Finds the incumbent: the model in service, which a new model must not be worse than.

It is the highest version in the serving folder that was accepted or forced, so a rollback changes it too.
"""

import hashlib
import os

import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.errors import InputError
from drem_tf.io import files, reader
from drem_tf.jobs import folders
from drem_tf.jobs.publishing.candidate import Lineage
from drem_tf.serving import versions


def find(out: files.Path, simulated: bool = False) -> str | None:
    """The folder of the incumbent for a model of real logs or, if `simulated`, of simulated ones.

    Raises:
        InputError: The logs are simulated and the folder serves a model of real ones.
    """
    base = os.path.join(out, versions.SERVING)
    versions.finish(base)
    real = (version for version in versions.listed(base) if not _is_simulated(version, out))
    if not simulated:  # A trial on simulated logs sets no standard for a real model, and has no callers.
        return next(filter(versions.verdict, real), None)
    if version := next(real, None):
        raise InputError(
            f"No --data was given, so the logs would be simulated, and {version} is a model of real logs. "
            "Give --data, or another --out for a trial."
        )
    return versions.latest(base, accepted=True)


def version_id(version: str | None) -> str:
    """A name that tells a version from any other, also from a deleted one that had the same number."""
    if not version:
        return ""
    metrics = files.read(versions.extra_path(version, versions.METRICS))
    return f"{os.path.basename(version)}#{hashlib.sha256(metrics).hexdigest()[:32]}"


def with_inputs_of(incumbent: str | None, config: Config) -> Config:
    """A config for reading alone, whose tables also hold the incumbent's inputs in the types that it takes.

    It equals `config` unless that has dropped one of those columns, or now reads a category as a number.
    """
    if not incumbent:
        return config
    earlier = versions.read_config(incumbent)
    types = {field.name: field.type for field in columns.schema(config)}
    numbers = [name for name in (*earlier.tasks, *earlier.features.numeric) if name not in types]
    texts = [name for name in earlier.features.categorical if types.get(name) != pa.string()]
    features = config.features.model_copy(update={"numeric": (*config.features.numeric, *numbers)})
    evaluation = config.evaluation.model_copy(update={"slices": (*config.evaluation.slices, *texts)})
    return config.model_copy(update={"features": features, "evaluation": evaluation})


def _is_simulated(version: str, out: files.Path) -> bool:
    if (recorded := Lineage.of(version).simulated) is not None:
        return recorded
    # Release 0.1.1 kept no record, but left the simulated table in the folder.
    if versions.verdict(version) is None or not files.exists(table := os.path.join(out, folders.SIMULATED)):
        return False
    rows = sum(piece.rows for piece in reader.pieces(table))
    return rows == versions.read_extra(version, versions.METRICS)["census"]["rows"]
