"""Keeps the terminal for our own progress and results."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from rich.console import Console
from rich.text import Text

_OUR_LOGGERS = ("drem_tf", "beam", "tfx_pipeline")


class _Progress(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console, self._start = console, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        elapsed = f"{time.monotonic() - self._start:5.0f} s  "
        self._console.print(Text.assemble((elapsed, "dim"), record.getMessage()), soft_wrap=True)


@contextmanager
def attached(verbose: bool) -> Iterator[Console]:
    """Shows our log lines on standard error. What is printed on the given console appears at the end."""
    results = Console(markup=False, highlight=False, emoji=False)
    with results, _showing_progress(verbose):
        yield results


@contextmanager
def _showing_progress(verbose: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(_diverted(sys.stdout))
        status = Console(file=sys.stderr if verbose else stack.enter_context(_diverted(sys.stderr)))
        if status.is_terminal and not verbose:
            stack.enter_context(status.status(""))
        handler = _Progress(status)
        for logger in map(logging.getLogger, _OUR_LOGGERS):
            logger.setLevel(logging.INFO)
            logger.propagate = False
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield


@contextmanager
def _diverted(stream: TextIO) -> Iterator[TextIO]:
    """Discards what is written to `stream`, by C++ code too, and gives another way to where it led."""
    stream.flush()
    with open(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors="replace") as original:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        try:
            yield original
        finally:
            stream.flush()
            os.dup2(original.fileno(), stream.fileno())
