"""The report's charts. Each is an SVG in a data: address, so that nothing in it can reach the page."""

import base64
import functools
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib import colors, ticker
from matplotlib.figure import Figure

from drem_tf.noise import NoiseModel, TaskNoise

BLUE, GREY = "#2563c9", "#8a93a0"
SCORER_COLOURS = {"model": BLUE, "incumbent": "#8e5bc7", "sum_of_logits": "#d9822b", "product": "#2a9d8f"}
_DIVERGING = colors.LinearSegmentedColormap.from_list("lead", ["#eb9a5c", "#ffffff", "#7fabf0"], N=255)
_STYLE = {
    # The browser draws the text, so it needs no font here for names in any script, and "$" is only a "$".
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "drem",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cad3",
    "axes.labelcolor": "#4b5563",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef2",
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markersize": 4,
    "legend.frameon": False,
}


def _svg(draw: Callable[..., Figure]) -> Callable[..., str]:
    @functools.wraps(draw)
    def address(*args: Any) -> str:
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            draw(*args).savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()

    return address


def _panels(
    width: float, height: float, count: int, left: float = 0.7, gap: float = 0.3
) -> tuple[Figure, Any]:
    """Margins are fixed in inches, because working them out from the text would double the drawing time."""
    figure = Figure(figsize=(width, height))
    margins = {
        "left": left / width,
        "right": 1 - 0.15 / width,
        "bottom": 0.5 / height,
        "top": 1 - 0.1 / height,
    }
    return figure, figure.subplots(1, count, gridspec_kw=margins | {"wspace": gap})


def _label(name: str, most: int = 22) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def shade(value: float | None, scale: float) -> str:
    """A cell's colour: blue for a gain and orange for a loss, at their deepest at `scale`."""
    return colors.to_hex(_DIVERGING(0.5 + (value or 0) / (2 * scale)))


@_svg
def variances(noise: NoiseModel, earlier: NoiseModel | None) -> Figure:
    names = sorted(noise.tasks, key=lambda name: noise.tasks[name].variance)
    labels, places = [_label(name) for name in names], np.arange(len(names))
    left = 0.3 + 0.1 * max(len(label) * (1 if label.isascii() else 1.4) for label in labels)
    figure, (spread, flips) = _panels(11, 0.8 + (0.36 if earlier else 0.26) * len(names), 2, left, 0.08)
    for model, colour, shift in (noise, BLUE, 0), (earlier, GREY, -0.3):
        if model and (known := [place for place in places if names[place] in model.tasks]):
            tasks, heights = [model.tasks[names[place]] for place in known], np.add(known, shift)
            spread.hlines(heights, [task.low for task in tasks], [task.high for task in tasks], colour)
            spread.plot([t.variance for t in tasks], heights, "o", color=colour, clip_on=False)
    flips.bar_label(
        flips.barh(places, [noise.tasks[name].flip_share for name in names], 0.6, color=BLUE),
        fmt="{:.0%}",
        padding=4,
    )
    title = "Variance on the logit scale, with 90% interval" + " (grey: earlier)" * bool(earlier)
    limits = (-0.6, len(names) - 0.4)
    spread.set_yticks(places, labels)
    spread.set(xlim=(0, None), ylim=limits, xlabel=title)
    flips.set(
        xlim=(0, 0.54), ylim=limits, yticks=[], xlabel="Share of pairs likely flipped (a coin flips 50%)"
    )
    flips.xaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    return figure


@_svg
def task_noise(task: TaskNoise) -> Figure:
    """Calibration beside the variance, bucket by bucket."""
    figure, (calibration, spread) = _panels(5.4, 2.1, 2, 0.65, 0.42)
    seen = [(b.prediction, b.observed) for b in task.buckets if b.observed and b.prediction is not None]
    if seen:
        predicted, observed = zip(*seen, strict=True)
        calibration.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
        calibration.vlines(
            predicted, [o.low for o in observed], [o.high for o in observed], BLUE, linewidth=1
        )
        calibration.plot(predicted, [o.value for o in observed], "o", color=BLUE, markersize=3)
        calibration.set(xlabel="Predicted", ylabel="Observed")
    else:
        calibration.text(0.5, 0.5, "No feedback", ha="center", color=GREY)
        calibration.set_axis_off()
    edges = np.cumsum([0, *(bucket.share for bucket in task.buckets)]) * 100
    low, variance, high = np.array([(b.low, b.variance, b.high) for b in task.buckets]).T
    spread.stairs(high, edges, baseline=low, fill=True, color=BLUE, alpha=0.18, linewidth=0)
    spread.stairs(variance, edges, baseline=None, color=BLUE, linewidth=1.5)
    spread.set(ylim=(0, 1.15 * high.max() or 1), xticks=[0, 50, 100], xlabel="Percentile of prediction")
    spread.set_ylabel("Variance")
    for axis in calibration.xaxis, calibration.yaxis, spread.yaxis:
        axis.set_major_locator(ticker.MaxNLocator(3))
    return figure


@_svg
def robustness(evaluation: Mapping[str, Any]) -> Figure:
    figure, (level, lead) = _panels(11, 3.2, 2, gap=0.22)
    strengths = list(evaluation["strengths"].values())
    measures = [evaluation["measures"][name] for name in evaluation["strengths"]]
    for name, title in evaluation["scorers"].items():
        look = {"color": SCORER_COLOURS.get(name, GREY), "marker": "o"}
        if name in measures[-1]["values"]:
            means = np.array([measure["values"][name]["mean"] for measure in measures], float)
            level.plot(strengths, means, label=_label(title), zorder=2 + (name == "model"), **look)
        if name in measures[-1]["leads"]:
            means, margins = np.array(
                [[m["leads"][name][x] for m in measures] for x in ("mean", "margin")], float
            )
            lead.plot(strengths, means, label=f"over the {_label(title)}", **look)
            lead.fill_between(
                strengths, means - margins, means + margins, color=look["color"], alpha=0.15, lw=0
            )
    lead.axhline(0, color=GREY, linewidth=1)
    for axes, title in (level, "Mean GAUC"), (lead, "The model's lead, with 95% interval"):
        axes.set(
            xticks=strengths, xlabel="Standard deviation of the noise added to every logit", ylabel=title
        )
        axes.legend()
    return figure


@_svg
def training(history: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = _panels(11, 2.4, 1)
    for split, colour in ("training", GREY), ("validation", BLUE):
        losses = np.array([row[f"{split}_loss"] for row in history], float)
        axes.plot([row["epoch"] for row in history], losses, "o-", color=colour, label=split)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.legend()
    return figure
