"""Goes once the evaluator writes through drem_tf.io.files."""

from drem_tf.io.files import write as write
