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

from drem_tf.evaluation import names
from drem_tf.noise import NoiseModel, TaskNoise
from drem_tf.report import formats

BLUE, ORANGE, GREY = "#2563c9", "#d9822b", "#8a93a0"
SCORER_COLOURS = {"model": BLUE, "incumbent": "#8e5bc7", "baseline": "#1c2330", "sum_of_logits": ORANGE}
SCORER_COLOURS |= {"product": "#2a9d8f", "expected_value": "#c2477f"}
_OUTCOME_COLOURS = {"ahead": "#17794a", "behind": "#b93a1e", "level": GREY}
# In inches: half of a wide page, and still legible on a phone.
_WIDTH = 5.4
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


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Without this, a notebook shows a figure only after pyplot has drawn one."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def _svg(draw: Callable[..., Figure]) -> Callable[..., str]:
    """Makes a function that draws a figure give the figure's data: address."""

    @functools.wraps(draw)
    def address(*args: Any) -> str:
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            draw(*args).savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()

    return address


def _panels(
    width: float, height: float, count: int, left: float = 0.7, gap: float = 0.3, top: float = 0.1
) -> tuple[Figure, Any]:
    """Margins are fixed in inches, because working them out from the text would double the drawing time."""
    figure = _Figure(figsize=(width, height))
    margins = {
        "left": left / width,
        "right": 1 - 0.15 / width,
        "bottom": 0.5 / height,
        "top": 1 - top / height,
    }
    return figure, figure.subplots(1, count, gridspec_kw=margins | {"wspace": gap})


def _label(name: str, most: int = 22) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def shade(value: float | None, scale: float) -> str:
    """A cell's colour: blue for a gain and orange for a loss, at their deepest at `scale`."""
    return colors.to_hex(_DIVERGING(0.5 + (value or 0) / (2 * scale)))


def _rows(labels: Sequence[str], spacing: float = 0.26) -> tuple[Figure, Any]:
    """A figure with a labelled row for each of `labels`, from the bottom up."""
    labels = [_label(label) for label in labels]
    left = 0.3 + 0.08 * max(len(label) * (1 if label.isascii() else 1.7) for label in labels)
    figure, axes = _panels(_WIDTH, 0.8 + spacing * len(labels), 1, left)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(-0.6, len(labels) - 0.4)
    return figure, axes


def leads(rows: Sequence[tuple[str, float | None, float | None]], label: str) -> Figure:
    """A row for each name, with its lead plus and minus its margin. `label` says what the leads are."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, axes = _rows([name for name, _, _ in reversed(rows)])
        axes.axvline(0, color=GREY, linewidth=1)
        for place, (_, lead, margin) in enumerate(reversed(rows)):
            if lead is not None:
                colour = _OUTCOME_COLOURS[formats.outcome(lead, margin)]
                axes.errorbar(lead, place, xerr=margin, fmt="o", color=colour)
        axes.set_xlabel(label)
    return figure


@_svg
def trade_off(curves: Mapping[str, Any]) -> Figure:
    """What the model and the formulas can reach on two tasks. The model's points are numbered."""
    figure, axes = _panels(_WIDTH, 3.7, 1, top=0.5)
    for name, points in {**curves["formulas"], "model": curves["model"]}.items():
        x, y = np.array([point["gauc"] for point in points], float).reshape(-1, 2).T
        look = {"marker": "o", "linewidth": 2} if name == "model" else {"linewidth": 1.2}
        axes.plot(x, y, color=SCORER_COLOURS.get(name, GREY), label=_label(name.replace("_", " ")), **look)
    # A number is left out where it would lie on the last one.
    spacing, last = 0.05 * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1), np.inf
    for number, point in enumerate(np.column_stack([x, y]), 1):
        if (np.abs(point - last) > spacing).any():
            axes.annotate(
                str(number), last := point, (4, 4), textcoords="offset points", color=BLUE, size=8.5
            )
    for name, marker, colour in ("production", "s", "#1c2330"), ("chosen", "*", "#17794a"):
        if point := curves.get(name):
            size = 7 if marker == "s" else 13
            axes.plot(*np.array(point["gauc"], float), marker, color=colour, markersize=size, label=name)
    first, second = (f"GAUC of {_label(task)}" for task in curves["tasks"])
    axes.set(xlabel=first, ylabel=second)
    axes.locator_params(nbins=5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1.2)
    return figure


@_svg
def variances(noise: NoiseModel, earlier: NoiseModel | None) -> Figure:
    """Each task's noise variance with its interval, the noisiest first, above the `earlier` one."""
    order = sorted(noise.tasks, key=lambda name: noise.tasks[name].variance)
    figure, axes = _rows(order, 0.36 if earlier else 0.26)
    for model, colour, shift in (noise, BLUE, 0), (earlier, GREY, -0.3):
        if model and (known := [place for place, name in enumerate(order) if name in model.tasks]):
            tasks, heights = [model.tasks[order[place]] for place in known], np.add(known, shift)
            axes.hlines(heights, [task.low for task in tasks], [task.high for task in tasks], colour)
            axes.plot([t.variance for t in tasks], heights, "o", color=colour, clip_on=False)
    label = "Variance of the logit, with 90% interval" + (" (grey: earlier)" if earlier else "")
    axes.set(xlim=(0, None), xlabel=label)
    return figure


@_svg
def task_noise(task: TaskNoise, stages: Mapping[str, Any] | None = None) -> Figure:
    """Calibration beside the variance. `stages` has the test calibration before and after the heads."""
    figure, (calibration, spread) = _panels(_WIDTH, 2.1, 2, 0.65, 0.42)
    seen = [
        (b.prediction, o.value, o.low, o.high)
        for b in task.buckets
        if (o := b.observed) and b.prediction is not None
    ]
    curves = {BLUE: np.transpose(seen)} if seen and not stages else {}
    for stage, curve in (stages or {}).items():
        colour = ORANGE if stage == "before" else BLUE
        observed, margins = np.array(curve["observed"]), curve["margins"]
        curves[colour] = np.array(
            [curve["predicted"], observed, observed - margins, observed + margins], float
        )
    for colour, (predicted, observed, low, high) in curves.items():
        calibration.vlines(predicted, low, high, colour, linewidth=1)
        calibration.plot(predicted, observed, "o", color=colour, markersize=3)
    if curves:
        calibration.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
        calibration.set(xlabel="Predicted", ylabel="Observed")
    else:
        calibration.text(0.5, 0.5, "No feedback", ha="center", color=GREY)
        calibration.set_axis_off()
    edges = np.cumsum([0, *(bucket.share for bucket in task.buckets)]) * 100
    low, variance, high = np.array([(b.low, b.variance, b.high) for b in task.buckets]).T
    spread.stairs(high, edges, baseline=low, fill=True, color=BLUE, alpha=0.18, linewidth=0)
    spread.stairs(variance, edges, baseline=None, color=BLUE, linewidth=1.5)
    spread.set(ylim=(0, 1.15 * high.max() or 1), xticks=[0, 50, 100], xlabel="Percentile of prediction")
    spread.set_ylabel("Noise variance")
    for axis in calibration.xaxis, calibration.yaxis, spread.yaxis:
        axis.set_major_locator(ticker.MaxNLocator(3))
    return figure


@_svg
def robustness(evaluation: Mapping[str, Any], on_feedback: bool) -> Figure:
    """Each scorer's mean GAUC as the noise on its inputs grows, against feedback or the predictions."""
    figure, axes = _panels(_WIDTH, 3.2, 1)
    strengths = list(evaluation["strengths"].values())
    name_at = names.feedback_gauc_at if on_feedback else names.gauc_at
    values = [evaluation["measures"][name_at(strength)]["values"] for strength in strengths]
    for name in values[-1]:
        look = {"color": SCORER_COLOURS.get(name, GREY), "zorder": 2 + (name == "model")}
        means = np.array([at[name]["mean"] for at in values], float)
        axes.plot(strengths, means, "o-", label=_label(evaluation["scorers"][name]), **look)
    title = "GAUC on real feedback" if on_feedback else "Agreement with the predictions"
    axes.set(xticks=strengths, xlabel="Standard deviation of the noise added to every logit", ylabel=title)
    axes.legend(loc="upper right")
    return figure


@_svg
def training(history: Sequence[Mapping[str, float]]) -> Figure:
    """The training and validation losses by epoch."""
    figure, axes = _panels(_WIDTH, 2.4, 1)
    for split, colour in ("training", GREY), ("validation", BLUE):
        losses = np.array([row[f"{split}_loss"] for row in history], float)
        axes.plot([row["epoch"] for row in history], losses, "o-", color=colour, label=split)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.legend()
    return figure
