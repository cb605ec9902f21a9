"""The few lines with which a command ends. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from drem_tf.noise import NoiseModel, drift
from drem_tf.report import comparison, decision, findings, formats

_COLUMNS = 8  # tasks side by side, which fit in 80 characters
_COLOURS = {"good": "green", "unsure": "yellow", "bad": "red"}


def summary(results: findings.Results) -> Group:
    """The report's first screen: each task against production, then the findings and the verdict."""
    on_feedback = decision.on_feedback(results)
    header = ["task", "production", "model", "change, 95%"]
    header += ["limit", "forecast, 95%"] if on_feedback else []
    rows = [
        [
            row.name,
            formats.number(row.production),
            formats.number(row.model),
            formats.signed(row.change) + (f" ±{row.margin:.4f}" if row.change is not None else ""),
            row.limit,
            "{} ({})".format(*row.forecast_texts).removesuffix(" ()"),
        ][: len(header)]
        for row in decision.rows(results)
    ]
    evaluation, verdict = results["evaluation"], results["verdict"]
    title = evaluation["measures"][decision.measure(results)]["title"]
    title += f", {evaluation['requests']:,} test requests"
    table = _table(title, header, rows[:-1], wrapping=header[4:])
    table.add_row("mean", *map(Text, rows[-1][1:]), style="bold")
    lines = decision.sentences(results)
    if on_feedback:
        k = results["config"]["evaluation"]["top_k"]
        lines.append(f"The forecast is how much each action's rate in the top {k} would change.")
        lines += decision.forecast_notes(results)
    lines += findings.drifted(*findings.noise_models(results), results.get("drift", ())) + verdict["notes"]
    lines += [decision.SIMULATED] * bool(results.get("simulated"))
    headline, tone = decision.headline(results)
    return Group(
        table,
        *map(Text, [*lines, ""]),
        Text(headline, f"bold {_COLOURS[tone]}"),
        *(Text(f"- {reason}") for reason in verdict["reasons"]),
    )


def noise_summary(noise: NoiseModel, earlier: NoiseModel | None = None) -> Group:
    """Each task's noise, then the findings, what has drifted since `earlier`, and the notes."""
    rows = [
        [
            name,
            f"{task.variance:.3f}",
            f"{task.low:.3f} to {task.high:.3f}",
            formats.percent(task.flip_share),
            formats.signed(task.bias.value if task.bias else None, 2),
            findings.SOURCES[task.source],
        ]
        for name, task in noise.tasks.items()
    ]
    header = ["task", "variance", "90% interval", "pairs flipped", "bias", "from"]
    lines = [*findings.noisiest(noise), *findings.drifted(noise, earlier)]
    lines += [
        f"{d.task}: {change}" for d in (drift(earlier, noise) if earlier else ()) for change in d.changes
    ]
    lines += [*noise.notes, *findings.task_notes(noise)]
    return Group(_table("Noise on the logit scale", header, rows), *map(Text, lines))


def comparison_summary(results: comparison.Results) -> Group:
    """The first headline measure by task, then the leads on each of those, then the other measures' means."""
    headlines = comparison.headlines(results)
    tasks, tables, main = list(results["config"]["tasks"]), [], headlines[0]
    for start in range(0, len(tasks), _COLUMNS):
        part = tasks[start : start + _COLUMNS]
        rows = [
            [name, *(formats.number(row["tasks"][t]).lstrip("0") for t in part)]
            for name, row in main["rows"].items()
        ]
        tables.append(_table(main["title"], ["", *part], rows))
    for measure in headlines:
        rows = [
            [name, formats.number(row["mean"]), formats.signed(row["lead"]), comparison.interval(row)]
            for name, row in measure["rows"].items()
        ]
        tables.append(_table(measure["title"], ["", "mean", "lead", "95% interval"], rows))
    others = [results["measures"][key] for key in ("ndcg", "hit_rate", "mrr") if key in results["measures"]]
    rows = [
        [
            name,
            *(formats.number(measure["rows"][name]["mean"]) for measure in others),
            formats.number(results["contenders"].get(name, {}).get("seconds"), ".0f"),
        ]
        for name in main["rows"]
    ]
    tables.append(_table("Other measures", ["", *(m["title"] for m in others), "seconds to train"], rows))
    return Group(*tables, *map(Text, comparison.findings(results)))


def _table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], wrapping: Sequence[str] = ()
) -> Table:
    table = Table(
        title=f"\n{title}",
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    table.add_column(header[0], overflow="fold")
    for name in header[1:]:
        table.add_column(name, justify="right", no_wrap=name not in wrapping)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
