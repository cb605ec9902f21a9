"""The answer to "should we launch?", which the report's first screen and the terminal both give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drem_tf.report import formats

Results = Mapping[str, Any]

SIMULATED = "These logs are simulated, so the results say nothing about real users."
# Why a task has no forecast, by the `reason` in metrics.json.
NO_FORECAST = {
    "no label": "there is no label",
    "no heads": "no heads were given",
    "too few positives": "the test requests hold too little feedback",
    "negative feedback": "feedback below 0 has no rate",
    "too few users": "the test requests come from too few users",
    "mostly never shown": "most of one ranker's top items were never shown",
    "every item is in the top": "no request has more items than evaluation.top_k",
}
# This many 95% margins make about three standard errors.
_STRICT_MARGINS = 1.5
# With fewer users than this, a slice's loss is too unsteady to list.
_MIN_USERS = 10


@dataclass(frozen=True)
class Row:
    """The model against production on one task or, with no `task`, on their weighted mean.

    `production` and `model` are GAUCs, and `change` is their difference, with the 95% `margin`. A value that
    is undefined is None. `forecast` is the task's entry in metrics.json.
    """

    task: str | None
    weight: float | None
    production: float | None
    model: float | None
    change: float | None
    margin: float | None
    max_loss: float | None = None
    limit_held: bool | None = None
    forecast: Mapping[str, Any] | None = None

    @property
    def name(self) -> str:
        if self.task is None:
            return "weighted mean"
        return f"{self.task} (avoid)" if self.weight and self.weight < 0 else self.task

    @property
    def outcome(self) -> str:
        """Whether the model is "ahead", "behind" or, within chance, "level"."""
        return formats.outcome(self.change, self.margin)

    @property
    def strict_outcome(self) -> str:
        """The outcome when this row is one of many, some of which would pass a 95% margin by luck."""
        return formats.outcome(self.change, _STRICT_MARGINS * (self.margin or 0))

    @property
    def limit(self) -> str:
        """The task's limit and whether it held. It is borderline if only chance excuses the loss."""
        if self.max_loss is None:
            return formats.DASH if self.task else ""
        within = (self.change or 0) >= -self.max_loss
        words = {True: "held" if within else "borderline", False: "broken", None: "unchecked"}
        return f"{-self.max_loss + 0.0:g} {words[self.limit_held]}"

    @property
    def forecast_texts(self) -> tuple[str, str]:
        """The forecast change, and its interval."""
        if not self.forecast or self.forecast["change"] is None:
            return formats.DASH if self.task else "", ""
        change, low, high = (formats.signed(100 * self.forecast[key], 1) for key in ("change", "low", "high"))
        return f"{change}%", f"{low} to {high}"

    @property
    def forecast_outcome(self) -> str:
        """`outcome` for the forecast. For a task to avoid, a fall is "ahead"."""
        if not self.forecast or self.forecast["change"] is None or not self.weight:
            return "level"
        change = self.forecast["change"]
        return formats.outcome(change if self.weight > 0 else -change, self.forecast["high"] - change)


def on_feedback(results: Results) -> bool:
    """Whether the verdict rests on real feedback, and not on agreement with the predictions."""
    return results["verdict"]["measure"] == "feedback_gauc"


def measure(results: Results) -> str:
    """The measure of the main table. A logged production score has no value under added noise."""
    name, production = results["verdict"]["measure"], results["verdict"]["production"]
    return name if production in results["evaluation"]["measures"][name]["values"] else "gauc_sd_0"


def production(results: Results) -> str:
    """What stands for production, in words."""
    name, data = results["verdict"]["production"], results["config"]["data"]
    if name == "baseline":
        return "production's formula" if data["formula"] else "production's logged score"
    return f"the {results['evaluation']['scorers'][name]}"


def rows(results: Results, measures: Results | None = None) -> list[Row]:
    """A row for each task, then one for the mean, from the test set's `measures` or from a slice's."""
    found = (measures or results["evaluation"]["measures"])[measure(results)]
    rival = results["verdict"]["production"]
    ours, theirs, lead = found["values"]["model"], found["values"][rival], found["leads"][rival]
    checks = results["verdict"]["checks"]
    held = {check["task"]: check["passed"] for check in checks if check["kind"] == "limit"}
    tasks = [
        Row(
            name,
            task["weight"],
            theirs["tasks"][name],
            ours["tasks"][name],
            lead["tasks"][name],
            lead["task_margins"][name],
            max_loss=task["max_loss"],
            limit_held=held.get(name),
            forecast=results["evaluation"]["forecast"][name],
        )
        for name, task in results["config"]["tasks"].items()
    ]
    return [*tasks, Row(None, None, theirs["mean"], ours["mean"], lead["mean"], lead["margin"])]


def headline(results: Results) -> tuple[str, str]:
    """The advice in a sentence, and its tone: "good", "unsure" or "bad"."""
    verdict, (*tasks, mean), rival = results["verdict"], rows(results), production(results)
    if verdict.get("forced"):
        return "Refused, but published with --force.", "bad"
    if not verdict["accepted"]:
        return "Do not launch: the gate refused the model.", "bad"
    if not on_feedback(results):
        advice = "The gate accepted the model, but without feedback the logs cannot say whether to launch."
        return advice, "unsure"
    launch = f"Launch an online test: the gate accepted the model, and it beats {rival}"
    if mean.outcome == "ahead":
        return f"{launch}.", "good"
    # One rare task can make the mean uncertain, however clear the others are.
    wins = [row.task for row in tasks if row.weight and row.strict_outcome == "ahead"]
    if wins and (mean.change or 0) > 0 and not any(row.weight and row.outcome == "behind" for row in tasks):
        return f"{launch} on {formats.listed(wins, 3)}.", "good"
    advice = f"No case to launch yet: the gate accepted the model, but it is not shown to beat {rival}."
    return advice, "unsure"


def sentences(results: Results) -> list[str]:
    """The main table in words: the mean, the tasks that move, the incumbent and the slices."""
    *tasks, mean = rows(results)
    if mean.change is None:
        return []
    basis = "On real feedback" if on_feedback(results) else "In agreement with the predictions"
    found = [f"{basis}, the model is {_against(production(results), mean.change, mean.margin)}."]
    moved = {word: [row.task for row in tasks if row.outcome == word] for word in ("ahead", "behind")}
    if len(tasks) > 1 and any(moved.values()):
        ahead, behind = (formats.listed(names) or "no task" for names in moved.values())
        found.append(f"Beyond chance, it is ahead on {ahead}, and behind on {behind}.")
    lead = results["evaluation"]["measures"][measure(results)]["leads"].get("incumbent")
    if lead and results["verdict"]["rival"] == "incumbent":
        found.append(f"It is {_against('the incumbent model', lead['mean'], lead['margin'])}.")
    # A task that is behind everywhere has been named already.
    parts = [part for part, row in losses(results) if row.task not in moved["behind"]]
    if losing := list(dict.fromkeys(f"{part['column']} is {part['value'][:60]!r}" for part in parts)):
        found.append(f"It loses where {formats.listed(losing, 3)}.")
    return found


def forecast_notes(results: Results) -> list[str]:
    """How far the forecast rests on items that were never shown, and why some tasks have none."""
    forecasts, notes = results["evaluation"]["forecast"], []
    shares = [each["unshown_share"] for each in forecasts.values() if each["change"] is not None]
    if max(shares, default=0) >= 0.005:  # Less would be written as 0%.
        notes.append(f"{formats.percent(max(shares))} of the forecast rests on items that were never shown.")
    for reason, words in NO_FORECAST.items():
        if tasks := [name for name, each in forecasts.items() if each["reason"] == reason]:
            subject = "" if len(tasks) == len(forecasts) else f" for {formats.listed(tasks)}"
            notes.append(f"There is no forecast{subject}, as {words}.")
    return notes


def losses(results: Results) -> list[tuple[Results, Row]]:
    """The slices in which the model is behind production beyond chance, the largest loss first."""
    found = []
    for part in results["evaluation"]["slices"]:
        users = part["measures"][measure(results)]["users"]
        *tasks, mean = rows(results, part["measures"])
        if mean.outcome == "behind" and part["users"] >= _MIN_USERS:
            found.append((part, mean))
        for row in tasks if len(tasks) > 1 else ():
            sure = row.strict_outcome == "behind"
            if sure and users[row.task] >= _MIN_USERS and (row.weight or row.max_loss is not None):
                found.append((part, row))
    return sorted(found, key=lambda loss: (loss[1].task is not None, loss[1].change))


def _against(rival: str, change: float | None, margin: float | None) -> str:
    relations = {"ahead": "ahead of", "behind": "behind", "level": "level with"}
    size = f"{formats.signed(change)}\xa0±\xa0{formats.number(margin)} in mean GAUC"
    return f"{relations[formats.outcome(change, margin)]} {rival} ({size})"
