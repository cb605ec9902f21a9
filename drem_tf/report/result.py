"""A model's results as an object for Python and notebooks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from drem_tf.report import decision, page

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class ModelResult:
    """The gate's verdict on a model, and the measurements behind it. A notebook shows it as a table.

    The methods that give a DataFrame need pandas.

    Attributes:
        results: The content of metrics.json, which docs/report.md describes.
    """

    results: dict[str, Any]

    @property
    def accepted(self) -> bool:
        """Whether the gate accepted the model."""
        return self.results["verdict"]["accepted"]

    @property
    def reasons(self) -> list[str]:
        """Why the gate refused the model, a sentence each; empty if it did not."""
        return self.results["verdict"]["reasons"]

    def table(self) -> Any:
        """The report's first table, as a pandas DataFrame with a row for each task and one for their mean.

        Returns:
            The task's `weight` and `max_loss`; the GAUCs of `production` and of the `model`; their difference
            `change`, with its 95% interval from `low` to `high`; and the `forecast` of the relative change in
            the task's rate in the top k, with its interval from `forecast_low` to `forecast_high`.
        """
        rows = []
        for row in decision.rows(self.results):
            change, low, high = ((row.forecast or {}).get(key) for key in ("change", "low", "high"))
            forecast = {"forecast": change, "forecast_low": low, "forecast_high": high}
            rows.append(_values(row) | {"max_loss": row.max_loss} | forecast)
        return _frame(rows).set_index("task").astype(float)

    def slices(self) -> Any:
        """A DataFrame with the GAUCs of `table` for each `column` and `value` of `evaluation.slices`."""
        return _frame(
            [
                {"column": part["column"], "value": part["value"], "users": part["users"], **_values(row)}
                for part in self.results["evaluation"]["slices"]
                for row in decision.rows(self.results, part["measures"])
            ]
        )

    def history(self) -> Any:
        """The training and validation losses, as a DataFrame with a row for each epoch."""
        return _frame(self.results["history"])

    def drift(self) -> Any:
        """A DataFrame of the figures that `evaluate` compared with those at training, and which `changed`."""
        return _frame(self.results.get("drift", []))

    def plot(self) -> "Figure":
        """Each task's change against production with its interval, as a Matplotlib figure."""
        from drem_tf.report import figures

        rows = [(row.name, row.change, row.margin) for row in decision.rows(self.results)]
        return figures.leads(rows, f"GAUC over {decision.production(self.results)}, with 95% interval")

    def __repr__(self) -> str:
        lines = [decision.headline(self.results)[0], *decision.sentences(self.results)[:1], *self.reasons]
        return f"<{type(self).__name__}: {' '.join(lines)}>"

    def _repr_html_(self) -> str:
        return page.render_summary(self.results)


def _values(row: decision.Row) -> dict[str, Any]:
    low = high = None
    if row.change is not None and row.margin is not None:
        low, high = row.change - row.margin, row.change + row.margin
    gaucs = {"production": row.production, "model": row.model, "change": row.change, "low": low, "high": high}
    return {"task": row.task or row.name, "weight": row.weight, **gaucs}


def _frame(rows: list[dict[str, Any]]) -> Any:
    import pandas  # Only these methods need it, so it is no dependency of the package.

    return pandas.DataFrame(rows)
