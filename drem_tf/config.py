"""The config file: which columns mean what, and how to train. docs/input.md describes every setting."""

import json
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
import tomli
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from drem_tf.catalog import BACKBONES, FEEDBACK, FEEDBACK_METHODS, HEADS, METHODS
from drem_tf.errors import InputError, check_version, suggest

FORMAT_VERSION = 1
MAX_TASKS = 64
MAX_ITEMS = 10_000
MAX_FORMULA = 10_000  # characters

_DREM_PLUS_OPTIONS = {"twin_weight", "twin_strength", "max_extra_variance", "focus"}

Kind = Literal["probability", "logit", "amount"]


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_settings(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"{key!r} is not a setting. {suggest(key, cls.model_fields)}")
        return values


class Data(_Section):
    request: str | Annotated[tuple[str, ...], Field(min_length=1)]
    user: str | None = None
    item: str | None = None
    shown: str | None = None
    position: str | None = None
    propensity: str | None = None
    baseline: str | None = None
    formula: Annotated[str, Field(min_length=1, max_length=MAX_FORMULA)] | None = None
    questionnaire: str | None = None
    split: str | None = None
    time: str | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    encoding: str | None = None

    @property
    def request_columns(self) -> tuple[str, ...]:
        """The user's columns that together identify a request."""
        return (self.request,) if isinstance(self.request, str) else self.request

    @property
    def request_id(self) -> str:
        """The name of the one column that identifies a request once a table has been read."""
        return " + ".join(self.request_columns)


class Task(_Section):
    label: str | None = None
    weight: float = 1.0
    max_loss: NonNegativeFloat | None = None
    kind: Kind = "probability"
    variance: NonNegativeFloat | str | None = None
    replicas: tuple[str, ...] = ()

    @property
    def direction(self) -> int:
        """-1 for a task to avoid, whose weight is below 0, and otherwise 1."""
        return -1 if self.weight < 0 else 1


class Features(_Section):
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    max_vocabulary: PositiveInt = 100_000
    min_count: PositiveInt = 5


class Noise(_Section):
    estimator: Literal["pair_slope", "probit"] = "pair_slope"
    segments: tuple[str, ...] = ()


class Model(_Section):
    backbone: str = HEADS
    method: str = FEEDBACK
    backbone_options: dict[str, Any] = Field(default_factory=dict)
    method_options: dict[str, Any] = Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _known_names(self) -> "Model":
        for what, name, known in ("backbone", self.backbone, BACKBONES), ("method", self.method, METHODS):
            if name not in known:
                raise ValueError(f"{name!r} is not a {what}. {suggest(name, known)}")
        if (self.backbone == HEADS) != (self.method in FEEDBACK_METHODS):
            raise ValueError(
                f"The method {self.method!r} does not go with the backbone {self.backbone!r}. "
                f"The backbone {HEADS!r} goes with {', '.join(FEEDBACK_METHODS)}, and they with no other."
            )
        return self


class Training(_Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    epochs: PositiveInt = 30
    patience: PositiveInt = 3
    learning_rate: PositiveFloat | None = None
    batch_items: PositiveInt = 2048


class Evaluation(_Section):
    slices: tuple[str, ...] = ()
    top_k: PositiveInt = 6
    tolerance: NonNegativeFloat = 0.002
    guard_tolerance: NonNegativeFloat = 0.01


class StepResources(_Section):
    cpus: PositiveFloat | None = None
    memory_gb: PositiveFloat | None = None
    gpus: NonNegativeInt | None = None
    gpu_type: str | None = None


class Config(_Section):
    """Says what a table's columns mean, and how to train and evaluate. docs/input.md has every setting.

    Make one with `Config.load(path)` or `Config.parse(mapping)`. It cannot be changed, but `replace` gives a
    changed copy. Every function that takes a config also takes such a path or mapping.

    Attributes:
        data: The columns that identify the request, the user and what was shown, and how to read the table.
        tasks: For each column of predictions, its label, weight, limit and kind.
        features: The other columns that the model may read.
        noise: How the noise is estimated.
        model: The method and the backbone, with their options.
        training: The seed, and the epochs and batches of networks.
        evaluation: The slices of the report, and the tolerances of the gate.
        resources: What each step of the pipeline asks of a cluster.

    Example:
        >>> config = Config.parse({"data": {"request": "id"}, "tasks": {"pctr": {"label": "click"}}})
        >>> config.model.method, config.replace(training={"seed": 1}).training.seed
        ('feedback', 1)
    """

    version: int = FORMAT_VERSION
    data: Data
    tasks: Annotated[dict[str, Task], Field(min_length=1, max_length=MAX_TASKS)]
    features: Features = Field(default_factory=Features)
    noise: Noise = Field(default_factory=Noise)
    model: Model = Field(default_factory=Model)
    training: Training = Field(default_factory=Training)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    resources: dict[str, StepResources] = Field(default_factory=dict)  # by pipeline step, or "default"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Config":
        """Reads a TOML file. It raises `InputError` if the file or a setting is wrong."""
        try:
            with open(path, encoding="utf-8-sig") as file:
                values = tomli.loads(file.read())
        except OSError as error:
            raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
        return cls.parse(values, source=str(path))

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str = "The config") -> "Config":
        """Checks settings that are laid out as in the file. Errors name their `source`."""
        check_version(source, values.get("version", FORMAT_VERSION), FORMAT_VERSION)
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = ".".join(str(part) for part in first["loc"][:3])
            problem = first["msg"].removeprefix("Value error, ")
            raise InputError(": ".join(filter(None, [source, where, problem]))) from None

    @classmethod
    def of(cls, config: "ConfigLike") -> "Config":
        """A Config as it is, or one from a mapping or a file's path."""
        if isinstance(config, Config):
            return config
        return cls.parse(config) if isinstance(config, Mapping) else cls.load(config)

    @classmethod
    def from_json(cls, text: str, source: str = "The config") -> "Config":
        """The inverse of `model_dump_json()`, which is how models store their config."""
        return cls.parse(json.loads(text), source)

    def replace(self, **sections: Mapping[str, Any]) -> "Config":
        """A copy with some settings changed: `config.replace(training={"seed": 1})`."""
        values = self.model_dump()
        # Names that follow from the rest are left to follow from the new settings.
        model, named = values["model"], sections.get("model", {})
        if self.model == Model():
            values["model"] = {}
        elif "method" in named and (named["method"] in FEEDBACK_METHODS) != (model["backbone"] == HEADS):
            del model["backbone"]
        elif "backbone" in named and (named["backbone"] == HEADS) != (model["backbone"] == HEADS):
            del model["method"]
        return self.parse(values | {name: values[name] | dict(new) for name, new in sections.items()})

    def choosing(self, backbone: str | None = None, method: str | None = None) -> "Config":
        """A copy with another backbone or method, less the settings that were meant for the old one."""
        changes: dict[str, Any] = {}
        for setting, name in ("backbone", backbone), ("method", method):
            if name not in (None, getattr(self.model, setting)):
                changes |= {setting: name, f"{setting}_options": {}}
        to_heads = backbone == HEADS or method in FEEDBACK_METHODS
        if changes and (to_heads or self.model.backbone == HEADS):
            changes |= {"backbone_options": {}, "method_options": {}}
        return self.replace(model=changes, training={"learning_rate": None} if to_heads else {})

    @property
    def task_weights(self) -> list[float]:
        return [task.weight for task in self.tasks.values()]

    @property
    def directions(self) -> list[int]:
        return [task.direction for task in self.tasks.values()]

    @property
    def inputs(self) -> list[str]:
        """The columns that the model reads."""
        return [*self.tasks, *self.features.categorical, *self.features.numeric]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _unnamed_model(cls, values: Any) -> Any:
        """A config that names half of a network, or tunes one, gets `drem_plus` on `mlp` for the rest."""
        model = values.get("model", {}) if isinstance(values, Mapping) else None
        if not isinstance(model, Mapping):
            return values
        tuned = bool(
            _given(values.get("training")) & {"learning_rate"}
            or _given(model.get("backbone_options"))
            or _given(model.get("method_options")) & _DREM_PLUS_OPTIONS
        )
        if "method" in model:
            network = str(model["method"]) not in FEEDBACK_METHODS
        else:
            network = model["backbone"] != HEADS if "backbone" in model else tuned
        return {**values, "model": {"backbone": "mlp", "method": "drem_plus", **model}} if network else values

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Config":
        if self.model.backbone == HEADS and self.training.learning_rate:
            raise ValueError(
                f"training.learning_rate is for networks. The method {self.model.method} has none."
            )
        inputs = self.inputs
        outcomes = {task.label for task in self.tasks.values()} | {self.data.questionnaire, self.data.shown}
        for name in inputs:
            if name in outcomes:
                raise ValueError(
                    f"{name!r} is an outcome, which is not known when a request is ranked, "
                    "so it cannot also be a task or a feature."
                )
            if inputs.count(name) > 1:
                raise ValueError(f"{name!r} is listed twice among the tasks and features.")
            if name == "num_items":
                raise ValueError("'num_items' is an input of every served model. Rename that column.")
        if not any(self.task_weights):
            raise ValueError("At least one task needs a weight other than 0.")
        for name, task in self.tasks.items():
            if task.max_loss is not None and not task.label:
                raise ValueError(f"{name!r} needs a label, as its max_loss is measured on feedback.")
        return self


def _given(section: Any) -> set[str]:
    """The settings that have a value in a section that is not yet checked."""
    return (
        {key for key, value in section.items() if value is not None}
        if isinstance(section, Mapping)
        else set()
    )


ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]
