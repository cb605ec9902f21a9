"""A learner's training runs. Each is stored once it is whole, so a second call repeats none."""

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

_SECONDS = "seconds.txt"


@dataclass(frozen=True)
class TunedModels:
    """A learner's models at its best settings, one for each seed."""

    settings: Settings
    seconds: float  # to train and store the first seed's model, compiling included
    folders: list[str]
    scorers: list[Scorer]


def tuned(
    name: str,
    learner: Learner,
    folder: Path,
    seeds: Sequence[int],
    budget: int,
    validate: Callable[[Scorer], float],
) -> TunedModels:
    """Tries `budget` settings on the first seed, and trains the best by `validate` on the other seeds."""
    files.make_folder(folder)

    def run(trial: int, seed: int) -> str:
        target, settings = folder / f"trial{trial}-seed{seed}", learner.trials[trial]
        if not target.exists():
            log.info("%s: seed %d, %s", name, seed, json.dumps(settings) if settings else "defaults")
            with files.new_folder(target) as partial:
                start = time.perf_counter()
                learner.train(settings, seed, partial)
                Path(partial, _SECONDS).write_text(f"{time.perf_counter() - start:.1f}")
        return str(target)

    def on_validation(trial: int) -> float:
        return validate(learner.load(run(trial, seeds[0])))

    trials = range(min(budget, len(learner.trials)))
    best = max(trials, key=on_validation) if len(trials) > 1 else 0
    folders = [run(best, seed) for seed in (seeds if learner.seeded else seeds[:1])]
    seconds = float(Path(folders[0], _SECONDS).read_text())
    return TunedModels(learner.trials[best], seconds, folders, [learner.load(path) for path in folders])
