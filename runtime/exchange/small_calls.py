"""Repeated calls with small arrays. Copying one through a fixed buffer is quicker than finding its address."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy import ndarray
from numpy.typing import NDArray

SMALL_BYTES = 4096


class SmallCall:
    """Serves the feeds that have exactly the names, dtypes and shapes of its input buffers."""

    def __init__(
        self, inputs: Mapping[str, NDArray[Any]], outputs: Mapping[str, NDArray[Any]], call: Callable[[], int]
    ) -> None:
        self._inputs = [(name, buffer.dtype, buffer.shape, buffer) for name, buffer in inputs.items()]
        self._outputs, self._call = list(outputs.items()), call
        self.status = 0
        """Of the last call that it made."""

    def run(self, feeds: dict[str, Any]) -> dict[str, NDArray[Any]] | None:
        """None if the feeds do not fit, or if the call fails."""
        if len(feeds) != len(self._inputs):
            return None
        for name, dtype, shape, buffer in self._inputs:
            array = feeds.get(name)
            if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                return None
            buffer[...] = array
        if status := self._call():
            self.status = status
            return None
        results = {}
        for name, buffer in self._outputs:  # A comprehension would cost a call.
            results[name] = buffer.copy()
        return results
