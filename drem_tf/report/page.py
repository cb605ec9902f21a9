"""The HTML pages. Each is one file that opens offline and holds no script."""

import functools
from typing import Any

import jinja2

from drem_tf.noise import NoiseModel, drift
from drem_tf.report import comparison, decision, findings, formats
from drem_tf.version import VERSION

# The entries of metrics.json that only some jobs write.
_OPTIONAL = {"simulated": False, "tuning": {}, "formula": None, "drift": []}


def render(results: findings.Results) -> str:
    """report.html, from the content of metrics.json."""
    return _results_page("report.html", results)


def render_summary(results: findings.Results) -> str:
    """The report's first screen as a piece of HTML with no style of its own, for a notebook."""
    return _results_page("decision.html", results)


def render_noise(noise: NoiseModel, earlier: NoiseModel | None = None) -> str:
    """The noise half of the report alone and, given an `earlier` measurement, what has drifted."""
    return _page("noise_report.html", noise, earlier)


def render_comparison(results: comparison.Results) -> str:
    """The report of `drem compare`, from the content of comparison.json."""
    template = _environment().get_template("comparison.html")
    return template.render(results, results=results, comparison=comparison)


def _results_page(template: str, results: findings.Results) -> str:
    return _page(template, *findings.noise_models(results), **{**_OPTIONAL, **results, "results": results})


def _page(template: str, noise: NoiseModel, earlier: NoiseModel | None, /, **values: Any) -> str:
    shared = {"noise": noise, "earlier": earlier, "noise_drift": drift(earlier, noise) if earlier else []}
    return _environment().get_template(template).render(values | shared)


@functools.cache
def _environment() -> jinja2.Environment:
    # Matplotlib takes a while to import, and the terminal's summary does without it.
    from drem_tf.report import figures

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("drem_tf.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = formats.number, formats.signed, formats.percent, formats.brief, formats.weights_option
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters["entry"] = lambda key, mapping: mapping[key]
    environment.globals |= {"decision": decision, "figures": figures, "findings": findings}
    environment.globals |= {"outcome": formats.outcome, "release": VERSION, "zip": zip}
    return environment
