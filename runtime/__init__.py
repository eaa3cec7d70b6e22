"""Loads and runs compiled modules. Needs neither TVM nor ONNX."""
