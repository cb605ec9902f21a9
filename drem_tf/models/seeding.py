"""Seeding Keras's initialisers without touching the caller's random generators."""

import contextlib
import random
from collections.abc import Iterator


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Layers that are made inside start the same for the same seed.

    An initialiser with no seed of its own draws one from Python's generator, whose state is put back after.
    """
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
