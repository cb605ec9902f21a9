"""A SavedModel, opened for scoring."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from drem_tf import catalog
from drem_tf.data import categories
from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError, suggest
from drem_tf.feedback import FittedHeads
from drem_tf.io import files
from drem_tf.serving import checksums, interface, versions

if TYPE_CHECKING:
    from drem_tf.serving.graphs import Graph


class ServedModel:
    """A SavedModel that scores `Requests`, in their order. To score a table, use `drem_tf.load`.

    The default model is scored in NumPy from the coefficients that ship with it, so that TensorFlow need not
    be imported. `serving.check` compares those with the graph's. Any other model is run as the server runs
    it. A category is matched with the model's vocabulary however its file spells it.

    Args:
        path: The folder of a run or a fit, whose latest version is taken, or a SavedModel's.
        weights: Other task weights for the default model. Tasks that are not named keep theirs.

    Attributes:
        folder: The SavedModel's folder.
        config: The config with which it was trained.
        steerable: Whether it is the default model, whose task weights can be changed without training.
        heads: The default model's coefficients. A network has them only for its report, or has None.

    Raises:
        InputError: The model is damaged, or its graph can act outside itself.

    >>> logs = drem_tf.simulate(requests=200, items=5, tasks=2, features=False)
    >>> fitted = drem_tf.fit(logs.table, logs.config, "out", force=True)
    >>> drem_tf.ServedModel("out")(logs.requests).shape
    (1000,)
    """

    def __init__(self, path: files.Path, weights: Mapping[str, float] | None = None) -> None:
        self.folder = versions.find(path)
        self.config = versions.read_config(self.folder)
        self.steerable = self.config.model.backbone == catalog.HEADS
        changed = checksums.changed(self.folder, required=self.steerable)
        if changed or not self.steerable:
            self.graph  # noqa: B018  Loading the graph refuses a damaged or unsafe one, and says why.
        if changed:
            raise InputError(
                f"The model in {self.folder} is damaged: {changed[0]} has changed since its export."
            )
        self.heads: FittedHeads | None = None
        if self.steerable or self._has(versions.HEADS):
            self.heads = FittedHeads.from_dict(
                versions.read_extra(self.folder, versions.HEADS), f"The model in {self.folder}"
            )
        if weights is not None:
            if not (self.steerable and self.heads):
                raise InputError(
                    f"The model in {self.folder} was trained by {self.config.model.method} for its weights, "
                    "so they cannot be changed. "
                    f"Train it again with others, or use the method {catalog.FEEDBACK}."
                )
            self.heads = self.heads.with_weights(weights)
        self._in_numpy = self.heads if self.steerable else None

    def __call__(self, requests: Requests) -> np.ndarray:
        """[M] scores; NaN for a request that the model finds invalid."""
        requests = self.respelled(requests)[0]
        if heads := self._in_numpy:
            scores = heads(requests)
            scores[interface.invalid_rows(requests, self.config)] = np.nan
            return scores
        [scores] = per_row(
            functools.partial(self.run, "serving_default"), requests, self.config, {"scores": ()}
        )
        return scores

    def explain(self, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
        """Shares [M, K] and remainders [M], which add up to the scores."""
        requests = self.respelled(requests)[0]
        if heads := self._in_numpy:
            remainder = np.where(interface.invalid_rows(requests, self.config), np.nan, 0).astype(np.float32)
            return heads.terms(requests) * heads.weight_vector + remainder[:, None], remainder
        shapes = {"shares": (len(self.config.tasks),), "remainder": ()}
        shares, remainder = per_row(functools.partial(self.run, "explain"), requests, self.config, shapes)
        return shares, remainder

    def respelled(self, requests: Requests) -> tuple[Requests, dict[str, float]]:
        """The requests with their categories as the model spells them, and each feature's unseen share."""
        return categories.matched(requests, self._spellings)

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Calls the graph by the tensor names of a signature, as the server does."""
        if signature not in self.signatures:
            known = [name for name in self.signatures if not name.startswith("_")]
            raise InputError(f"The model has no signature {signature!r}. {suggest(signature, sorted(known))}")
        return self.graph.run(signature, inputs)

    @functools.cached_property
    def tuning(self) -> dict[str, Any]:
        """What was chosen on the validation requests; empty if the model does not say."""
        return versions.read_extra(self.folder, versions.TUNING) if self._has(versions.TUNING) else {}

    @functools.cached_property
    def vocabularies(self) -> dict[str, list[str]]:
        """The known values of each categorical feature."""
        if heads := self._in_numpy:
            return heads.features.vocabularies
        return dict(zip(self.config.features.categorical, self.graph.vocabularies(), strict=True))

    @property
    def refused(self) -> bool:
        """Whether the gate refused it."""
        return versions.verdict(self.folder) is False

    @property
    def signatures(self) -> Mapping[str, Any]:
        """The definition of each signature, by name."""
        return self.graph.signatures

    @functools.cached_property
    def graph(self) -> "Graph":
        """The TensorFlow graph, which is loaded when first used."""
        from drem_tf.serving.graphs import Graph

        return Graph(self.folder)

    @functools.cached_property
    def _spellings(self) -> dict[str, categories.Vocabulary]:
        return {name: categories.Vocabulary(values) for name, values in self.vocabularies.items()}

    def _has(self, name: str) -> bool:
        return files.exists(versions.extra_path(self.folder, name))
