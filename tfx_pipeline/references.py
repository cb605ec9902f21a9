"""How a component is told which version is the incumbent: by a string, so that TFX's cache sees it change.

A reference is "" for no incumbent, a version's folder with a hash after "#", or else deferred: it names the
output folder, in which each step looks for the incumbent when it runs.
"""

import os

from drem_tf.io import files
from drem_tf.jobs.publishing import Lineage, incumbents
from drem_tf.serving import versions

# What follows "#" in a deferred reference, for a run on real logs and for one on simulated logs.
_REAL, _SIMULATED = "newest", "newest-trial"


def to(version: str | None) -> str:
    """A reference to the version in that folder, or to none."""
    return os.path.join(os.path.dirname(version), incumbents.version_id(version)) if version else ""


def deferred(out: str, simulated: bool) -> str:
    """A reference for a pipeline that runs later, and so must look for its incumbent then."""
    return f"{out}#{_SIMULATED if simulated else _REAL}"


def is_deferred(reference: str) -> bool:
    """Whether a reference may stand for another version at each step."""
    return reference.rpartition("#")[2] in (_REAL, _SIMULATED)


def resolve(reference: str) -> str | None:
    """The folder of the version that a reference stands for."""
    folder, _, ending = reference.rpartition("#")
    if is_deferred(reference):
        return incumbents.find(folder, simulated=ending == _SIMULATED)
    return folder or None


def version_to_beat(recipe: str, incumbent: str | None) -> str | None:
    """`incumbent`, unless it was made from the same data and settings, which `recipe` is the hash of.

    Then it is that version's own incumbent, so that every step has the inputs it had, and is cached.
    """
    lineage = Lineage.of(incumbent)
    if not incumbent or lineage.recipe != recipe:
        return incumbent
    earlier = os.path.join(os.path.dirname(incumbent), lineage.incumbent.partition("#")[0])
    is_there = lineage.incumbent and files.exists(versions.extra_path(earlier, versions.METRICS))
    return earlier if is_there else None
