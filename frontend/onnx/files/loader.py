"""Reads an ONNX model from a path, bytes or a proto, and says what a file is when it is not one."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from tenon.errors import ModelError
from tenon.frontend.onnx.files import external_data, hub
from tenon.runtime.files import MODEL, note_read, text_of

_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
_MAX_PROTOBUF_BYTES = 2**31 - 1
_MAX_BRACKETS = 200
_TEXT_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[(){}]')
"""Strings and comments are matched so that the brackets in them are not."""
_SNIFFED_BYTES = 512
_PYTORCH = "convert it with torch.onnx.export"
_TENSORFLOW = "convert it with tf2onnx"
_OTHER_FORMATS = (  # an offset, the bytes found there, and what they mean
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (
        0,
        b"PK\x03\x04",
        f"a zip archive; if Tenon made it, name it *.tenon, and if PyTorch did, {_PYTORCH}",
    ),
    (0, b"\x80\x02", f"a Python pickle; if it is a PyTorch checkpoint, {_PYTORCH}"),
    (0, b"\x80\x04", f"a Python pickle; if it is a PyTorch checkpoint, {_PYTORCH}"),
    (0, b"GGUF", "a GGUF file; export the original model to ONNX"),
    (8, b'{"', f"a safetensors file, which holds only weights; load them into the model and {_PYTORCH}"),
    (4, b"ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"),
    (0, b"\x89HDF", f"an HDF5 file; if it is a Keras model, {_TENSORFLOW}"),
    (4, b"TFL3", "a TFLite model, which `tenon.compile` takes as it is"),
)


@dataclass(frozen=True)
class LoadedModel:
    proto: onnx.ModelProto
    path: Path | None = None
    """Where it came from, which is where its external data is looked for."""

    @property
    def name(self) -> str:
        return self.path.stem if self.path else self.proto.graph.name or "model"


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | LoadedModel


def load_model(source: ModelSource) -> LoadedModel:
    """External data stays on disk until `tensors.to_array` asks for it."""
    if isinstance(source, LoadedModel):
        return source
    if isinstance(source, onnx.ModelProto):
        return LoadedModel(_checked(source, "the model"))
    if isinstance(source, bytes | bytearray | memoryview):
        return LoadedModel(_parse_binary(bytes(source), "the model"))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not hub.is_address(source):
        return _load_file(Path(source))
    file = hub.HubFile.parse(source)
    model = _load_file(path := file.download())
    for location in external_data.locations(model.proto):
        file.beside(path, location).download()
    return model


def _load_file(path: Path) -> LoadedModel:
    try:
        if (path / "saved_model.pb").is_file():
            raise ModelError(f"{path} is not an ONNX model but a TensorFlow SavedModel; {_TENSORFLOW}")
        note_read(path, MODEL)
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _MAX_PROTOBUF_BYTES:
                _refuse_other_formats(file.read(_SNIFFED_BYTES), str(path))
                raise ModelError(f"{path} is over 2 GB, which no ONNX file can be; save its weights as external data")
            data = file.read()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    parse = _parse_text if path.suffix.lower() in _TEXT_SUFFIXES else _parse_binary
    return LoadedModel(parse(data, str(path)), path)


def _refuse_other_formats(data: bytes, what: str) -> None:
    if not data:
        raise ModelError(f"{what} is empty")
    for offset, magic, meaning in _OTHER_FORMATS:
        if data.startswith(magic, offset):
            raise ModelError(f"{_is_not_a_model(what)} but {meaning}")


def _is_not_a_model(what: str) -> str:
    """A file with TFLite's suffix comes here if it lacks TFLite's mark."""
    return f"{what} is not {'a TFLite' if what.lower().endswith('.tflite') else 'an ONNX'} model"


def _parse_binary(data: bytes, what: str) -> onnx.ModelProto:
    try:
        return _checked(onnx.ModelProto.FromString(data), what)
    except DecodeError:
        failure = ModelError(f"{_is_not_a_model(what)}, or is truncated or damaged")
        if what.endswith(".pb"):
            failure = ModelError(f"{failure}; if it is a TensorFlow model, {_TENSORFLOW}")
    except ModelError as error:
        failure = error
    # Only now, since a valid model may hold any bytes near its start.
    _refuse_other_formats(data, what)
    if all(byte >= ord(" ") or byte in b"\t\r\n" for byte in data[:_SNIFFED_BYTES]):
        raise ModelError(f"{_is_not_a_model(what)} but text; name ONNX's text syntax *.onnxtxt, and Tenon's IR *.mlir")
    raise failure


def _parse_text(data: bytes, what: str) -> onnx.ModelProto:
    _refuse_other_formats(data, what)
    try:
        return _checked(onnx.parser.parse_model(_plain_text(data)), what)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError, DecodeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(f"{what} is not valid ONNX text: {detail[:400]}") from None


def _plain_text(data: bytes) -> str:
    """The text as ONNX's parser can take it. That parser stops at a NUL, and recurses on brackets."""
    text = text_of(data)
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    depth = 0
    for token in _TEXT_BRACKETS.findall(text):
        depth = max(0, depth + (token in ("(", "{")) - (token in (")", "}")))
        if depth > _MAX_BRACKETS:
            raise ValueError(f"its brackets are nested more than {_MAX_BRACKETS} deep")
    return text


def _checked(proto: onnx.ModelProto, what: str) -> onnx.ModelProto:
    if not proto.HasField("graph"):
        if what.lower().endswith(".tflite"):
            raise ModelError(f"{_is_not_a_model(what)}, or is truncated or damaged")
        raise ModelError(f"{what} holds no ONNX graph; if it is a TensorFlow model, {_TENSORFLOW}")
    if not proto.graph.output:
        raise ModelError(f"{what} has no outputs")
    return proto
