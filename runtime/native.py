"""tenon.h through ctypes, and the loading of an artifact's library."""

import ctypes
import functools
import itertools
import os
import platform
import secrets
import sys
import tempfile
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tenon.errors import ArtifactError, InputError, TargetError
from tenon.runtime.artifact import Artifact
from tenon.runtime.manifest import MAX_RANK, Manifest

ABI_VERSION = 1
ERROR_WEIGHTS = 3
TENSOR_DEFAULT = 1

_ARCH_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "armv7l": "armv7", "armv8l": "armv7", "arm": "armv7"}
_OS_ALIASES = {"darwin": "macos", "win32": "windows"}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("capacity", c_uint64),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("flags", c_uint32),
        ("reserved", c_uint32),
        ("shape", c_int64 * MAX_RANK),
    )


Tensors: TypeAlias = "ctypes.Array[Tensor]"


class Options(ctypes.Structure):
    _fields_ = (("struct_size", c_uint32), ("threads", c_int32), ("seed", c_uint64), ("workers", c_void_p))


MEMORY_FIELDS = ("arena_bytes", "scratch_bytes", "bytes_in_use", "peak_bytes", "system_allocations")


class MemoryInfo(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("struct_size", *MEMORY_FIELDS))


_WORD_BYTES = ctypes.sizeof(c_size_t)
# Indexed by an object's address in words, this gives the word after the object's header.
_FIRST_FIELDS = ctypes.cast(object.__basicsize__, ctypes.POINTER(c_size_t))


def _address_from_numpy(array: NDArray[Any]) -> int:
    return array.ctypes.data


def _address_from_header(array: NDArray[Any]) -> int:
    """Reads the field that PyArray_DATA reads, which is part of NumPy's ABI and far quicker than `array.ctypes`."""
    return _FIRST_FIELDS[id(array) // _WORD_BYTES]


def _choose_address_reader() -> Callable[[NDArray[Any]], int]:
    probe = np.empty(1)
    readable = sys.implementation.name == "cpython" and _address_from_header(probe) == probe.ctypes.data
    return _address_from_header if readable else _address_from_numpy


address = _choose_address_reader()


class Library:
    """An artifact's code, loaded and known to suit this machine. It is unloaded with its last reference."""

    def __init__(self, artifact: Artifact) -> None:
        self.manifest = artifact.manifest
        self.weights = artifact.weights
        _check_platform(self.manifest)
        self._handle = _open(artifact.library)
        _at_collection(self, _dlclose, self._handle)

        if self._function("abi_version", c_int32)() != ABI_VERSION:
            raise ArtifactError("the module's library has a newer interface than this Tenon knows: upgrade Tenon")
        missing_feature = self._function("missing_cpu_feature", c_char_p, c_int32)
        if missing := list(itertools.takewhile(bool, map(missing_feature, itertools.count()))):
            raise TargetError(
                f"this CPU lacks {b', '.join(missing).decode()}, which the module needs: it was compiled for target "
                f"'{self.manifest.target}'. Compile the model again on this machine, or for an older target"
            )

        self.last_error = self._function("last_error", c_char_p, c_void_p)
        self.thread_count = self._function("thread_count", c_int32, c_void_p)

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        pointer = _dlsym(self._handle, f"tenon_{name}".encode())
        if not pointer:
            raise ArtifactError(f"the module's library has no function tenon_{name}: compile the model again")
        return ctypes.CFUNCTYPE(result, *parameters)(pointer)

    def bind(self, name: str, context: int, inputs: Tensors, outputs: Tensors) -> Callable[[], int]:
        """`run` or `output_shapes`, with its arguments already converted, which is most of what ctypes costs."""
        function = self._function(name, c_int32)
        function.argtypes = None
        arguments = (ctypes.byref(inputs), len(inputs), ctypes.byref(outputs), len(outputs))
        return functools.partial(function, c_void_p.from_param(context), *arguments)

    def memory_stats(self, context: int) -> dict[str, int]:
        self._require_measuring("report its memory")
        info = MemoryInfo(ctypes.sizeof(MemoryInfo))
        self._function("memory_stats", c_int32, c_void_p, c_void_p)(context, ctypes.byref(info))
        return {name: getattr(info, name) for name in MEMORY_FIELDS}

    def record_launches(self, context: int, log: NDArray[np.int64] | None) -> None:
        """The log must stay alive until recording is turned off, with None."""
        self._require_measuring("be profiled")
        record = self._function("record_launches", c_int32, c_void_p, c_void_p, c_size_t)
        record(context, *((None, 0) if log is None else (address(log), log.size)))

    def _require_measuring(self, purpose: str) -> None:
        if not _dlsym(self._handle, b"tenon_record_launches"):
            raise ArtifactError(f"this module cannot {purpose}, since an older Tenon compiled it: compile it again")

    def create_context(self, owner: object, threads: int, seed: int) -> int:
        """A tenon_context that lives as long as `owner`. With threads=0 the runtime chooses."""
        options = Options(ctypes.sizeof(Options), threads, seed, None if threads == 1 else self._shared_workers())
        context = c_void_p()
        create = self._function("create", c_int32, c_void_p, c_size_t, c_void_p, c_void_p)
        status = create(address(self.weights), self.weights.size, ctypes.byref(options), ctypes.byref(context))
        if not context.value:
            reason = self._function("status_text", c_char_p, c_int32)(status).decode()
            raise (ArtifactError if status == ERROR_WEIGHTS else InputError)(f"cannot start the module: {reason}")
        _at_collection(owner, self._destroy_context, context.value)
        return context.value

    def _destroy_context(self, context: int) -> None:
        self._function("destroy", None, c_void_p)(context)

    def _shared_workers(self) -> int | None:
        """The one thread pool of this process. Its code stays loaded for good, though not its module's weights."""
        if not _workers:
            workers = self._function("workers_create", c_void_p)()
            if not workers:
                return None
            _pinned_handles.add(self._handle)
            _workers.append(workers)  # Of two racing threads the first wins; the loser's pool never starts a thread.
        return _workers[0]


_workers: list[int] = []
_pinned_handles: set[int] = set()


def _at_collection(owner: object, release: Callable[[int], None], resource: int) -> None:
    # Not at exit, when daemon threads may still be running the code.
    weakref.finalize(owner, release, resource).atexit = False


def _check_platform(manifest: Manifest) -> None:
    machine = platform.machine().lower()
    here = (_ARCH_ALIASES.get(machine, machine), _OS_ALIASES.get(sys.platform, sys.platform))
    if here != (_ARCH_ALIASES.get(manifest.arch, manifest.arch), manifest.os):
        raise TargetError(
            f"the module was compiled for {manifest.arch} {manifest.os} (target '{manifest.target}'), and this "
            f"machine is {here[0]} {here[1]}. Run it on such a machine (see `tenon export`), or compile it again here"
        )


def _loader_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _dlsym(handle: int, symbol: bytes) -> int | None:
    pointer: int | None = _loader_function("dlsym", c_void_p, c_void_p, c_char_p)(handle, symbol)
    return pointer


def _dlclose(handle: int) -> None:
    if handle not in _pinned_handles:
        _loader_function("dlclose", c_int32, c_void_p)(handle)


def _open(code: bytes) -> int:
    """The loader reuses whatever it once loaded from the same path, so each library gets a path of its own."""
    try:
        try:
            return _open_from_file(code)
        except OSError:
            # The temporary folder may be missing, full or mounted noexec.
            if sys.platform != "linux":
                raise
            return _open_from_memory(code)
    except OSError as error:
        raise ArtifactError(f"cannot load the module's library: {error}") from error


def _open_from_file(code: bytes) -> int:
    with tempfile.NamedTemporaryFile(prefix=f"tenon-{secrets.token_hex(8)}-", suffix=".so") as file:
        file.write(code)
        file.flush()
        return ctypes.CDLL(file.name, os.RTLD_LOCAL)._handle


def _open_from_memory(code: bytes) -> int:
    with open(os.memfd_create("tenon"), "wb") as file:
        file.write(code)
        file.flush()
        # Descriptor numbers are reused, so a random run of "/" and "./" makes the path unique.
        detour = "".join(secrets.choice(("/", "./")) for _ in range(64))
        return ctypes.CDLL(f"/proc/self/fd/{detour}{file.fileno()}", os.RTLD_LOCAL)._handle
