"""Simulated logs whose true logits and noise are known. Every column is made up, the questionnaire too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from scipy import special

from drem_tf.config import Config, Kind
from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits
from drem_tf.errors import InputError

# Prediction, label, rate of feedback on shown items, and noise variance. Further tasks repeat the numbers.
TASKS = (
    ("pctr", "click", 0.45, 0.08),
    ("pvtr", "view", 0.35, 0.10),
    ("plvtr", "long_view", 0.25, 0.15),
    ("pltr", "like", 0.12, 0.25),
    ("pwtr", "follow", 0.05, 0.45),
    ("pcmtr", "comment", 0.04, 0.55),
    ("pftr", "forward", 0.03, 0.70),
)
_CATALOGUE = 2000
_CATEGORIES = 12
_USERS = 1500
_START = 1_700_006_400  # Midnight on 15 November 2023, in UTC.
_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated logs, and the truth about their M rows and K tasks.

    Attributes:
        table: The logs as an Arrow table, with each request's rows together.
        config: A config that names the table's columns.
        offsets: Request r is the rows `offsets[r]:offsets[r + 1]`.
        true_logits: [M, K] what the upstream model would predict, were it exact.
        item_variances: [M, K] the variance of each prediction's noise.
        satisfaction: [M] what the questionnaire reports on, coarsely.
    """

    table: pa.Table
    config: Config
    offsets: np.ndarray
    true_logits: np.ndarray
    item_variances: np.ndarray
    satisfaction: np.ndarray

    def __repr__(self) -> str:
        requests, tasks = len(self.offsets) - 1, ", ".join(self.config.tasks)
        return f"<Simulation of {requests:,} requests in {len(self.table):,} rows, with the tasks {tasks}>"

    @property
    def variances(self) -> np.ndarray:
        """[K] each task's mean noise variance."""
        return self.item_variances.mean(axis=0, dtype=np.float64)

    @property
    def requests(self) -> Requests:
        """The table as requests, row for row with the truth."""
        return Requests(self.table, self.offsets, self.config)


def simulate(
    requests: int = 6000,
    items: int | tuple[int, int] = (12, 32),
    seed: int = 0,
    *,
    tasks: int = 7,
    rates: float | Sequence[float] | None = None,
    variances: float | Sequence[float] | None = None,
    kinds: Kind | Sequence[Kind] = "probability",
    shown: int | None = 6,
    exposure: Literal["rank", "random", "sampled"] = "rank",
    insight: float = 0.0,
    position_bias: float = 0.4,
    bias: float = 0.2,
    request_error: float = 0.3,
    correlation: float = 0.0,
    heavy_tails: bool = False,
    noise_slope: float = 0.0,
    new_item_noise: float = 1.0,
    replicas: int = 0,
    features: bool = True,
    questionnaire_rate: float = 0.05,
    days: tuple[int, int] = (0, 14),
    first_request: int = 0,
) -> Simulation:
    """Makes up the logs of a recommender, for which the true logits and the noise are known.

    Each candidate has a true logit for each task. The logged prediction and the feedback follow from it:

        predicted logit = true logit + bias + request error + noise
        P(feedback) = sigmoid(true logit - position_bias * log(position))

    A weighted sum of the predicted logits is the production score, which decides what is shown.

    Args:
        requests: The number of requests.
        items: The number of candidates in a request, or the least and the most.
        seed: It fixes the catalogue, the users and every draw.
        tasks: The number of predictions. The first seven are pctr, pvtr, plvtr, pltr, pwtr, pcmtr and pftr.
        rates: The mean feedback on shown items, for all tasks or for each. By default, 0.45 to 0.03.
        variances: The mean variance of the noise, for all tasks or for each. By default, 0.08 to 0.7.
        kinds: The `kind` of all tasks or of each. An "amount" has continuous feedback.
        shown: The number of items shown in a request, or None for all. Other rows have labels of 0.
        exposure: Whether items are picked and ordered by the production score ("rank") or by chance
            ("random"). "sampled" ignores `shown`, and shows each by a logged propensity that grows with
            the score.
        insight: How much the production score knows of an item's true appeal, beyond the predictions.
        position_bias: How fast the feedback's logit falls with the log of the position.
        bias: What is added to every predicted logit.
        request_error: The standard deviation of an error that a request's items share.
        correlation: The correlation of any two tasks' noise, from 0 to 1.
        heavy_tails: Whether the noise is Student's t with 4 degrees of freedom, and not Gaussian.
        noise_slope: The noise's variance is proportional to exp(noise_slope * true logit).
        new_item_noise: How many times the others' variance the items with `age` "new" have.
        replicas: The number of further upstream models, which get columns such as `pctr_replica1`.
        features: Whether the config offers the model the side features, which carry part of the true logit.
        questionnaire_rate: The share of shown items with an answer: 0 (dissatisfied), 1 or 2 (satisfied).
        days: Requests are spread from the start of the first of these days to the start of the second.
        first_request: The number of the first request. With the same seed, it gives more logs of the same
            users and items.

    Returns:
        A `Simulation`. Its `table` and `config` are what `drem_tf.fit` takes, and it also holds the truth.

    Example:
        >>> logs = drem_tf.simulate(100, items=10, tasks=2, variances=[0.1, 0.5])
        >>> logs
        <Simulation of 100 requests in 1,000 rows, with the tasks pctr, pvtr>
        >>> logs.variances.round(2).tolist()
        [0.1, 0.5]
    """
    least, most = (items, items) if isinstance(items, int) else items
    if min(requests, tasks, least, shown or 1) < 1 or most < least or not 0 <= correlation <= 1:
        raise InputError("simulate needs at least one request, task and item, and a correlation from 0 to 1.")
    usual = [TASKS[k % len(TASKS)] for k in range(tasks)]
    names = [task[:2] if k < len(TASKS) else (f"p{k + 1}", f"action{k + 1}") for k, task in enumerate(usual)]
    task_rates = np.broadcast_to([task[2] for task in usual] if rates is None else rates, tasks)
    task_variances = np.broadcast_to([task[3] for task in usual] if variances is None else variances, tasks)
    task_kinds = np.broadcast_to(kinds, tasks).tolist()

    world, rng = np.random.default_rng(seed), np.random.default_rng([seed, 1, first_request])
    sizes = rng.integers(least, most + 1, requests)
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    segment_ids = np.repeat(np.arange(requests), sizes)
    num_rows = int(offsets[-1])
    slots = np.arange(num_rows) - offsets[segment_ids]
    # One item from each stratum of popularity, so low ids are common and none repeats within a request.
    quantiles = (slots + rng.random(num_rows)) / sizes[segment_ids]
    item = (_CATALOGUE * quantiles**2).astype(np.int64) + slots
    user = (_USERS * rng.random(requests) ** 2).astype(np.int64)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    catalogue, item_effects, is_new = _catalogue(world, _CATALOGUE + most, tasks)
    user_effects = world.normal(0, 0.4, (tasks, _USERS)).astype(np.float32)
    appeal = normal(num_rows)
    truth = 0.45 * (normal(tasks, num_rows) + appeal) + item_effects.take(item, axis=1)
    truth += np.repeat(user_effects[:, user] + 0.2 * normal(tasks, requests), sizes, axis=1)

    variance = (
        np.exp(np.float32(noise_slope) * truth) * np.where(is_new, new_item_noise, 1).astype("f4")[item]
    )
    variance *= (task_variances / variance.mean(axis=1, dtype=np.float64)).astype(np.float32)[:, None]

    def upstream() -> np.ndarray:
        noise = normal(tasks, num_rows)
        if correlation:
            noise = (1 - correlation) ** 0.5 * noise + correlation**0.5 * normal(num_rows)
        if heavy_tails:
            noise /= np.sqrt(rng.standard_gamma(2.0, noise.shape, np.float32))
        shared = np.repeat(bias + request_error * normal(tasks, requests), sizes, axis=1)
        return truth + shared + np.sqrt(variance) * noise

    predictions = [upstream() for _ in range(1 + replicas)]
    production = np.linspace(1.5, 0.5, tasks, dtype=np.float32) / tasks @ predictions[0]
    production += 0.1 * normal(num_rows) + insight * appeal
    priority = production if exposure == "rank" else normal(num_rows)
    logged = {}
    if exposure == "sampled":
        lead = production - (np.add.reduceat(production, offsets[:-1]) / sizes)[segment_ids]
        logged["propensity"] = (0.1 + 0.9 * special.expit(4 * lead)).astype(np.float32)
        priority[rng.random(num_rows) >= logged["propensity"]] = -np.inf
    rows, positions = _shown_rows(priority, sizes, most if logged else shown or most)

    def on_shown(values: Any, elsewhere: float) -> np.ndarray:
        column = np.full(num_rows, elsewhere, np.float32)
        column[rows] = values
        return column

    time = _START + _DAY * (days[0] + (days[1] - days[0]) * np.arange(requests) / requests)
    columns = {
        "request_id": _ids("r", first_request + np.arange(requests)).take(segment_ids),
        "user_id": _ids("u", user).take(segment_ids),
        "time": np.floor(time)[segment_ids],
        "activity": pa.array(["high", "medium", "low"]).take((3 * user // _USERS)[segment_ids]),
        **{name: values.take(item) for name, values in catalogue.items()},
        "production_score": production,
        "shown": on_shown(1, 0),
        "position": on_shown(positions, np.nan),
        **logged,
    }
    settings = {}
    for k, ((name, label), kind) in enumerate(zip(names, task_kinds, strict=True)):
        seen = truth[k, rows] - position_bias * np.log(positions)
        level, feedback = _feedback(rng, seen, task_rates[k], kind)
        truth[k] += level
        copies = [f"{name}_replica{r + 1}" for r in range(replicas)]
        for column, logits in zip([name, *copies], predictions, strict=True):
            columns[column] = from_logits(logits[k] + level, kind)
        columns[label] = on_shown(feedback, 0)
        settings[name] = {"label": label, "kind": kind, "replicas": copies}

    satisfaction = 0.6 * appeal + item_effects.mean(axis=0)[item] + 0.5 * normal(num_rows)
    answers = np.digitize(satisfaction[rows] + 0.5 * normal(len(rows)), [0.0, 1.0])
    columns["simulated_answer"] = on_shown(
        np.where(rng.random(len(rows)) < questionnaire_rate, answers, np.nan), np.nan
    )
    config = _config(settings, features, segments=new_item_noise != 1, propensity=bool(logged))
    return Simulation(pa.table(columns), config, offsets, truth.T, variance.T, satisfaction)


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pa.array([f"{prefix}{number}" for number in numbers.tolist()], pa.string())


def _catalogue(
    rng: np.random.Generator, size: int, tasks: int
) -> tuple[dict[str, pa.Array], np.ndarray, np.ndarray]:
    """The items' columns, what each item adds to the [K, size] true logits, and which items are new."""
    category = rng.integers(_CATEGORIES, size=size)
    length = rng.normal(size=size)
    is_new = rng.random(size) < 0.2
    effects = (
        rng.normal(0, 0.3, size)
        + rng.normal(0, 0.25, (tasks, size))
        + rng.normal(0, 0.2, (tasks, _CATEGORIES))[:, category]
        + 0.2 * np.cos(2.0 * np.arange(tasks))[:, None] * length
    )
    columns = {
        "item_id": _ids("i", np.arange(size)),
        "category": _ids("c", category),
        "age": pa.array(np.where(is_new, "new", "old")),
        "duration": pa.array(np.round(30 * np.exp(0.6 * length), 1).astype(np.float32)),
    }
    return columns, effects.astype(np.float32), is_new


def _shown_rows(scores: np.ndarray, sizes: np.ndarray, shown: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with each request's highest finite scores, and their positions from 1."""
    real = np.arange(sizes.max()) < sizes[:, None]
    padded = np.full(real.shape, np.inf, np.float32)
    padded[real] = -scores
    best = np.argsort(padded, axis=1)[:, :shown]
    request, place = np.nonzero(np.take_along_axis(padded, best, axis=1) < np.inf)
    return (np.cumsum(sizes) - sizes)[request] + best[request, place], place + 1


def _feedback(
    rng: np.random.Generator, logits: np.ndarray, rate: float, kind: Kind
) -> tuple[np.float32, np.ndarray]:
    """The constant that brings the mean feedback on these logits to `rate`, and that feedback."""
    if kind == "amount":
        level = np.log(rate / np.exp(logits).mean())
        return np.float32(level), np.exp(logits + level) * rng.gamma(2.0, 0.5, len(logits))
    level = -logits.mean()
    for _ in range(12):  # A fixed-point iteration, which has converged well before then.
        level += special.logit(rate) - special.logit(special.expit(logits + level).mean())
    return np.float32(level), rng.random(len(logits)) < special.expit(logits + level)


def _config(tasks: dict[str, Any], features: bool, segments: bool, propensity: bool) -> Config:
    data = {
        "request": "request_id",
        "user": "user_id",
        "item": "item_id",
        "shown": "shown",
        "position": "position",
        "propensity": "propensity" if propensity else None,
        "baseline": "production_score",
        "questionnaire": "simulated_answer",
        "time": "time",
    }
    offered = {"categorical": ["item_id", "category", "age", "activity"], "numeric": ["duration"]}
    return Config.parse(
        {
            "data": data,
            "tasks": tasks,
            "features": offered if features else {},
            "noise": {"segments": ["age"] if segments else []},
            "evaluation": {"slices": ["activity"]},
        }
    )
