"""Files in and out: where they live, their formats, and the text of their cells. No TensorFlow."""
