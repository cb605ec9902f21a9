"""All that the estimators need to know about the logs, gathered in one mergeable pass."""

import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data.hashing import hash_text
from drem_tf.data.requests import Requests
from drem_tf.data.scales import to_logits
from drem_tf.errors import InputError, check_version
from drem_tf.io import spill
from drem_tf.noise import calibration
from drem_tf.noise.sample import Sample, rows_of, split_into_groups, to_column, within_quota

FORMAT_VERSION = 2
CANDIDATE_ROWS = 2**17  # measures a spread to within about 0.5%
FEEDBACK_ROWS = 2**18  # for each task; measures a common task's noise variance to within about 0.01
_ALL_FEEDBACK_ROWS = 6 * FEEDBACK_ROWS  # shared out among more tasks, which bounds the memory
MIN_PROPENSITY = 0.01  # so that no row stands for more than 100
_ARRAYS = {"counts": "counts", "predictions": "predictions", "histograms": "tallies"}  # their stored names


@dataclass(frozen=True, eq=False)
class NoiseStatistics:
    """Sums and samples of bounded size, from which `estimate` measures the noise.

    `NoiseStatistics.of(requests)` gathers them and `merge` combines two. Merging in any order gives the same
    result, up to the rounding of sums.

    >>> logs = drem_tf.simulate(requests=100, items=4, tasks=1)
    >>> statistics = NoiseStatistics.of(logs.requests)
    >>> drem_tf.noise.estimate(statistics.merge(statistics), logs.config).requests
    200
    """

    layout: dict[str, Any]  # the part of the config that shaped these statistics
    counts: np.ndarray  # requests, rows and shown rows
    predictions: np.ndarray  # [2, K] count and sum of each task's raw values
    histograms: np.ndarray  # [K, SUMS, BINS] for calibration
    candidates: Sample  # of all rows, shown or not
    feedback: Sample  # of shown rows, where a task's feedback can tell items apart

    @classmethod
    def of(cls, requests: Requests) -> "NoiseStatistics":
        """The statistics of one chunk of whole requests."""
        config = requests.config
        logits = requests.logits
        centres = requests.means(logits)
        shown = np.flatnonzero(requests.shown)
        shown, shown_sizes, shown_keys = split_into_groups(requests, shown)
        labels = np.stack([_labels(requests, task.label, shown) for task in config.tasks.values()])
        weights = inverse_propensities(requests, shown)
        histograms = [
            calibration.histogram(z[shown], y, weights) for z, y in zip(logits.T, labels, strict=True)
        ]

        informative = _informative(config, labels, shown_sizes)
        quota = min(FEEDBACK_ROWS, _ALL_FEEDBACK_ROWS // len(config.tasks))
        kept = within_quota(shown_keys, shown_sizes, informative, quota)
        places = rows_of(shown_sizes, kept)
        columns = {"labels": to_column(labels.T[places]), "weight": weights[places].astype(np.float32)}
        if config.data.position:
            columns["position"] = requests.numbers(config.data.position)[shown[places]]
        groups = shown_keys[kept], shown_sizes[kept], informative[kept]
        feedback = _sample(requests, shown[places], groups, centres, columns, quota)

        sums = [np.nansum(requests.numbers(name), dtype=np.float64) for name in config.tasks]
        return cls(
            layout(config),
            np.array([len(requests), len(logits), len(shown)]),
            np.array([len(logits) - np.count_nonzero(np.isnan(logits), axis=0), sums]),
            np.stack(histograms),
            _candidates(requests, centres),
            feedback,
        )

    def merge(self, other: "NoiseStatistics") -> "NoiseStatistics":
        """The statistics of both sets of requests, which must have been gathered with the same settings."""
        self.require(other.layout)
        return NoiseStatistics(
            self.layout,
            self.counts + other.counts,
            self.predictions + other.predictions,
            self.histograms + other.histograms,
            self.candidates.merge(other.candidates),
            self.feedback.merge(other.feedback),
        )

    def require(self, wanted: dict[str, Any]) -> None:
        """Raises InputError unless the statistics were gathered with the `layout` that is wanted."""
        for setting, value in wanted.items():
            if self.layout[setting] != value:
                raise InputError(
                    f"Noise statistics were gathered with other settings for {setting}: "
                    f"{self.layout[setting]} and {value}. Gather them again with one config."
                )

    def to_bytes(self) -> bytes:
        """A zip archive of JSON, NumPy and Arrow files."""
        header = {"version": FORMAT_VERSION, "layout": self.layout}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in "candidates", "feedback":
                sample = getattr(self, name).trimmed()
                header[name] = sample.quota
                for part, table in ("groups", sample.groups), ("rows", sample.rows):
                    archive.writestr(zipfile.ZipInfo(f"{name}.{part}"), spill.serialize(table))
            for name, stored in _ARRAYS.items():
                array = io.BytesIO()
                np.save(array, getattr(self, name))
                archive.writestr(zipfile.ZipInfo(stored), array.getvalue(), zipfile.ZIP_DEFLATED, 1)
            archive.writestr(zipfile.ZipInfo("header"), json.dumps(header))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "NoiseStatistics":
        """Reads what `to_bytes` wrote, in this release or an earlier one."""
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                header = json.loads(archive.read("header"))
                check_version("The file of noise statistics", header.get("version"), FORMAT_VERSION)
                parts = {name: archive.read(name) for name in archive.namelist()}
            fields = {name: np.load(io.BytesIO(parts[stored])) for name, stored in _ARRAYS.items()}
            for name in "candidates", "feedback":
                groups, rows = (spill.deserialize([parts[f"{name}.{p}"]]) for p in ("groups", "rows"))
                if header["version"] == 1:  # It did not tell users apart, so all of it counts as one.
                    groups = groups.append_column("user", pa.array(np.zeros(len(groups), np.uint16)))
                fields[name] = Sample(groups, rows, header[name])
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"These bytes are not noise statistics, or are damaged: {error}") from error
        return cls(header["layout"], **fields)


def layout(config: Config) -> dict[str, Any]:
    """The settings that decide what is gathered, as JSON values."""
    tasks = [
        [name, task.kind, task.label, variance_column(config, name), replicas(config, name)]
        for name, task in config.tasks.items()
    ]
    data = {
        f"data.{key}": getattr(config.data, key) for key in ("shown", "position", "propensity", "baseline")
    }
    return {"tasks": tasks, "noise.segments": list(config.noise.segments), **data}


def variance_column(config: Config, task: str) -> str | None:
    variance = config.tasks[task].variance
    return variance if isinstance(variance, str) else None


def replicas(config: Config, task: str) -> list[str]:
    """The task's replica columns other than its own."""
    return [column for column in dict.fromkeys(config.tasks[task].replicas) if column != task]


def _labels(requests: Requests, column: str | None, rows: np.ndarray) -> np.ndarray:
    return requests.numbers(column)[rows] if column else np.full(len(rows), np.nan, np.float32)


def _users(requests: Requests) -> np.ndarray:
    """[R] 16 bits of a hash of each request's user: enough to count a few users, and too few to name one."""
    if not (requests.config.data.user and requests.config.noise.segments):
        return np.zeros(len(requests), np.uint16)
    return hash_text(requests.first(requests.config.data.user)).astype(np.uint16)


def inverse_propensities(requests: Requests, rows: np.ndarray) -> np.ndarray:
    """The weight 1 / propensity of each of `rows`; 1 where no propensity is logged."""
    if not requests.config.data.propensity:
        return np.ones(len(rows))
    propensities = np.nan_to_num(requests.numbers(requests.config.data.propensity)[rows], nan=1)
    return 1 / np.clip(propensities.astype(np.float64), MIN_PROPENSITY, 1)


def _informative(config: Config, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[G, K] whether a group's feedback says anything about its items: it is not all 0, nor all yes."""
    starts = np.cumsum(sizes) - sizes
    least, most = np.fmin.reduceat(labels, starts, axis=1).T, np.fmax.reduceat(labels, starts, axis=1).T
    amounts = np.array([task.kind == "amount" for task in config.tasks.values()])
    unanimous = (least == most) & ((most == 0) | ((most == 1) & ~amounts))
    return (sizes[:, None] > 1) & ~np.isnan(most) & ~unanimous


def _candidates(requests: Requests, centres: np.ndarray) -> Sample:
    """The sample of all rows, shown or not, with their variance columns and replicas."""
    config = requests.config
    rows, sizes, keys = split_into_groups(requests, np.arange(requests.num_rows))
    paired = sizes[:, None] > 1
    kept = within_quota(keys, sizes, paired, CANDIDATE_ROWS)
    rows = rows[rows_of(sizes, kept)]
    columns = {}
    for name, task in config.tasks.items():
        if column := variance_column(config, name):
            columns[f"variance:{name}"] = requests.numbers(column)[rows]
        if others := [
            to_logits(requests.numbers(other)[rows], task.kind) for other in replicas(config, name)
        ]:
            columns[f"replicas:{name}"] = to_column(np.stack(others, -1))
    return _sample(requests, rows, (keys[kept], sizes[kept], paired[kept]), centres, columns, CANDIDATE_ROWS)


def _sample(
    requests: Requests,
    rows: np.ndarray,
    groups: tuple[np.ndarray, np.ndarray, np.ndarray],
    centres: np.ndarray,
    columns: dict[str, Any],
    quota: int,
) -> Sample:
    """The sample of `rows`, in `groups` (keys, sizes and purposes), with these further `columns`."""
    keys, sizes, purposes = groups
    request_ids = requests.segment_ids[rows[np.cumsum(sizes) - sizes]]
    columns = {"logits": to_column(requests.logits.take(rows, axis=0)), **columns}
    if requests.config.data.baseline:
        columns["baseline"] = requests.numbers(requests.config.data.baseline)[rows]
    for column in requests.config.noise.segments:
        columns[f"segment:{column}"] = requests.table[column].take(rows).cast(pa.string())
    by_group = {
        "key": keys,
        "size": sizes,
        "purposes": to_column(purposes),
        "centre": to_column(centres[request_ids]),
        "user": _users(requests)[request_ids],
    }
    return Sample(pa.table(by_group), pa.table(columns), quota)
