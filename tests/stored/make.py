"""Writes an archive of what a release stores for its users, on simulated logs.

Run it with that release as the one imported: PYTHONPATH=CHECKOUT python tests/stored/make.py ARCHIVE.tar.xz
The folder's own path becomes ROOT, which the tests replace with the folder where they unpack it.
"""

import contextlib
import io
import json
import sqlite3
import sys
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import drem_tf
from drem_tf.cli.main import main

ROOT = b"@ROOT@"
CONFIG = """
[data]
request = "request_id"
user = "user_id"
shown = "shown"
position = "position"

[tasks]
pctr = { label = "click" }
pvtr = { label = "view", weight = 2 }

[features]
categorical = ["category", "grade"]
numeric = ["duration"]

[training]
epochs = 3
"""


def logs(requests, first_request):
    frame = drem_tf.simulate(requests, 6, tasks=2, shown=4, first_request=first_request).table.to_pandas()
    random = np.random.default_rng(first_request)
    frame["grade"] = random.choice(["1.0", "2.5", "10.0"], len(frame))
    for name in "pvtr", "category", "duration":
        frame[name] = frame[name].mask(random.random(len(frame)) < 0.1)
    roles = ["request_id", "user_id", "shown", "position", "click", "view"]
    return frame[[*roles, "pctr", "pvtr", "category", "grade", "duration"]]


def drem(*arguments):
    assert not main([str(argument) for argument in arguments])


def write(root):
    (root / "config.toml").write_text(CONFIG)
    for index, day in enumerate(["2026-01-01", "2026-01-02"]):
        (root / "logs" / day).mkdir(parents=True)
        logs(500, 1000 * index).to_parquet(root / "logs" / day / "part.parquet")
    logs(12, 5000).assign(duration=lambda new: new["duration"] * 3).to_parquet(root / "new.parquet")

    training = "--data", root / "logs/2026-01-01", "--config", root / "config.toml"
    drem("run", *training, "--out", root / "run", "--window", 7)
    drem("noise", *training, "--out", root / "noise.json")
    drem(
        "score",
        "--model",
        root / "run",
        "--data",
        root / "new.parquet",
        "--out",
        root / "scored.parquet",
        "--explain",
    )

    keras.utils.set_random_seed(0)
    layers = [keras.Input((None, 2)), drem_tf.layers.Logits(), keras.layers.Dense(1)]
    wrapped = drem_tf.DremModel(keras.Sequential(layers), variance=0.1)
    pxtrs = pd.read_parquet(root / "new.parquet")[["pctr", "pvtr"]].fillna(0.3).to_numpy().reshape(12, 6, 2)
    scores = np.asarray(wrapped(pxtrs))
    wrapped.save(root / "wrapped.keras")
    facts = {
        "config": drem_tf.Config.load(root / "config.toml").model_dump(mode="json"),
        "wrapped": {"pxtrs": pxtrs.tolist(), "scores": scores.tolist()},
    }
    (root / "facts.json").write_text(json.dumps(facts))

    # As text, a database's paths can be replaced like any other file's.
    with contextlib.closing(sqlite3.connect(path := root / "run/pipeline/metadata.sqlite")) as database:
        path.with_suffix(".sql").write_text("\n".join(database.iterdump()))
    path.unlink()


def pack(root, archive):
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            content = path.read_bytes()
            if path.suffix in (".json", ".sql", ".html"):
                content = content.replace(bytes(root), ROOT)
            entry = tarfile.TarInfo(str(path.relative_to(root)))
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        pack(Path(scratch), sys.argv[1])
