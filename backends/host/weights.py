"""The layout of a module's weights: a header, then each distinct array in order of first use; and of
those that are derived from them when it is loaded.
"""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tenon.ir.exec import aligned
from tenon.ir.types import Array

_HEADER = struct.Struct("<8sQQ8x32s")
_MAGIC, _VERSION = b"TENONWTS", 1


class WeightLayout:
    def __init__(self) -> None:
        self.size = _HEADER.size
        self.arrays: list[tuple[int, Array]] = []
        self._by_content: dict[bytes, int] = {}
        self._by_identity: dict[int, tuple[Array, int]] = {}  # Holds each array, so that its id is not reused.

    def offset(self, array: Array) -> int:
        """Where the array is stored. Arrays of equal bytes share a place."""
        if id(array) not in self._by_identity:
            content = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
            if content not in self._by_content:
                self._by_content[content] = self.size
                self.arrays.append((self.size, array))
                self.size = aligned(self.size + array.nbytes)
            self._by_identity[id(array)] = array, self._by_content[content]
        return self._by_identity[id(array)][1]

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(self._by_content)).digest()

    def header(self, build_id: bytes) -> bytes:
        return _HEADER.pack(_MAGIC, _VERSION, self.size, build_id)

    def with_header(self, build_id: bytes) -> list[tuple[int, Array]]:
        """Each array with its offset, from the header to an empty one that marks the end."""
        header = np.frombuffer(self.header(build_id), np.uint8)
        return [(0, header), *self.arrays, (self.size, header[:0])]


@dataclass(frozen=True)
class Derivation:
    """A kernel that fills the buffer in slot `buffer` from the stored weights in the slots `operands`."""

    kernel: str
    operands: tuple[int, ...]
    buffer: int
    offset: int


class DerivedLayout:
    def __init__(self) -> None:
        self.size = 0
        self._distinct: dict[tuple[str, tuple[int, ...]], Derivation] = {}

    @property
    def derivations(self) -> list[Derivation]:
        return list(self._distinct.values())

    def slot(self, kernel: str, operands: tuple[int, ...], size: int, new_slot: Callable[[], int]) -> int:
        """Of the result. Layers with the same weights share it."""
        if (kernel, operands) not in self._distinct:
            self._distinct[kernel, operands] = Derivation(kernel, operands, new_slot(), self.size)
            self.size += aligned(size)
        return self._distinct[kernel, operands].buffer
