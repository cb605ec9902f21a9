"""What a pushed model remembers of its making.

The serving folder, not the metadata store, says which model is the incumbent. So a version that someone has
rolled back, or that was blessed but never pushed, is not mistaken for the one in service.
"""

import dataclasses
import json
import os
from dataclasses import dataclass, field

import tensorflow as tf

from beam import files
from drem_tf import serving
from drem_tf.errors import check_version
from drem_tf.serving import versions

FORMAT_VERSION = 1
FILE = "lineage.json"


@dataclass(frozen=True)
class Lineage:
    """Empty for a model that `drem fit` made."""

    recipe: str = ""  # a hash of the data and the settings
    incumbent: str = ""  # the number of the version that it was judged against
    ranker: str = ""  # its Keras model, for the next day's warm start
    days: dict[str, str] = field(default_factory=dict)  # the noise statistics of each day in its window
    version: int = FORMAT_VERSION

    @classmethod
    def of(cls, model: str | None) -> "Lineage":
        if not model or not tf.io.gfile.exists(versions.extra_path(model, FILE)):
            return cls()
        stored = serving.read_extra(model, FILE)
        check_version(f"The lineage of {model}", stored.get("version"), FORMAT_VERSION)
        return cls(**stored)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1)


def incumbent_for(recipe: str, base: str) -> str:
    """A reference to the version in `base` that a run must beat; "" if there is none.

    When this very recipe made the newest version, that version's own incumbent stands. Every step then has
    the inputs that it had before, and comes from the cache.
    """
    version = serving.latest(base, accepted=True)
    made = Lineage.of(version)
    if made.recipe == recipe:
        version = made.incumbent and os.path.join(base, made.incumbent)
    if not version or not tf.io.gfile.exists(graph := os.path.join(version, versions.GRAPH)):
        return ""
    # The number of a deleted version is used again, and the cache must not take the new one for the old.
    return f"{version}#{files.fingerprint([graph])}"


def whichever_is_newest(base: str) -> str:
    """A reference for a pipeline that runs later, and so must look for its incumbent then."""
    return f"{base}#"


def locate(reference: str) -> str | None:
    """The folder of the version that a reference stands for."""
    folder, _, fingerprint = reference.rpartition("#")
    return (folder if fingerprint else serving.latest(folder, accepted=True)) if folder else None
