"""The default model in forms that need no TensorFlow: ONNX and JSON. docs/export.md describes both."""
