"""An export, called the way the server calls it: as a graph, by the tensor names of its signatures."""

import os
from collections.abc import Mapping

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.models.encoder import raw_columns
from drem_tf.serving import graphs, versions

# Slots per call. Long lists get fewer, since attention needs memory for every pair.
_SLOTS, _PAIRS = 2**14, 2**22


class ServedModel:
    """The latest model at `path` (see `versions.find`). Calling it on `Requests` gives a score per row."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = versions.find(path)
        self.config = versions.read_config(self.folder)
        self._session, self.signatures = graphs.load(self.folder)

    @property
    def refused(self) -> bool:
        """Whether the gate refused it, which does not keep `drem fit` from exporting a model."""
        return versions.verdict(self.folder) is False

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        definition = self.signatures[signature]
        feed = {tensor.name: inputs[name] for name, tensor in definition.inputs.items()}
        return self._session.run({name: tensor.name for name, tensor in definition.outputs.items()}, feed)

    def __call__(self, requests: Requests) -> np.ndarray:
        """[M] scores; NaN for a request that the model finds invalid."""
        return self._per_row("serving_default", requests, {"scores": ()})[0]

    def explain(self, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
        """Shares [M, K] and remainders [M], which add up to the scores."""
        shapes = {"shares": (len(self.config.tasks),), "remainder": ()}
        shares, remainder = self._per_row("explain", requests, shapes)
        return shares, remainder

    def _per_row(self, signature: str, requests: Requests, shapes: Mapping[str, tuple]) -> list[np.ndarray]:
        columns = raw_columns(requests, self.config)
        results = [
            np.full((requests.table.num_rows, *shape), np.nan, np.float32) for shape in shapes.values()
        ]
        for indices, all_rows in requests.by_length():
            width = all_rows.shape[1]
            step = max(1, min(_SLOTS // width, _PAIRS // width**2))
            for start in range(0, len(indices), step):
                sizes = requests.sizes[indices[start : start + step]].astype(np.int32)
                rows = all_rows[start : start + step, : sizes.max()]
                inputs = {name: values[rows] for name, values in columns.items()}
                outputs = self.run(signature, inputs | {"num_items": sizes})
                real = (rows >= 0) & outputs["valid"][:, None]
                for result, name in zip(results, shapes, strict=True):
                    result[rows[real]] = outputs[name][real]
        return results
