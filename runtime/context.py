"""One C context, and the passing of NumPy arrays through it. It serves one call at a time."""

import ctypes
import difflib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenon.errors import InputError
from tenon.runtime.dim_names import DimNames
from tenon.runtime.manifest import DTYPE_CODES, MAX_RANK, TensorInfo
from tenon.runtime.native import TENSOR_DEFAULT, Library, Tensor, address

Shape = tuple[int, ...]

_ABSENT = object()


class Context:
    def __init__(self, library: Library, threads: int, seed: int) -> None:
        self._library = library
        self._handle = library.create_context(self, threads, seed)
        self.threads: int = library.thread_count(self._handle)

        manifest = library.manifest
        inputs, outputs = (Tensor * len(manifest.inputs))(), (Tensor * len(manifest.outputs))()
        # Each element keeps its array alive.
        self._inputs = list(zip(manifest.inputs, inputs, strict=True))
        self._outputs = list(zip(manifest.outputs, outputs, strict=True))
        self._arguments = (self._handle, ctypes.addressof(inputs), len(inputs), ctypes.addressof(outputs), len(outputs))
        for info, tensor in self._inputs:
            tensor.dtype = DTYPE_CODES[info.dtype]

        # What the structs now describe. An input's None stands for its default, an output's for "depends on the data".
        self._input_shapes: list[Shape | None] | None = None
        self._output_shapes: list[Shape | None] = []

    def run(self, feeds: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        arrays = []  # Keeps converted copies alive during the call.
        shapes: list[Shape | None] = []
        for info, tensor in self._inputs:
            array: Any = feeds.get(info.name, _ABSENT)
            if array is _ABSENT:
                if not info.optional:
                    raise self._wrong_names(feeds)
                tensor.data = None
                shapes.append(None)
                continue
            if type(array) is not np.ndarray or array.dtype is not info.dtype or not _is_plain(array):
                array = _convert(array, info)
            tensor.data = address(array)
            arrays.append(array)
            shapes.append(array.shape)
        if len(arrays) != len(feeds):
            raise self._wrong_names(feeds)
        if shapes != self._input_shapes:
            self._describe(shapes)

        results: dict[str, Any] = {}
        borrows = False
        for (info, tensor), shape in zip(self._outputs, self._output_shapes, strict=True):
            # Without an array, the runtime finds the memory, or else says which node needed it.
            array = results[info.name] = None if shape is None else _empty(info, shape)
            arrays.append(array)
            if array is not None:
                tensor.data = address(array)
                continue
            tensor.data, borrows = None, True
            if shape is not None:
                self._input_shapes = None  # Borrowing changes the struct, so the next run describes it again.
        if self._library.run(*self._arguments):
            raise self._failure()
        if borrows:
            self._copy_borrowed_outputs(results)
        return results

    def _describe(self, shapes: list[Shape | None]) -> None:
        """Puts new input shapes into the structs, and finds the output shapes that follow."""
        self._input_shapes = None
        for (_, tensor), shape in zip(self._inputs, shapes, strict=True):
            tensor.flags = TENSOR_DEFAULT if shape is None else 0
            if shape is not None:
                tensor.rank = len(shape)
                tensor.shape[: len(shape)] = shape[:MAX_RANK]  # The runtime refuses a higher rank.
        if self._library.output_shapes(*self._arguments):
            raise self._failure()
        self._output_shapes = []
        for info, tensor in self._outputs:
            shape = tuple(tensor.shape[: tensor.rank])
            tensor.flags = 0
            self._output_shapes.append(None if -1 in shape else shape)
            tensor.capacity = 0 if -1 in shape else math.prod(shape) * info.dtype.itemsize
        self._input_shapes = shapes

    def _copy_borrowed_outputs(self, results: dict[str, Any]) -> None:
        for (info, tensor), expected in zip(self._outputs, self._output_shapes, strict=True):
            if expected is None or results[info.name] is None:
                shape = tuple(tensor.shape[: tensor.rank])
                array = results[info.name] = _empty(info, shape)
                if array is None:
                    raise InputError(f"not enough memory for output {info.name!r} of shape {list(shape)}")
                ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)

    def _failure(self) -> InputError:
        message = self._library.last_error(self._handle).decode(errors="replace")
        return InputError(DimNames(self._library.manifest).text(message))

    def _wrong_names(self, feeds: Mapping[str, Any]) -> InputError:
        manifest = self._library.manifest
        inputs = DimNames(manifest).tensors(manifest.inputs)
        names = [info.name for info in inputs]
        problems = []
        for name in feeds:
            if name not in names:
                near = difflib.get_close_matches(str(name), names, n=1)
                problems.append(f"unknown input {name!r}" + (f" (did you mean {near[0]!r}?)" if near else ""))
        problems += [f"missing input {info.name!r}" for info in inputs if not info.optional and info.name not in feeds]
        required = [str(info) for info in inputs if not info.optional]
        return InputError(
            f"{_first_few(problems, '; ')}. The model expects {_first_few(required, ', ') or 'no inputs'}"
        )


def _first_few(items: list[str], separator: str, limit: int = 8) -> str:
    return separator.join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")


def _is_plain(array: NDArray[Any]) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def _empty(info: TensorInfo, shape: Shape) -> NDArray[Any] | None:
    try:
        return np.empty(shape, info.dtype)
    except (MemoryError, ValueError):
        return None


def _convert(value: Any, info: TensorInfo) -> NDArray[Any]:
    """A dense, aligned array in native byte order. Only Python numbers and lists, having no dtype, are ever cast."""
    try:
        array = np.asarray(value)
        if type(value) in (bool, int, float, list, tuple) and _holds(info.dtype, array):
            array = np.asarray(value, info.dtype)
        if array.dtype.name != info.dtype.name:
            raise InputError(f"input {info.name!r} has dtype {array.dtype.name}, expected {info.dtype.name}")
        return np.require(array, info.dtype, ("C", "A", "E"))
    except (TypeError, ValueError, OverflowError, MemoryError, RuntimeError) as error:
        raise InputError(f"input {info.name!r} cannot be read as an array of {info.dtype.name}: {error}") from error


def _holds(dtype: np.dtype[Any], array: NDArray[Any]) -> bool:
    """Whether Python values of the array's kind have a meaning as this dtype."""
    accepted = {"b": "b", "i": "iu", "u": "iu"}.get(dtype.kind, "iuf")
    return array.size == 0 or array.dtype.kind in accepted
