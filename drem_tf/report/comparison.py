"""What the page and the terminal say about comparison.json."""

from typing import Any

from drem_tf.report import decision, formats

Results = dict[str, Any]

_HEADLINES = ("feedback_gauc", "feedback_gauc_estimated_noise", "gauc_estimated_noise")


def headlines(results: Results) -> list[dict[str, Any]]:
    """The measures that matter most, of those that were taken. Feedback comes first."""
    return [results["measures"][name] for name in _HEADLINES if name in results["measures"]]


def outcome(row: dict[str, Any]) -> str:
    """Whether a row's method is "ahead" of the reference, "behind" it or "level" with it."""
    low, high = row["interval"]
    return formats.outcome((low + high) / 2, (high - low) / 2)


def interval(row: dict[str, Any]) -> str:
    return " to ".join(map(formats.signed, row["interval"]))


def findings(results: Results) -> list[str]:
    """Who has the highest value of each headline measure, and whether that beats the reference."""
    sentences, reference = [], results["reference"]
    for measure in headlines(results):
        name, row = max(measure["rows"].items(), key=lambda item: item[1]["mean"])
        sentence = f"{measure['title']}: {name} is highest, at {row['mean']:.4f}"
        if name != reference:
            relation = "ahead of" if outcome(row) == "ahead" else "level with"
            sentence += f", {relation} {reference} ({formats.signed(row['lead'])}; {interval(row)})"
        sentences.append(f"{sentence}.")
    if searched := results.get("searched"):
        weights = ", ".join(f"{task} {weight:.3g}" for task, weight in searched["weights"].items())
        sentences.append(
            f"The searched formula is the {searched['form'].replace('_', ' ')}, weighing {weights}."
        )
    return sentences + [decision.SIMULATED] * bool(results.get("simulated"))
