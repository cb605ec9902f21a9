"""What `compare` returns."""

from typing import Any

from drem_tf.errors import InputError, suggest
from drem_tf.report import comparison


class Comparison(dict[str, Any]):
    """The content of comparison.json, which prints briefly and gives a DataFrame and a plot."""

    def __repr__(self) -> str:
        measure = self._measure(None)
        width = max(map(len, measure["rows"]))
        lines = [f"{measure['title']}, and 95% intervals of the lead over {self['reference']}"]
        for name, row in measure["rows"].items():
            lead = "" if name == self["reference"] else comparison.interval(row)
            lines.append(f"{name:{width}}  {row['mean']:.4f}  {lead}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self.table().to_html(float_format="{:.4f}".format)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def table(self, measure: str | None = None) -> Any:
        """A DataFrame with a row for each method and formula.

        Args:
            measure: A key of `self["measures"]`. By default the feedback GAUC, if there is feedback.

        Returns:
            The `mean` over tasks, the `lead` over the first method with its 95% interval from `low` to
            `high`, and each task's own value.
        """
        import pandas as pd

        def flat(row: dict[str, Any]) -> list[float]:
            return [row["mean"], row["lead"], *row["interval"], *row["tasks"].values()]

        rows = self._measure(measure)["rows"]
        columns = ["mean", "lead", "low", "high", *self["config"]["tasks"]]
        return pd.DataFrame(map(flat, rows.values()), list(rows), columns, float)

    def plot(self, measure: str | None = None) -> Any:
        """A Matplotlib figure of each method's lead over the first, with its interval.

        Args:
            measure: As for `table`.
        """
        from drem_tf.report import figures

        chosen = self._measure(measure)
        rows = [
            (name, row["lead"], (row["interval"][1] - row["interval"][0]) / 2)
            for name, row in chosen["rows"].items()
        ]
        return figures.leads(rows, f"{chosen['title']}: lead over {self['reference']}")

    def _measure(self, name: str | None) -> dict[str, Any]:
        measures = self["measures"]
        if name is not None and name not in measures:
            raise InputError(f"There is no measure {name!r}. {suggest(name, measures)}")
        return measures[name or next(iter(measures))]
