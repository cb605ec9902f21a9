"""What people read: report.html, the noise report and the terminal's summary. Needs no TensorFlow."""

from drem_tf.report.judgement import Judgement
from drem_tf.report.page import render, render_comparison, render_noise

__all__ = ["Judgement", "render", "render_comparison", "render_noise"]
