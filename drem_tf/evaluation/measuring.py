"""One pass over test requests, which gives `Measurements`."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.requests import Requests
from drem_tf.evaluation import details, formulas, lists, names, scoring
from drem_tf.evaluation.formulas import Scorer
from drem_tf.evaluation.measurements import Measurements
from drem_tf.evaluation.tally import Tally
from drem_tf.noise import NoiseModel

STRENGTHS = (0.0, 0.5, 1.0, 2.0)
# Users times tasks. Past this a sample of users is kept, which takes about 20 MB for each scorer.
MAX_CELLS = 500_000


def measure(
    requests: Requests,
    scorers: Mapping[str, Scorer],
    noise: NoiseModel,
    *,
    strengths: Sequence[float] = STRENGTHS,
    for_report: bool = True,
) -> Measurements:
    """Measures `scorers`, the formulas and the production score on the same requests and noise draws.

    GAUC against the predictions' order is taken with no noise, with the estimated noise, and with noise of
    each standard deviation in `strengths`. `for_report` adds the heat map, the top of the list and, from a
    scorer "model" that has `explain`, what drives its score.
    """
    config = requests.config
    # Without its own inputs the incumbent would score badly, and so let any model through.
    made_for = getattr(scorers.get(names.INCUMBENT), "config", config)
    lacking = tuple(columns.lacking(config, made_for))
    scorers = {name: scorer for name, scorer in scorers.items() if name != names.INCUMBENT or not lacking}
    scorers = scoring.with_rivals(scorers, requests, noise)
    strengths = tuple(sorted({0.0, *strengths}))
    scores, broken = scoring.score(scorers, requests)
    sums = _exposure(requests) | _feedback(requests, list(scorers), scores)
    sums |= _gauc(names.gauc_at(0), scorers, *lists.pair_counts(requests, scores, requests.logits))

    # The production score is a logged column, so it cannot be asked what it would give on other inputs.
    live = {name: scorer for name, scorer in scorers.items() if name != names.BASELINE}
    for name, shaken in scoring.shaken(requests, noise, strengths):
        shaken_scores, _ = scoring.score(live, shaken)
        sums |= _gauc(name, live, *lists.pair_counts(requests, shaken_scores, requests.logits))
        if name == names.SHAKEN_GAUC:
            noisy = dict(zip(live, shaken_scores.T, strict=True))

    totals: dict[Hashable, np.ndarray] = {
        "requests": np.array(len(requests)),
        "rows": np.array(len(scores)),
        "not finite": broken,
        "varied": (scores != scores[requests.offsets[requests.owners]]).sum(axis=0),
    }
    items = None
    if for_report:
        clean = dict(zip(scorers, scores.T, strict=True))
        more, items = details.measure(requests, noise, clean, noisy, scorers.get(names.MODEL))
        totals |= more
    return Measurements(config, tuple(scorers), strengths, _by_user(requests, sums), totals, items, lacking)


def measure_all(
    chunks: Iterable[Requests],
    scorers: Mapping[str, Scorer],
    noise: NoiseModel,
    config: Config,
    *,
    strengths: Sequence[float] = STRENGTHS,
    for_report: bool = True,
) -> Measurements:
    """`measure` over any number of chunks, none included."""
    one = functools.partial(measure, scorers=scorers, noise=noise, strengths=strengths, for_report=for_report)
    parts = map(one, chunks)
    first = next(parts, None) or one(Requests(columns.schema(config).empty_table(), np.zeros(1, int), config))
    return functools.reduce(Measurements.merge, parts, first)


def feedback_cutoff(config: Config) -> int:
    """The k of NDCG and HR. They rank the shown items only, where at `top_k` every scorer would hit."""
    return (config.evaluation.top_k + 1) // 2


def _gauc(measure: str, scorers: Iterable[str], right: np.ndarray, pairs: np.ndarray) -> dict:
    return {measure: pairs} | {(measure, name): right[:, s] for s, name in enumerate(scorers)}


def _exposure(requests: Requests) -> dict:
    config = requests.config
    impressions = requests.sizes
    if config.data.shown or any(task.label for task in config.tasks.values()):
        impressions = np.maximum(requests.shown_sizes, 1)
    return {
        "requests": np.ones((len(requests), 1), np.float32),
        "impressions": impressions[:, None].astype("f4"),
    }


def _feedback(requests: Requests, scorers: list[str], scores: np.ndarray) -> dict:
    kept, shown = lists.shown_only(requests)
    scores = scores[requests.shown]
    sums = _gauc(names.FEEDBACK_GAUC, scorers, *lists.pair_counts(shown, scores, shown.labels))
    sums[names.FEEDBACK_GAUC, names.PREDICTIONS] = lists.own_pairs(shown, formulas.filled_logits(shown))
    for name, values in lists.feedback_metrics(shown, scores, feedback_cutoff(requests.config)).items():
        sums |= _gauc(name, scorers, np.nan_to_num(values), ~np.isnan(values[:, 0]))
    for name, values in sums.items():
        sums[name] = np.zeros((len(requests), values.shape[1]), np.float32)
        sums[name][kept] = values
    return sums


def _by_user(requests: Requests, sums: dict) -> Tally:
    config = requests.config
    keys = requests.keys
    if config.data.user:
        users = requests.first(config.data.user)
        # Requests with no user id are not one person's: each stands alone.
        keys = np.where(users.to_numpy(zero_copy_only=False) == "", keys, hash_text(users))
    groups = np.zeros(len(requests), np.uint64)
    labels = np.empty((len(requests), len(config.evaluation.slices)), object)
    for c, column in enumerate(config.evaluation.slices):
        labels[:, c] = _slice_values(requests, column)
        groups = mix(groups, hash_text(pa.array(labels[:, c], pa.string())))
    # Splits go by the same hashes, so the test requests' own would not be spread evenly.
    return Tally(mix(keys, 0x5A3), groups, sums, labels, MAX_CELLS // len(config.tasks)).compact()


def _slice_values(requests: Requests, column: str) -> np.ndarray:
    """[R] the value that each request's rows share."""
    codes = requests.text(column).dictionary_encode().indices.to_numpy()
    values = requests.first(column).to_numpy(zero_copy_only=False)
    values[values == ""] = names.MISSING
    values[requests.owners[codes != codes[requests.offsets[requests.owners]]]] = names.MIXED
    return values
