"""A classifier as one ONNX model, which runs without torch. docs/export.md describes it."""
