"""The ops of the `kernel` dialect that read the weights of a convolution for Winograd's algorithm."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from tenon.ir import winograd
from tenon.ir.core import Op
from tenon.ir.types import BF16, F16, F32, I16, Array, TensorType
from tenon.ir.weights.packed import Interleaved, PackedWeights, Unpack

_STORED = (F32, F16, BF16)


@dataclass(frozen=True)
class Winograd(PackedWeights):
    """The weights of a convolution that Winograd's algorithm computes in tiles of `outputs`."""

    outputs: tuple[int, ...]

    @property
    def axes(self) -> list[tuple[int, int, int]]:
        """The outputs, taps and stride along each."""
        return [(m, taps, 1) for m, taps in zip(self.outputs, self.shape[2:], strict=True)]

    @property
    def spans(self) -> tuple[int, ...]:
        """Of a tile's patch of inputs. It has as many points."""
        return tuple((m - 1) * stride + taps for m, taps, stride in self.axes)

    @property
    def matrices(self) -> list[winograd.Transforms]:
        return [winograd.transforms(*axis) for axis in self.axes]

    def expect_tile(self, spans: tuple[int, ...]) -> None:
        self.expect(len(self.outputs) == len(self.shape) - 2 and min(self.outputs, default=0) > 0, "needs a tile")
        self.expect(all(winograd.has_transform(*axis, spans) for axis in self.axes), "no such transform")


@dataclass(frozen=True)
class WinogradIntegers(Winograd):
    """Integer weights, stored untransformed as `pairs` says, since their transform would be eight times as large.

    The convolution's input is promised to be bytes less a zero point that is itself such a byte.
    """

    name = "kernel.winograd_integers"

    @property
    def matrices(self) -> list[winograd.Transforms]:
        return [winograd.integer_transforms(m, taps) for m, taps, _ in self.axes]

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
    """Float weights, transformed and laid out as `panels` says, as `WinogradTransform` gives them.

    Two more operands serve the tiles that must be computed directly: the weights as `direct` says, and the largest
    magnitude among those of each input channel.
    """

    name = "kernel.winograd_weights"
    strides: tuple[int, ...] = ()
    """Those of the convolution. Without them, each is 1."""

    @property
    def axes(self) -> list[tuple[int, int, int]]:
        strides = self.strides or (1,) * len(self.outputs)
        self.expect(len(strides) == len(self.outputs) and set(strides) <= {1, 2}, "needs strides of 1 or 2")
        return list(zip(self.outputs, self.shape[2:], strides, strict=True))

    @property
    def panels(self) -> Unpack:
        return Unpack((*self.shape[:2], *self.spans), self.width, 0, (*range(2, len(self.shape)), 1))

    @property
    def direct(self) -> Unpack:
        return Unpack(self.shape, self.width, 0, self.panels.order)

    def infer(self, packed: TensorType, *others: TensorType) -> TensorType:
        self.expect_tile(winograd.SPANS)
        stored = others[0].dtype if others and others[0].dtype in _STORED else F32
        wanted = TensorType(stored, self.direct.packed_shape), TensorType(F32, self.shape[1:2])
        self.expect(packed.dtype == F32 and others == wanted[: len(others)], "no such transform", packed, *others)
        return TensorType(self.panels.infer(packed).dtype, self.shape)

    @property
    def transform(self) -> WinogradTransform:
        return WinogradTransform(self.shape, self.width, self.outputs, self.strides)

    def pack(self, weights: Array) -> tuple[Array, Array] | None:
        """The two operands that are stored. None if the transform could give, and so spread, what is not finite."""
        by_tap = self.direct.pack(weights if weights.dtype in _STORED else weights.astype(F32))
        largest = abs(np.asarray(by_tap, F32)).max((*range(by_tap.ndim - 2), -1))
        growth = math.prod(2 * float(abs(matrices.G).sum(1).max()) for matrices in self.matrices)
        return (by_tap, largest) if float(largest.max()) * growth < float(np.finfo(F32).max) else None

    def evaluate(self, packed: Array, *others: Array) -> Array:
        by_point = self.panels.evaluate(packed).reshape(*self.shape[:2], -1)
        return np.asarray(by_point @ np.linalg.pinv(self.matrix).T, F32).reshape(self.shape)

    @property
    def matrix(self) -> Array:
        """From all the taps to all the points."""
        return functools.reduce(np.kron, (matrices.G for matrices in self.matrices))


@dataclass(frozen=True)
class WinogradTransform(Op):
    """From the `direct` weights of a `WinogradWeights` with the same attributes to its transformed ones.

    They are several times as large, so they are computed when a module is loaded: see `exec.Derive`.
    """

    name = "kernel.winograd_transform"
    shape: tuple[int, ...]
    width: int
    outputs: tuple[int, ...]
    strides: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        """Its kernel is of the convolution's family."""
        return "winograd"

    @property
    def layout(self) -> WinogradWeights:
        return WinogradWeights(self.shape, self.width, self.outputs, self.strides)

    def infer(self, direct: TensorType) -> TensorType:
        self.layout.expect_tile(winograd.SPANS)
        self.expect(self.layout.direct.infer(direct).dtype in _STORED, "needs floats of 16 or 32 bits", direct)
        return TensorType(F32, self.layout.panels.packed_shape)

    def evaluate(self, direct: Array) -> Array:
        by_tap = np.asarray(direct, F32).reshape(-1, math.prod(self.shape[2:]), self.shape[1] * self.width)
        return (self.layout.matrix.astype(F32) @ by_tap).reshape(self.layout.panels.packed_shape)
