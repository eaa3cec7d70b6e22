"""Reads an ONNX model from a path, bytes or a proto, and says what a file is when it is not one."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from tenon.errors import ModelError

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
_PYTORCH = "convert it with torch.onnx.export"
_TENSORFLOW = "convert it with tf2onnx"
_OTHER_FORMATS = (  # an offset, the bytes found there, and what they mean
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"PK\x03\x04", f"a zip archive; if it is a PyTorch checkpoint, {_PYTORCH}"),
    (0, b"\x80\x02", f"a Python pickle; if it is a PyTorch checkpoint, {_PYTORCH}"),
    (0, b"\x89HDF", f"an HDF5 file; if it is a Keras model, {_TENSORFLOW}"),
    (4, b"TFL3", f"a TFLite model; {_TENSORFLOW}"),
)


@dataclass(frozen=True)
class LoadedModel:
    proto: onnx.ModelProto
    path: Path | None = None
    """Where it came from, which is where its external data is looked for."""

    @property
    def name(self) -> str:
        return self.path.stem if self.path else self.proto.graph.name or "model"


def load_model(source: ModelSource) -> LoadedModel:
    """External data stays on disk until `tensors.to_array` asks for it."""
    if isinstance(source, onnx.ModelProto):
        return LoadedModel(_checked(source, "the model"))
    if isinstance(source, bytes | bytearray | memoryview):
        return LoadedModel(_parse_binary(bytes(source), "the model"))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is not a regular file")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    parse = _parse_text if path.suffix in _TEXT_SUFFIXES else _parse_binary
    return LoadedModel(parse(data, str(path)), path)


def _parse_binary(data: bytes, what: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{what} is empty")
    for offset, magic, meaning in _OTHER_FORMATS:
        if data.startswith(magic, offset):
            raise ModelError(f"{what} is not an ONNX model but {meaning}")
    try:
        return _checked(onnx.ModelProto.FromString(data), what)
    except DecodeError:
        raise ModelError(f"{what} is not an ONNX model, or is truncated or damaged") from None


def _parse_text(data: bytes, what: str) -> onnx.ModelProto:
    try:
        return _checked(onnx.parser.parse_model(data.decode()), what)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(f"{what} is not valid ONNX text: {detail[:400]}") from None


def _checked(proto: onnx.ModelProto, what: str) -> onnx.ModelProto:
    if not proto.HasField("graph"):
        raise ModelError(f"{what} holds no ONNX graph; if it is a TensorFlow model, {_TENSORFLOW}")
    if not proto.graph.output:
        raise ModelError(f"{what} has no outputs")
    return proto
