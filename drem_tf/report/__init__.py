"""What people read: report.html, the noise report and the terminal's summary. Needs no TensorFlow."""

from drem_tf.report.page import render, render_comparison, render_noise
from drem_tf.report.result import ModelResult

__all__ = ["ModelResult", "render", "render_comparison", "render_noise"]
