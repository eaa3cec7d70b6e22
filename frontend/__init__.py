"""Turns models into `nn` graphs."""

from tenon.frontend.importer import import_onnx
from tenon.frontend.node import NeedsConstantsError

__all__ = ["NeedsConstantsError", "import_onnx"]
