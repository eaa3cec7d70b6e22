"""One C context, and the passing of NumPy arrays through it. It serves one call at a time."""

import ctypes
import difflib
import itertools
import math
import struct
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import empty, ndarray
from numpy.typing import NDArray

from tenon.errors import InputError, TenonError
from tenon.runtime import dlpack
from tenon.runtime.devices import Device, DeviceArray
from tenon.runtime.dim_names import DimNames
from tenon.runtime.manifest import DTYPE_CODES, MAX_RANK, TensorInfo
from tenon.runtime.native import TENSOR_DEFAULT, TENSOR_DEVICE, Library, Tensor, Tensors, address, error_type

Shape = tuple[int, ...]

_ABSENT = object()
_DENSE_AND_ALIGNED = 0x101  # NPY_ARRAY_C_CONTIGUOUS and NPY_ARRAY_ALIGNED
_STRIDE = ctypes.sizeof(Tensor)
# For each rank, writes a tensor's rank, flags, reserved field and shape.
_WRITE_SHAPE = [struct.Struct(f"=iI4x{rank}q").pack_into for rank in range(MAX_RANK + 1)]


class Context:
    """The tensors are written through views of their 64-bit words, which is far quicker than through their fields."""

    def __init__(self, library: Library, device: Device, threads: int, seed: int) -> None:
        self._library, self._device = library, device
        self._handle = library.create_context(self, device, threads, seed)
        self.threads: int = library.thread_count(self._handle)

        manifest = library.manifest
        inputs, outputs = (Tensor * len(manifest.inputs))(), (Tensor * len(manifest.outputs))()
        for info, tensor in zip(manifest.inputs, inputs, strict=True):
            tensor.dtype = DTYPE_CODES[info.dtype]
        self._run = library.bind("run", self._handle, inputs, outputs)
        self._find_output_shapes = library.bind("output_shapes", self._handle, inputs, outputs)
        self._input_words, self._output_words = _words(inputs), _words(outputs)
        self._inputs = [(info.name, info.dtype, n * _STRIDE // 8, info) for n, info in enumerate(manifest.inputs)]
        self._outputs = [(info.name, info.dtype, n * _STRIDE // 8) for n, info in enumerate(manifest.outputs)]
        self._input_tensors, self._output_tensors = inputs, outputs
        self._rank_offsets = range(Tensor.rank.offset, ctypes.sizeof(inputs), _STRIDE)

        ranks = [len(info.shape) for info in manifest.outputs]
        layout = (f"{Tensor.shape.offset}x{rank}q{8 * (MAX_RANK - rank)}x" for rank in ranks)
        self._read_output_dims = struct.Struct("=" + "".join(layout)).unpack_from
        self._output_slices = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(ranks)])]

        # What the structs now describe. An input's None stands for its default, and an output's -1 depends on the data.
        self._input_shapes: list[Shape | None] | None = None
        self._output_shapes: list[Shape] = []

    def run(self, feeds: dict[str, Any]) -> dict[str, NDArray[Any]]:
        words = self._input_words
        arrays = []  # Keeps the inputs alive during the call.
        shapes: list[Shape | None] = []
        for name, dtype, data, info in self._inputs:
            array: Any = feeds.get(name, _ABSENT)
            if (
                type(array) is not ndarray
                or array.dtype is not dtype
                or array.flags.num & _DENSE_AND_ALIGNED != _DENSE_AND_ALIGNED
            ):
                if array is not _ABSENT:
                    if dlpack.device_of(array)[0] != dlpack.CPU:
                        return self._run_on_gpu_tensors(feeds)
                    array = as_input(array, info)
                elif info.optional:
                    words[data] = 0
                    shapes.append(None)
                    continue
                else:
                    raise self._wrong_names(feeds)
            words[data] = address(array)
            arrays.append(array)
            shapes.append(array.shape)
        if len(arrays) != len(feeds):
            raise self._wrong_names(feeds)
        if shapes != self._input_shapes:
            self._describe(shapes)

        words = self._output_words
        results: dict[str, Any] = {}
        borrowed = []
        for (name, dtype, data), shape in zip(self._outputs, self._output_shapes):
            array = None
            if -1 not in shape:
                try:
                    array = empty(shape, dtype)
                except (MemoryError, ValueError):
                    self._input_shapes = None  # Borrowing marks the struct, so the next run describes it again.
            results[name] = array
            if array is None:
                # The runtime finds the memory, or else says which node needed it.
                words[data] = 0
                borrowed.append(data * 8 // _STRIDE)
            else:
                arrays.append(array)
                words[data] = address(array)
                words[data + 1] = array.nbytes
        if status := self._run():
            raise self._failure(status)
        for position in borrowed:
            results[self._outputs[position][0]] = self._copy_output(position)
        return results

    def _run_on_gpu_tensors(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """With any input on the GPU, the outputs stay there."""
        infos = self._library.manifest.inputs
        if set(feeds) - {x.name for x in infos} or any(not x.optional and x.name not in feeds for x in infos):
            raise self._wrong_names(feeds)
        views = [self._view(feeds[info.name], info) if info.name in feeds else None for info in infos]
        self._describe([view.shape if view else None for view in views])
        self._input_shapes = None  # The flags below are not those of a plain run.
        for tensor, view in zip(self._input_tensors, views, strict=True):
            tensor.data = view and view.address
            tensor.flags |= TENSOR_DEVICE if view and view.device[0] != dlpack.CPU else 0
        results: dict[str, Any] = {}
        for (name, dtype, _), tensor, shape in zip(
            self._outputs, self._output_tensors, self._output_shapes, strict=True
        ):
            results[name] = None if -1 in shape else DeviceArray(self._library, self._device, dtype, shape)
            if results[name] is not None:
                tensor.data, tensor.capacity = results[name]._view.address, math.prod(shape) * dtype.itemsize
                tensor.flags = TENSOR_DEVICE
        if status := self._run():
            raise self._failure(status)
        for position, (name, _, _) in enumerate(self._outputs):
            if results[name] is None:  # Its size depends on the data, so it has come by way of the host.
                results[name] = DeviceArray.holding(self._copy_output(position), self._library, self._device)
        return results

    def _view(self, value: Any, info: TensorInfo) -> dlpack.View:
        if (device := dlpack.device_of(value))[0] == dlpack.CPU:
            array = as_input(value, info)
            return dlpack.View(address(array), array.dtype, array.shape, device, array)
        if device != self._device.dlpack:
            place = f"cuda:{device[1]}" if device[0] == dlpack.CUDA else f"a device of DLPack's type {device[0]}"
            raise InputError(f"input {info.name!r} is on {place}, but the session runs on {self._device.name}")
        try:
            view = dlpack.borrow(value, self._library.stream(self._handle))
        except (BufferError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"input {info.name!r} cannot be shared through DLPack: {error}") from error
        if view.dtype != info.dtype:
            raise InputError(f"input {info.name!r} has dtype {view.dtype.name}, expected {info.dtype.name}")
        if not view.bits().flags.c_contiguous:
            raise InputError(f"input {info.name!r} is on the GPU, where it must be contiguous")
        return view

    def memory_stats(self) -> dict[str, int]:
        return self._library.memory_stats(self._handle)

    def time_launches(self, feeds: dict[str, Any], log: NDArray[np.int64]) -> float:
        """Runs with each launch timed into the log, as tenon.h describes at `record_launches`. Returns seconds."""
        try:
            self._library.record_launches(self._handle, log)
            start = time.perf_counter()
            self.run(feeds)
            return time.perf_counter() - start
        finally:
            self._library.record_launches(self._handle, None)

    def _describe(self, shapes: list[Shape | None]) -> None:
        """Puts new input shapes into the structs, and finds the output shapes that follow."""
        self._input_shapes = None
        words = self._input_words
        for offset, shape in zip(self._rank_offsets, shapes, strict=True):
            if shape is None:
                _WRITE_SHAPE[0](words, offset, 0, TENSOR_DEFAULT)
            elif (rank := len(shape)) <= MAX_RANK:
                _WRITE_SHAPE[rank](words, offset, rank, 0, *shape)
            else:
                _WRITE_SHAPE[0](words, offset, rank, 0)  # The runtime refuses it.
        ctypes.memset(self._output_tensors, 0, self._output_words.nbytes)
        if status := self._find_output_shapes():
            raise self._failure(status)
        self._output_shapes = list(map(self._read_output_dims(self._output_words).__getitem__, self._output_slices))
        self._input_shapes = shapes

    def _copy_output(self, position: int) -> NDArray[Any]:
        (name, dtype, _), tensor = self._outputs[position], self._output_tensors[position]
        shape = tensor.shape[: tensor.rank]
        try:
            array: NDArray[Any] = empty(shape, dtype)
        except (MemoryError, ValueError):
            raise InputError(f"not enough memory for output {name!r} of shape {shape}") from None
        ctypes.memmove(address(array), tensor.data, array.nbytes)
        return array

    def _failure(self, status: int) -> TenonError:
        message = self._library.last_error(self._handle).decode(errors="replace")
        return error_type(status)(DimNames(self._library.manifest).text(message))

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


def _words(tensors: Tensors) -> memoryview:
    """Each tensor's first word is its data and the second its capacity: all targets are little-endian."""
    return memoryview(tensors).cast("B").cast("Q") if len(tensors) else memoryview(bytearray())


def as_input(value: Any, info: TensorInfo) -> NDArray[Any]:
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
