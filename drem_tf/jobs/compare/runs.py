"""A contender's training runs. Each is stored once it is whole, so a second call repeats none."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from drem_tf.evaluation import Scorer
from drem_tf.io import files
from drem_tf.jobs.compare.learners import Learner, Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A contender with its chosen settings, trained once per seed."""

    settings: Settings
    seconds: float  # to train and store the first seed's model, compiling included
    folders: list[str]
    scorers: list[Scorer]


def tuned(
    name: str,
    contender: Learner,
    folder: Path,
    seeds: Sequence[int],
    budget: int,
    validate: Callable[[Scorer], float],
) -> Entry:
    """Tries `budget` settings on the first seed, and trains the best of them on the others."""
    folder.mkdir(parents=True, exist_ok=True)

    def run(trial: int, seed: int) -> Path:
        target = folder / f"trial{trial}-seed{seed}"
        if not target.exists():
            log.info(
                "%s: seed %d, %s", name, seed, json.dumps(contender.trials[trial]).replace("{}", "defaults")
            )
            with files.new_folder(target) as partial:
                start = time.perf_counter()
                contender.train(contender.trials[trial], seed, partial)
                Path(partial, "seconds.txt").write_text(f"{time.perf_counter() - start:.1f}")
        return target

    def on_validation(trial: int) -> float:
        return validate(contender.load(str(run(trial, seeds[0]))))

    trials = range(min(budget, len(contender.trials)))
    best = max(trials, key=on_validation) if len(trials) > 1 else 0
    folders = [str(run(best, seed)) for seed in (seeds if contender.seeded else seeds[:1])]
    seconds = float(Path(folders[0], "seconds.txt").read_text())
    return Entry(contender.trials[best], seconds, folders, [contender.load(path) for path in folders])
