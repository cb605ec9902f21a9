"""References to the incumbent, which components take as a parameter, so that TFX's cache can tell it changed.

A reference is "" for no incumbent, a version's folder and its identity, or `newest(...)`.
"""

import os

from drem_tf.io import files
from drem_tf.jobs.publishing import Lineage, incumbents
from drem_tf.serving import versions

# For a run on real logs, and for one on simulated logs.
_NEWEST = ("newest", "newest-trial")


def reference(version: str | None) -> str:
    """A reference to one version, or to none."""
    return os.path.join(os.path.dirname(version), incumbents.identity(version)) if version else ""


def newest(out: str, simulated: bool) -> str:
    """A reference for a pipeline that runs later, and so must look for its incumbent then."""
    return f"{out}#{_NEWEST[simulated]}"


def is_open(reference: str) -> bool:
    """Whether a reference is a `newest`, which may stand for another version at each step."""
    return reference.rpartition("#")[2] in _NEWEST


def locate(reference: str) -> str | None:
    """The folder of the version that a reference stands for."""
    folder, _, which = reference.rpartition("#")
    return incumbents.find(folder, simulated=which == _NEWEST[True]) if is_open(reference) else folder or None


def before(recipe: str, incumbent: str | None) -> str | None:
    """The version that a run must beat: `incumbent`, unless this very recipe made that one.

    Then that version's own incumbent stands, so that every step has the inputs it had, and is cached.
    """
    made = Lineage.of(incumbent)
    if not incumbent or made.recipe != recipe:
        return incumbent
    earlier = os.path.join(os.path.dirname(incumbent), made.incumbent.partition("#")[0])
    return (
        earlier if made.incumbent and files.exists(versions.extra_path(earlier, versions.METRICS)) else None
    )
