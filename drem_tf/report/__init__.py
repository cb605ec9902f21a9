"""What people read: report.html, the noise report and the terminal's summary. Needs no TensorFlow.

`decision`, `findings` and `comparison` word the results. `page` (with `templates/` and `figures`), `terminal`
and `result` lay those words out for a browser, a terminal and a notebook.
"""

from drem_tf.report.page import render, render_comparison, render_noise
from drem_tf.report.result import ModelResult

__all__ = ["ModelResult", "render", "render_comparison", "render_noise"]
