"""Sessions: running a module with chosen settings, from any number of threads."""

import itertools
import operator
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tenon.errors import InputError
from tenon.runtime import devices
from tenon.runtime.context import Context
from tenon.runtime.manifest import DTYPE_CODES
from tenon.runtime.native import MEMORY_FIELDS, Library

if TYPE_CHECKING:
    from tenon.runtime.module import Module

_MAX_THREADS = 256
_SEED_STRIDE = 0xD1B54A32D192ED03  # Odd and irregular, so that the streams of one session's contexts lie far apart.


class Session:
    """Holds the memory that runs need, and reuses it from call to call.

    `threads` is the most that one run uses; by default, as many as this process may use. With a `seed`, random ops
    repeat the same sequence of runs. Concurrent calls run side by side, each in memory of its own.

    A GPU's module runs on the `device` "cuda:N", by default the first, or on the CPU under "emulator".
    """

    def __init__(
        self, module: "Module", threads: int | None = None, seed: int | None = None, *, device: str | None = None
    ) -> None:
        if not hasattr(module, "_library"):
            raise InputError(f"a Session needs a module from tenon.compile or tenon.load, not {type(module).__name__}")
        if threads is not None and _integer("threads", threads) < 1:
            raise InputError(f"threads must be at least 1, or None to choose automatically, not {threads}")
        self._seed = secrets.randbits(64) if seed is None else _integer("seed", seed)
        self._device = devices.choose(device, module.target)
        self._serial = itertools.count()
        self._threads = 0 if threads is None else min(int(threads), _MAX_THREADS)
        self._library: Library | None = module._library()
        self._contexts: list[Context] = []
        # Taking from and adding to a list are atomic, so there is no lock for a forked child to inherit.
        self._idle = [self._new_context()]
        self._threads = self._idle[0].threads

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def device(self) -> str:
        return self._device.name

    def run(self, feeds: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """The outputs for these inputs, by name and in the model's order. The arrays are new, and the caller's."""
        if type(feeds) is not dict:
            if not isinstance(feeds, Mapping):
                raise InputError(f"run takes a dict from input names to arrays, not {type(feeds).__name__}")
            feeds = dict(feeds)
        idle = self._idle
        try:
            context = idle.pop()
        except IndexError:
            context = None
        if context is None:
            context = self._new_context()
        try:
            return context.run(feeds)
        finally:
            idle.append(context)

    def to_device(self, array: NDArray[Any]) -> devices.DeviceArray:
        """A copy on the session's GPU. Given such an input, `run` leaves its outputs there too."""
        if not self._device.is_gpu:
            raise InputError("this session runs on the CPU, so it takes arrays as they are")
        array = np.asarray(array, order="C")
        if array.dtype not in DTYPE_CODES:
            raise InputError(f"an array of {array.dtype} cannot be put on a GPU")
        return devices.DeviceArray.holding(array, self._open_library(), self._device)

    def memory_stats(self) -> dict[str, int]:
        """What the session holds, apart from the weights and the arrays that `run` takes and returns.

        `bytes_in_use` is `arena_bytes`, `scratch_bytes` and the pool together, and `peak_bytes` the most that it has
        been. `system_allocations` counts the times that memory was taken from the system. Each is summed over the
        contexts that concurrent calls have needed, and is 0 once the session is closed.
        """
        each = [context.memory_stats() for context in self._contexts]
        return {name: sum(stats[name] for stats in each) for name in MEMORY_FIELDS}

    def close(self) -> None:
        """Frees the session's memory. Calls in progress finish first; later ones are an error."""
        self._library = None
        self._idle, self._contexts = [], []

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_library(self) -> Library:
        if (library := self._library) is None:
            raise InputError("this session is closed: open a new Session to run the module")
        return library

    def _new_context(self) -> Context:
        contexts, library = self._contexts, self._open_library()
        context = Context(
            library, self._device, self._threads, (self._seed + _SEED_STRIDE * next(self._serial)) % 2**64
        )
        contexts.append(context)
        return context


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer or None, not {value!r}") from None
