"""An export, opened for scoring."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from drem_tf import catalog
from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.feedback import Heads
from drem_tf.io import files
from drem_tf.serving import versions

HEADS, TUNING = "heads.json", "tuning.json"


class ServedModel:
    """The latest model at `path` (see `versions.find`). Calling it on `Requests` gives a score per row.

    The default model is scored in NumPy from the coefficients that ship with it, so that TensorFlow need not
    be imported. `serving.check` holds those to the graph. Any other model is run as the server runs it.

    Args:
        path: The folder of a run or a fit, or a SavedModel's.
        weights: Other task weights for the default model. Tasks that are not named keep theirs.

    Attributes:
        heads: The default model itself; beside another, the heads that its report used; None if it has none.
    """

    def __init__(self, path: str | os.PathLike[str], weights: Mapping[str, float] | None = None) -> None:
        self.folder = versions.find(path)
        self.config = versions.read_config(self.folder)
        self.steerable = self.config.model.backbone == catalog.HEADS
        self.heads: Heads | None = None
        if self.steerable or self._has(HEADS):
            self.heads = Heads.from_dict(
                versions.read_extra(self.folder, HEADS), f"The model in {self.folder}"
            )
        if weights is not None and not (self.steerable and self.heads):
            raise InputError(
                f"The model in {self.folder} was trained by {self.config.model.method} for its weights, so "
                f"they cannot be changed. Train it again with others, or use the method {catalog.FEEDBACK}."
            )
        if weights is not None and self.heads:
            self.heads = self.heads.with_weights(weights)
        if not self.steerable:
            self._graph  # noqa: B018  A damaged or foreign graph is refused at once.

    @functools.cached_property
    def tuning(self) -> dict[str, Any]:
        """What was chosen on the validation requests; empty if the model does not say."""
        return versions.read_extra(self.folder, TUNING) if self._has(TUNING) else {}

    @property
    def vocabularies(self) -> dict[str, list[str]] | None:
        """The known values of each categorical feature; None if the model does not say."""
        return self.heads.features.vocabularies if self.heads else None

    @property
    def refused(self) -> bool:
        """Whether the gate refused it."""
        return versions.verdict(self.folder) is False

    @property
    def signatures(self) -> Mapping[str, Any]:
        return self._graph[1]

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Calls the graph by the tensor names of a signature, as the server does."""
        session, definition = self._graph[0], self.signatures[signature]
        feed = {tensor.name: inputs[name] for name, tensor in definition.inputs.items()}
        return session.run({name: tensor.name for name, tensor in definition.outputs.items()}, feed)

    def __call__(self, requests: Requests) -> np.ndarray:
        """[M] scores; NaN for a request that the model finds invalid."""
        if self.steerable and self.heads:
            return self.heads(requests)
        return per_row(functools.partial(self.run, "serving_default"), requests, self.config, {"scores": ()})[
            0
        ]

    def explain(self, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
        """Shares [M, K] and remainders [M], which add up to the scores."""
        if self.steerable and self.heads:
            shares = self.heads.terms(requests) * self.heads.weight_vector
            return shares, np.zeros(len(shares), np.float32)
        shapes = {"shares": (len(self.config.tasks),), "remainder": ()}
        shares, remainder = per_row(functools.partial(self.run, "explain"), requests, self.config, shapes)
        return shares, remainder

    @functools.cached_property
    def _graph(self) -> tuple[Any, Mapping[str, Any]]:
        from drem_tf.serving import graphs

        with files.local(self.folder) as folder:
            return graphs.load(folder)

    def _has(self, name: str) -> bool:
        return files.exists(versions.extra_path(self.folder, name))
