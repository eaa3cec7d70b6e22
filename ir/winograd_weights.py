"""The ops of the `kernel` dialect that read the weights of a convolution for Winograd's algorithm."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tenon.ir import winograd
from tenon.ir.packed_weights import Interleaved, PackedWeights, Unpack
from tenon.ir.types import F32, I16, Array, TensorType


@dataclass(frozen=True)
class Winograd(PackedWeights):
    """The weights of a convolution that Winograd's algorithm computes in tiles of `outputs`."""

    _transforms: ClassVar[Callable[[int, int], winograd.Transforms]]
    outputs: tuple[int, ...]

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple(m + taps - 1 for m, taps in zip(self.outputs, self.shape[2:], strict=True))

    @property
    def matrices(self) -> list[winograd.Transforms]:
        return [type(self)._transforms(m, taps) for m, taps in zip(self.outputs, self.shape[2:], strict=True)]

    def expect_tile(self, spans: tuple[int, ...]) -> None:
        self.expect(len(self.outputs) == len(self.shape) - 2 and min(self.outputs, default=0) > 0, "needs a tile")
        self.expect(set(self.spans) <= set(spans), "no such transform")


@dataclass(frozen=True)
class WinogradIntegers(Winograd):
    """Integer weights, stored untransformed as `pairs` says, since their transform would be eight times as large.

    The convolution's input is promised to be bytes less a zero point that is itself such a byte.
    """

    name = "kernel.winograd_integers"
    _transforms = staticmethod(winograd.integer_transforms)

    @property
    def pairs(self) -> Interleaved:
        return Interleaved(self.shape, self.width, 0, (*range(2, len(self.shape)), 1), 1, 2, I16)

    @property
    def scale(self) -> tuple[int, int]:
        """The transforms leave each sum times this odd number, shifted left by this many bits."""
        whole = math.prod(matrices.scale for matrices in self.matrices)
        shift = (whole & -whole).bit_length() - 1
        return whole >> shift, shift

    def infer(self, packed: TensorType) -> TensorType:
        self.expect_tile(winograd.INTEGER_SPANS)
        self.expect(self.shape[1] % 2 == 0, "needs the channels in pairs")
        return self.pairs.infer(packed)

    def is_exact(self, weights: Array) -> bool:
        """Whether, for any input, both transformed factors fit 16 bits and the shifted sums fit 32.

        What lies between may wrap, and the odd factor is undone by its inverse modulo 2**32.
        """
        columns = weights.reshape(len(weights), -1).astype(np.int32)
        inputs = 255 * math.prod(abs(matrices.B).sum(1).max() for matrices in self.matrices)
        taps = abs(columns).max() * math.prod(abs(matrices.G).sum(1).max() for matrices in self.matrices)
        # The input's range holds 0 and is 255 wide, so the weights of the heavier sign bound a sum.
        heavier = max(int(np.maximum(sign * columns, 0).sum(1, np.int64).max()) for sign in (1, -1))
        return bool(max(inputs, taps) < 2**15) and (255 * heavier) << self.scale[1] < 2**31

    def evaluate(self, packed: Array) -> Array:
        return self.pairs.evaluate(packed)


@dataclass(frozen=True)
class WinogradWeights(Winograd):
    """Float weights, transformed while compiling, and then stored as `panels` says.

    Two more operands serve the tiles that must be computed directly: the weights as `direct` says, and the largest
    magnitude among those of each input channel.
    """

    name = "kernel.winograd_weights"
    _transforms = staticmethod(winograd.transforms)

    @property
    def panels(self) -> Unpack:
        return Unpack((*self.shape[:2], *self.spans), self.width, 0, (*range(2, len(self.shape)), 1))

    @property
    def direct(self) -> Unpack:
        return Unpack(self.shape, self.width, 0, self.panels.order)

    def infer(self, packed: TensorType, *others: TensorType) -> TensorType:
        self.expect_tile(winograd.SPANS)
        wanted = TensorType(F32, self.direct.packed_shape), TensorType(F32, self.shape[1:2])
        self.expect(packed.dtype == F32 and others == wanted[: len(others)], "no such transform", packed, *others)
        return TensorType(self.panels.infer(packed).dtype, self.shape)

    def pack(self, weights: Array) -> tuple[Array, Array, Array] | None:
        """The operands. None if a weight is not finite, since the transform would spread it to the others."""
        points, (_, channels, *taps) = self._matrix(), self.shape
        by_tap = self.direct.pack(weights)
        with np.errstate(all="ignore"):
            transformed = points.astype(F32) @ by_tap.reshape(-1, math.prod(taps), channels * self.width)
        if not np.isfinite(transformed).all():
            return None
        return transformed.reshape(self.panels.packed_shape), by_tap, abs(by_tap).max((*range(by_tap.ndim - 2), -1))

    def evaluate(self, packed: Array, *others: Array) -> Array:
        by_point = self.panels.evaluate(packed).reshape(*self.shape[:2], -1)
        return np.asarray(by_point @ np.linalg.pinv(self._matrix()).T, F32).reshape(self.shape)

    def _matrix(self) -> Array:
        return functools.reduce(np.kron, (matrices.G for matrices in self.matrices))
