"""The measured noise, and the JSON file that holds it. docs/noise.md describes every field."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from drem_tf.config import Kind
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError, check_version, suggest
from drem_tf.io import files

FORMAT_VERSION = 1
Z90 = 1.6448536  # standard errors in half of a 90% interval

Share = Annotated[float, Field(ge=0, le=1)]
# "assumed" is a cautious value where the feedback tells nothing; "none" is a task taken as noise-free.
VarianceSource = Literal["pair_slope", "probit", "replicas", "column", "given", "assumed", "none"]


class _Frozen(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Variance(_Frozen):
    """A noise variance on the logit scale, with its 90% interval."""

    variance: NonNegativeFloat
    low: NonNegativeFloat
    high: NonNegativeFloat


class Estimate(_Frozen):
    """A value with its 90% interval."""

    value: float
    low: float
    high: float


class Bucket(Variance):
    """A range of one task's logits. The last three fields are None where it has no feedback."""

    share: Share  # of all candidates
    feedback_rows: NonNegativeInt = 0
    prediction: float | None = None  # mean over the feedback rows, as a probability or amount
    observed: Estimate | None = None  # mean feedback
    bias: Estimate | None = None  # prediction minus observed, on the logit scale


class Segment(Variance):
    """The candidates with one value of a segment column."""

    share: Share
    factor: NonNegativeFloat = 1.0  # multiplies the variance of these candidates' buckets


class TaskNoise(Variance):
    """One task's noise. Variances are on the logit scale, and intervals are 90%.

    Attributes:
        variance, low, high: The mean noise variance over all candidates, and its interval.
        source: Where the variance came from, such as "pair_slope" (feedback) or "replicas".
        kind: What the prediction is: "probability", "amount" or "logit".
        notes: Remarks on the estimate, a sentence each.
        mean: The mean raw prediction.
        spread: The variance of the logits within requests, noise included.
        reliability: The share of the spread that is not noise.
        flip_share: The share of pairs within requests that the noise has put in the wrong order.
        feedback_rows, positives: The shown rows that have a label, and those whose label is above 0.
        bias: logit(mean prediction) - logit(mean feedback), over the shown rows.
        pair_accuracy: The share of shown pairs that the prediction orders as the feedback does.
        beats_chance: Whether that share is usefully above a half; None if the feedback cannot tell.
        edges, buckets: The noise by logit. Bucket b holds the logits with edges[b - 1] <= logit < edges[b].
        segments: The noise by column, and then by value.
        variance_column: The column that gives each row's own variance, if the config names one.
        correlation: The correlation with other tasks' noise, by their names.
    """

    source: VarianceSource
    kind: Kind = "probability"
    notes: tuple[str, ...] = ()
    mean: float = 0.0
    spread: NonNegativeFloat = 0.0
    reliability: Share = 1.0
    flip_share: Share = 0.0
    feedback_rows: NonNegativeInt = 0
    positives: NonNegativeInt = 0
    bias: Estimate | None = None
    pair_accuracy: Estimate | None = None
    beats_chance: bool | None = None
    edges: tuple[float, ...] = Field((), repr=False)
    buckets: tuple[Bucket, ...] = Field(repr=False)
    segments: dict[str, dict[str, Segment]] = Field(default_factory=dict, repr=False)
    variance_column: str | None = None
    correlation: dict[str, Annotated[float, Field(ge=-1, le=1)]] = Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _buckets_fit_edges(self) -> "TaskNoise":
        if len(self.buckets) != len(self.edges) + 1 or list(self.edges) != sorted(self.edges):
            raise ValueError("the edges must ascend, and number one less than the buckets")
        return self

    def item_variances(self, logits: np.ndarray, requests: Requests) -> np.ndarray:
        """[M] the variances of this task's `logits`. A column that `requests` lacks is ignored."""
        table = np.array([bucket.variance for bucket in self.buckets], np.float32)
        buckets = np.searchsorted(np.array(self.edges, np.float32), logits, side="right")
        variances = np.where(np.isnan(logits), np.float32(self.variance), table[buckets])
        for column, segments in self.segments.items():
            if column in requests.table.column_names:
                factors = np.array([s.factor for s in segments.values()] + [1], np.float32)
                found = pc.index_in(requests.text(column), value_set=pa.array(list(segments), pa.string()))
                variances *= factors[found.fill_null(len(segments)).to_numpy()]
        if self.variance_column and self.variance_column in requests.table.column_names:
            given = requests.numbers(self.variance_column)
            return np.where(np.isfinite(given) & (given >= 0), given, variances)
        return variances


class NoiseModel(_Frozen):
    """How noisy each of K predictions is. Arrays follow the order of `tasks`, which is the config's.

    Get one from `measure_noise`, `NoiseModel.load(path)` or `NoiseModel.given(variances)`.

    Attributes:
        tasks: Each task's `TaskNoise` by name: its variance on the logit scale, with buckets and segments.
        notes: What the logs lack, and how that affects the estimates.
        requests, rows, shown_rows: How much was read.

    >>> noise = NoiseModel.given({"pctr": 0.25, "pltr": 0.5})
    >>> noise
    <NoiseModel with the variances pctr 0.25, pltr 0.5>
    >>> noise.table()["variance"].tolist()
    [0.25, 0.5]
    >>> noise.save("noise.json")
    >>> NoiseModel.load("noise.json").select(["pltr", "pctr"]).variances.tolist()
    [0.5, 0.25]
    """

    version: int = FORMAT_VERSION
    requests: NonNegativeInt = 0
    rows: NonNegativeInt = 0
    shown_rows: NonNegativeInt = 0
    notes: tuple[str, ...] = ()
    tasks: Annotated[dict[str, TaskNoise], Field(min_length=1)]

    @classmethod
    def given(cls, variances: Mapping[str, float]) -> "NoiseModel":
        """A model with one known variance for each task, such as `{"pctr": 0.25}`, on the logit scale."""
        tasks = {}
        for name, variance in variances.items():
            exact = dict.fromkeys(("variance", "low", "high"), float(variance))
            tasks[name] = exact | {"source": "given", "buckets": [exact | {"share": 1}]}
        return cls.from_dict({"version": FORMAT_VERSION, "tasks": tasks})

    def select(self, names: Iterable[str]) -> "NoiseModel":
        """The model of these tasks alone, in this order."""
        names = list(names)
        for name in names:
            if name not in self.tasks:
                raise InputError(f"The noise model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.model_copy(update={"tasks": {name: self.tasks[name] for name in names}})

    def table(self) -> Any:
        """A pandas DataFrame with a row for each task, whose columns are attributes of `TaskNoise`."""
        import pandas  # Only this method needs it, so it is no dependency of the package.

        columns = ["variance", "low", "high", "reliability", "flip_share", "beats_chance", "source"]
        rows = [[getattr(task, column) for column in columns] for task in self.tasks.values()]
        return pandas.DataFrame(rows, pandas.Index(self.tasks, name="task"), columns)

    def __repr__(self) -> str:
        variances = ", ".join(f"{name} {task.variance:.3g}" for name, task in self.tasks.items())
        return f"<NoiseModel with the variances {variances}>"

    __str__ = __repr__

    @property
    def variances(self) -> np.ndarray:
        """[K] each task's mean noise variance."""
        return np.array([task.variance for task in self.tasks.values()], np.float32)

    @property
    def reliabilities(self) -> np.ndarray:
        """[K] the share of the logits' variance within requests that is not noise."""
        return np.array([task.reliability for task in self.tasks.values()], np.float32)

    @property
    def rates(self) -> np.ndarray:
        """[K] the mean prediction of each action that has feedback; 0 for the other tasks."""
        tasks = self.tasks.values()
        return np.array(
            [t.mean * (t.kind == "probability" and t.feedback_rows > 0) for t in tasks], np.float32
        )

    @property
    def correlation(self) -> np.ndarray:
        """[K, K] correlation of the noise between tasks: the identity, unless replicas reveal more."""
        rows = [task.correlation | {name: 1.0} for name, task in self.tasks.items()]
        return np.array([[row.get(name, 0.0) for name in self.tasks] for row in rows], np.float32)

    def item_variances(self, requests: Requests) -> np.ndarray:
        """[M, K] finite variances by bucket, segment and variance column, for the tasks of `requests`."""
        tasks = zip(self.select(requests.config.tasks).tasks.values(), requests.logits.T, strict=True)
        return np.stack([task.item_variances(logits, requests) for task, logits in tasks], -1)

    def bucket_table(self) -> tuple[np.ndarray, np.ndarray]:
        """[K, E] edges and [K, E + 1] variances, E >= 1. A logit's bucket is the count of edges <= it."""
        width = max(1, *(len(task.edges) for task in self.tasks.values()))
        edges = np.full((len(self.tasks), width), np.finfo(np.float32).max, np.float32)
        variances = np.empty((len(self.tasks), width + 1), np.float32)
        for k, task in enumerate(self.tasks.values()):
            edges[k, : len(task.edges)] = task.edges
            variances[k] = np.pad([b.variance for b in task.buckets], (0, width - len(task.edges)), "edge")
        return edges, variances

    def to_dict(self) -> dict[str, Any]:
        """The content of the noise file, as JSON values."""
        return self.model_dump(mode="json")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], source: str = "The noise model") -> "NoiseModel":
        """Reads what `to_dict` gave. `source` names the values in an error."""
        check_version(source, values.get("version") if isinstance(values, Mapping) else None, FORMAT_VERSION)
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"{source} is not valid: {where}: {first['msg']}.") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as JSON."""
        files.write(path, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "NoiseModel":
        """Reads what `save` wrote."""
        text = files.read(path)
        try:
            values = json.loads(text)
        except ValueError as error:
            raise InputError(f"Cannot read the noise file {path}: {error}") from error
        return cls.from_dict(values, source=f"The noise file {path}")
