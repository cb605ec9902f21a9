"""What the page and the terminal say about comparison.json."""

from typing import Any

from drem_tf.report import formats

Results = dict[str, Any]

HEADLINES = ("feedback_gauc", "feedback_gauc_estimated_noise", "gauc_estimated_noise")


def outcome(row: dict[str, Any]) -> str:
    low, high = row["interval"]
    return formats.outcome((low + high) / 2, (high - low) / 2)


def interval(row: dict[str, Any]) -> str:
    return " to ".join(map(formats.signed, row["interval"]))


def findings(results: Results) -> list[str]:
    """Who has the highest value of each headline measure, and whether that beats the reference."""
    sentences, reference = [], results["reference"]
    for measure in filter(None, map(results["measures"].get, HEADLINES)):
        name, row = max(measure["rows"].items(), key=lambda item: item[1]["mean"])
        sentence = f"{measure['title']}: {name} is highest, at {row['mean']:.4f}"
        if name != reference:
            relation = "ahead of" if outcome(row) == "ahead" else "level with"
            sentence += f", {relation} {reference} ({formats.signed(row['lead'])}; {interval(row)})"
        sentences.append(f"{sentence}.")
    return sentences
