"""All that the estimators need to know about the logs, gathered in one mergeable pass."""

import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.scales import to_logits
from drem_tf.errors import InputError, check_version
from drem_tf.io import spill
from drem_tf.noise import calibration
from drem_tf.noise.sample import Sample, deal, lowest, members, pack

FORMAT_VERSION = 1
CANDIDATE_ROWS = 2**17
FEEDBACK_ROWS = 2**18  # for each task
_ALL_FEEDBACK_ROWS = 3 * 2**19  # shared out when there are many tasks
LEAST_PROPENSITY = 0.01


@dataclass(frozen=True, eq=False)
class NoiseStatistics:
    """Sums and samples of bounded size. Merging in any order gives the same, up to the rounding of sums."""

    layout: dict[str, Any]  # the part of the config that shaped these statistics
    counts: np.ndarray  # requests, rows and shown rows
    predictions: np.ndarray  # [2, K] count and sum of each task's raw values
    tallies: np.ndarray  # [K, SUMS, BINS] for calibration
    candidates: Sample  # of all rows, shown or not
    feedback: Sample  # of shown rows, where a task's feedback can tell items apart

    @classmethod
    def of(cls, requests: Requests) -> "NoiseStatistics":
        config = requests.config
        logits = requests.logits
        centres = requests.means(logits)
        shown = np.flatnonzero(requests.shown)
        shown, shown_sizes, shown_keys = deal(requests, shown)
        labels = np.stack([_labels(requests, task.label, shown) for task in config.tasks.values()])
        weights = _weights(requests, shown)
        tallies = [calibration.tally(z[shown], y, weights) for z, y in zip(logits.T, labels, strict=True)]

        informative = _informative(config, labels, shown_sizes)
        quota = min(FEEDBACK_ROWS, _ALL_FEEDBACK_ROWS // len(config.tasks))
        kept = lowest(shown_keys, shown_sizes, informative, quota)
        places = members(shown_sizes, kept)
        columns = {"labels": pack(labels.T[places]), "weight": weights[places].astype(np.float32)}
        if config.data.position:
            columns["position"] = requests.numbers(config.data.position)[shown[places]]
        groups = shown_keys[kept], shown_sizes[kept], informative[kept]
        feedback = _sample(requests, shown[places], groups, centres, columns, quota)

        sums = [np.nansum(requests.numbers(name), dtype=np.float64) for name in config.tasks]
        return cls(
            layout(config),
            np.array([len(requests), len(logits), len(shown)]),
            np.array([len(logits) - np.count_nonzero(np.isnan(logits), axis=0), sums]),
            np.stack(tallies),
            _candidates(requests, centres),
            feedback,
        )

    def merge(self, other: "NoiseStatistics") -> "NoiseStatistics":
        self.require(other.layout)
        return NoiseStatistics(
            self.layout,
            self.counts + other.counts,
            self.predictions + other.predictions,
            self.tallies + other.tallies,
            self.candidates.merge(other.candidates),
            self.feedback.merge(other.feedback),
        )

    def require(self, wanted: dict[str, Any]) -> None:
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
                    archive.writestr(zipfile.ZipInfo(f"{name}.{part}"), spill.pack(table))
            for name in "counts", "predictions", "tallies":
                array = io.BytesIO()
                np.save(array, getattr(self, name))
                archive.writestr(zipfile.ZipInfo(name), array.getvalue(), zipfile.ZIP_DEFLATED, 1)
            archive.writestr(zipfile.ZipInfo("header"), json.dumps(header))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "NoiseStatistics":
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                header = json.loads(archive.read("header"))
                check_version("The file of noise statistics", header.get("version"), FORMAT_VERSION)
                parts = {name: archive.read(name) for name in archive.namelist()}
            fields = {name: np.load(io.BytesIO(parts[name])) for name in ("counts", "predictions", "tallies")}
            for name in "candidates", "feedback":
                groups, rows = (spill.unpack([parts[f"{name}.{p}"]]) for p in ("groups", "rows"))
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


def _weights(requests: Requests, rows: np.ndarray) -> np.ndarray:
    """Inverse propensities; 1 where none is logged."""
    if not requests.config.data.propensity:
        return np.ones(len(rows))
    propensities = np.nan_to_num(requests.numbers(requests.config.data.propensity)[rows], nan=1)
    return 1 / np.clip(propensities.astype(np.float64), LEAST_PROPENSITY, 1)


def _informative(config: Config, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[G, K] whether a group's feedback says anything about its items: it is not all 0, nor all yes."""
    starts = np.cumsum(sizes) - sizes
    least, most = np.fmin.reduceat(labels, starts, axis=1).T, np.fmax.reduceat(labels, starts, axis=1).T
    amounts = np.array([task.kind == "amount" for task in config.tasks.values()])
    unanimous = (least == most) & ((most == 0) | ((most == 1) & ~amounts))
    return (sizes[:, None] > 1) & ~np.isnan(most) & ~unanimous


def _candidates(requests: Requests, centres: np.ndarray) -> Sample:
    config = requests.config
    rows, sizes, keys = deal(requests, np.arange(len(requests.owners)))
    paired = sizes[:, None] > 1
    kept = lowest(keys, sizes, paired, CANDIDATE_ROWS)
    rows = rows[members(sizes, kept)]
    columns = {}
    for name, task in config.tasks.items():
        if column := variance_column(config, name):
            columns[f"variance:{name}"] = requests.numbers(column)[rows]
        if others := [
            to_logits(requests.numbers(other)[rows], task.kind) for other in replicas(config, name)
        ]:
            columns[f"replicas:{name}"] = pack(np.stack(others, -1))
    return _sample(requests, rows, (keys[kept], sizes[kept], paired[kept]), centres, columns, CANDIDATE_ROWS)


def _sample(
    requests: Requests,
    rows: np.ndarray,
    groups: tuple[np.ndarray, np.ndarray, np.ndarray],
    centres: np.ndarray,
    columns: dict[str, Any],
    quota: int,
) -> Sample:
    keys, sizes, purposes = groups
    owners = requests.owners[rows[np.cumsum(sizes) - sizes]]
    columns = {"logits": pack(requests.logits.take(rows, axis=0)), **columns}
    if requests.config.data.baseline:
        columns["baseline"] = requests.numbers(requests.config.data.baseline)[rows]
    for column in requests.config.noise.segments:
        columns[f"segment:{column}"] = requests.table[column].take(rows).cast(pa.string())
    table = pa.table(
        {"key": keys, "size": sizes, "purposes": pack(purposes), "centre": pack(centres[owners])}
    )
    return Sample(table, pa.table(columns), quota)
