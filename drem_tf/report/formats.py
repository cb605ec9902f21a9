"""Numbers as the page and the terminal write them. None, which stands for undefined, is a dash."""

import shlex
from collections.abc import Mapping, Sequence

DASH = "-"


def number(value: float | None, spec: str = ".4f") -> str:
    return DASH if value is None else format(value, spec)


def signed(value: float | None, digits: int = 4) -> str:
    # Adding 0.0 turns a rounded -0.0 into 0.0.
    return DASH if value is None else f"{round(value, digits) + 0.0:+.{digits}f}"


def percent(value: float | None, digits: int = 0) -> str:
    return DASH if value is None else f"{round(value, digits + 2) + 0.0:.{digits}%}"


def brief(count: float) -> str:
    """A count in a few characters: 950, 12k, 3.4M."""
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if count >= size:
            return f"{count / size:.{int(count < 9.95 * size)}f}{suffix}"
    return f"{count:.0f}"


def outcome(lead: float | None, margin: float | None) -> str:
    """The word "ahead" or "behind" where the lead's interval leaves out 0, and otherwise "level"."""
    if lead is None or margin is None or abs(lead) <= margin:
        return "level"
    return "ahead" if lead > 0 else "behind"


def listed(names: Sequence[str | None], most: int = 5) -> str:
    """Names as a list in a sentence, cut short after `most`."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def weights_option(weights: Mapping[str, float]) -> str:
    """The option of `drem score` that sets these weights, quoted for a shell."""
    return "--weights " + shlex.quote(",".join(f"{name}={weight:.3g}" for name, weight in weights.items()))
