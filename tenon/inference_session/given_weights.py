"""Weights that an application puts in its options with `add_initializer`, in the place of the file's.

ONNX Runtime's options have no method that gives them back. So ONNX Runtime is handed a model that only returns an empty
weight of each name, and whatever comes back with another shape was given.
"""

from __future__ import annotations

import contextlib
import ctypes
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenon.errors import InputError

PROBE_DATA = "probe.data"
_WRITING_FILES = {"optimized_model_filepath": "", "enable_profiling": False}


@dataclass(frozen=True)
class GivenWeight:
    """In the terms of a TensorProto."""

    data_type: int
    dims: tuple[int, ...]
    raw_data: bytes = field(repr=False)


def is_onnx_runtimes(options: Any) -> bool:
    return any(kind.__module__.startswith("onnxruntime.") for kind in type(options).__mro__)


def given_weights(options: Any, probe: bytes) -> dict[str, GivenWeight]:
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession  # Its public name may be Tenon's.

    with tempfile.TemporaryDirectory() as folder, _writing_no_files(options):
        Path(folder, PROBE_DATA).write_bytes(b"\0")
        (path := Path(folder, "probe.onnx")).write_bytes(probe)
        try:
            session = InferenceSession(path, options, ["CPUExecutionProvider"])
            values = session.run_with_ort_values(None, {})
        except Exception as error:  # Its exceptions have no narrower base.
            raise InputError(
                "the options hold something that Tenon cannot read, such as weights from add_external_initializers. "
                f"Give those with add_initializer, or leave them in files beside the model. ONNX Runtime says: {error}"
            ) from None
    return {
        output.name: GivenWeight(x.element_type(), tuple(x.shape()), ctypes.string_at(x.data_ptr(), size))
        for output, x in zip(session.get_outputs(), values, strict=True)
        if output.name != PROBE_DATA and (size := x.tensor_size_in_bytes())
    }


@contextlib.contextmanager
def _writing_no_files(options: Any) -> Iterator[None]:
    before = {name: getattr(options, name) for name in _WRITING_FILES}
    try:
        for name, value in _WRITING_FILES.items():
            setattr(options, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(options, name, value)
