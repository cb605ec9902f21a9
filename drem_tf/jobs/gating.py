"""Puts a new export through the gate, as `fit` and `run` both do. That gives the content of metrics.json."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pydantic

from drem_tf import evaluation, serving
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.table_counts import TableCounts
from drem_tf.evaluation import names
from drem_tf.evaluation.gate import IncumbentSummary
from drem_tf.evaluation.metrics_json import plain
from drem_tf.noise import NoiseModel

History = Sequence[Mapping[str, Any]]


class GateInputs(pydantic.BaseModel):
    """What the verdict and the report need besides measurements. It reaches TFMA's workers as JSON.

    The fields are the arguments of `evaluation.results`, and the entries that `describe` gives.
    """

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    noise: NoiseModel
    table_counts: TableCounts
    history: list[dict[str, Any]]
    faults: list[str]
    earlier: NoiseModel | None
    incumbent: IncumbentSummary | None
    description: dict[str, Any]

    @classmethod
    def of(
        cls,
        model: serving.ServedModel,
        incumbent: str | None,
        table_counts: TableCounts,
        history: History,
        faults: Sequence[str] = (),
    ) -> "GateInputs":
        """For a new export, which also goes through the serving checks. `incumbent` is a folder."""
        described = describe(model)
        metrics = serving.read_extra(incumbent, "metrics.json") if incumbent else None
        return cls(
            noise=stored_noise(model.folder),
            table_counts=table_counts,
            history=plain(history),
            faults=[*serving.check(model), *described["tuning"].get("faults", ()), *faults],
            earlier=stored_noise(incumbent) if incumbent else None,
            incumbent=IncumbentSummary.of(metrics) if metrics else None,
            description=described,
        )

    def results(self, measurements: evaluation.Measurements) -> dict[str, Any]:
        """The content of metrics.json."""
        known = self.noise, self.table_counts, self.history, self.faults, self.earlier, self.incumbent
        return evaluation.results(measurements, *known) | self.description


def run_gate(
    test: Iterable[Requests],
    model: str,
    incumbent: str | None,
    config: Config,
    table_counts: TableCounts,
    history: History,
) -> dict[str, Any]:
    """The content of metrics.json for the SavedModel in the folder `model`, on chunks of `test` requests."""
    scorers = {names.MODEL: serving.ServedModel(model)}
    scorers |= {names.INCUMBENT: serving.ServedModel(incumbent)} if incumbent else {}
    inputs = GateInputs.of(scorers[names.MODEL], incumbent, table_counts, history)
    return inputs.results(evaluation.measure_all(test, scorers, inputs.noise, config))


def describe(model: serving.ServedModel) -> dict[str, Any]:
    """The entries `tuning` and `formula` of metrics.json."""
    # Every model has heads for its evaluation, but only the default one scores with them.
    if not (model.steerable and model.heads):
        return {"tuning": plain(model.tuning), "formula": None}
    return {
        "tuning": plain(model.tuning | {"weights": model.heads.weights}),
        "formula": model.heads.describe(),
    }


def stored_noise(folder: str) -> NoiseModel:
    """The noise model that ships with the SavedModel in `folder`."""
    return NoiseModel.from_dict(serving.read_extra(folder, "noise.json"))
