"""Matrix products, and the ops that slide a window: convolution and pooling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.errors import ModelError
from tenon.ir import dims
from tenon.ir.builder import emit
from tenon.ir.core import Op, Value
from tenon.ir.dims import Dim, Shape
from tenon.ir.nn import rounding
from tenon.ir.nn.broadcasting import align, static_broadcast
from tenon.ir.nn.guards import require_at_most, require_equal
from tenon.ir.nn.movement import Pad, as_shape, replaced, reshape, retype
from tenon.ir.nn.reduction import REDUCERS, identity, widened
from tenon.ir.types import BOOL, F32, Array, DType, TensorType, format_shape


@dataclass(frozen=True)
class MatMul(Op):
    """`[..., m, k] x [..., k, n]`. The leading axes broadcast as those of elementwise ops do."""

    name = "nn.matmul"
    operands: DType | None = None
    """A 16-bit format that a target may round both operands to first."""
    block: int | None = None
    """If there is one, the left operand is first rounded to 8 bits, with a scale for each so many along `k`."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        self.expect(self.block is None or (self.block > 0 and a.dtype == F32), "only fp32 is rounded in blocks", a)
        self.expect(a.dtype == b.dtype != BOOL, "the operands must be numbers of one dtype", a, b)
        batch = static_broadcast([a.shape[:-2], b.shape[:-2]])
        fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2] and batch is not None
        self.expect(fits, "the shapes do not match", a, b)
        return TensorType(a.dtype, (*(batch or ()), a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        a = a if self.block is None else rounding.evaluate(a, self.block)
        return np.asarray(widened(a) @ widened(b)).astype(a.dtype)


@dataclass(frozen=True)
class Windowed(Op):
    """An op on `[batch, channels, *space]`, or on `[batch, *space, channels]` if `channels_last`."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    channels_last: bool

    def split(self, items: Sequence[Any]) -> tuple[Any, Any, tuple[Any, ...]]:
        """The batch, channel and space parts of a shape or an index."""
        if self.channels_last:
            return items[0], items[-1], tuple(items[1:-1])
        return items[0], items[1], tuple(items[2:])

    def join(self, batch: Any, channel: Any, space: Sequence[Any]) -> tuple[Any, ...]:
        return (batch, *space, channel) if self.channels_last else (batch, channel, *space)

    @property
    def padding(self) -> Pad:
        return Pad(self.join(0, 0, self.before), self.join(0, 0, self.after))

    def output_space(self, x: Any, window: Sequence[Dim]) -> Shape:
        lengths = {len(part) for part in (self.strides, self.dilations, self.before, self.after, window)}
        self.expect(lengths == {x.rank - 2}, "the window, strides, dilations and pads need one entry per axis", x)
        self.expect(all(step > 0 for step in self.strides + self.dilations), "strides and dilations must be positive")
        self.expect(all(dims.bounds(k)[1] > 0 for k in window), "the window is empty")
        axes = zip(self.split(x.shape)[2], window, self.strides, self.dilations, self.before, self.after, strict=True)
        return tuple((d + a + b - (k - 1) * dilation - 1) // stride + 1 for d, k, stride, dilation, a, b in axes)

    def taps(self, x: Array, window: Sequence[int], fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each place in the window, what it sees at every output position, channels last."""
        space: Any = self.output_space(TensorType(x.dtype, x.shape), window)
        padded = self.padding.evaluate(widened(x), np.asarray(fill))
        padded = padded if self.channels_last else np.moveaxis(padded, 1, -1)
        for tap in np.ndindex(*window):
            axes = zip(tap, space, self.strides, self.dilations, strict=True)
            yield tap, padded[:, *(slice(t * d, t * d + n * s, s) for t, n, s, d in axes)]

    def from_channels_last(self, y: Array) -> Array:
        return y if self.channels_last else np.moveaxis(y, -1, 1)


@dataclass(frozen=True)
class Conv(Windowed):
    """Cross-correlation with zero padding. Weights are `[outputs, channels / groups, *window]` in both layouts."""

    name = "nn.conv"
    groups: int
    operands: DType | None = None
    """As for `MatMul`."""

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        self.expect(x.dtype == w.dtype != BOOL and x.rank == w.rank >= 3, "the operands do not match", x, w)
        batch, channels, _ = self.split(x.shape)
        fits = self.groups > 0 and channels == w.shape[1] * self.groups and w.shape[0] % self.groups == 0
        self.expect(fits, f"the channels do not match the weights in {self.groups} group(s)", x, w)
        return TensorType(x.dtype, self.join(batch, w.shape[0], self.output_space(x, w.shape[2:])))

    def is_depthwise(self, w: Value) -> bool:
        return self.groups > 1 and w.shape[1] == 1

    def evaluate(self, x: Array, w: Array) -> Array:
        grouped: Any = widened(w).reshape(self.groups, len(w) // self.groups, *w.shape[1:])
        total: Any = 0
        for tap, seen in self.taps(x, w.shape[2:], 0):
            rows = seen.reshape(int(np.prod(seen.shape[:-1])), self.groups, w.shape[1]).transpose(1, 0, 2)
            total = total + rows @ np.ascontiguousarray(grouped[..., *tap].transpose(0, 2, 1))
        return self.from_channels_last(total.transpose(1, 0, 2).reshape(*seen.shape[:-1], len(w))).astype(x.dtype)


@dataclass(frozen=True)
class Pool(Windowed):
    """The `max` or `sum` of each window, with the padding left out."""

    name = "nn.pool"
    kind: str
    window: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        self.expect(self.kind in ("max", "sum"), f"unknown kind {self.kind!r}")
        self.expect(x.rank >= 3 and x.dtype != BOOL, "needs numbers with batch, channel and space axes", x)
        batch, channels, _ = self.split(x.shape)
        return TensorType(x.dtype, self.join(batch, channels, self.output_space(x, self.window)))

    def evaluate(self, x: Array) -> Array:
        total: Any = None
        for _, seen in self.taps(x, self.window, identity(self.kind, x.dtype)):
            total = seen if total is None else REDUCERS[self.kind](total, seen)
        return self.from_channels_last(total).astype(x.dtype)


def matmul(a: Value, b: Value, *, block: int | None = None) -> Value:
    """NumPy's `matmul`. `block` is that of `MatMul`."""
    message = f"cannot multiply matrices of shapes {format_shape(a.shape)} and {format_shape(b.shape)}"
    if a.rank == 0 or b.rank == 0:
        raise ModelError(message)
    if b.rank == 1:
        column = matmul(a, reshape(b, (*b.shape, 1)), block=block)
        return reshape(column, column.shape[:-1])
    if a.rank == 1:
        row = matmul(reshape(a, (1, *a.shape)), b, block=block)
        return reshape(row, (*row.shape[:-2], row.shape[-1]))
    depth = require_equal(a.shape[-1], b.shape[-2], message)
    a, b = retype(a, replaced(a.shape, a.rank - 1, depth)), retype(b, replaced(b.shape, b.rank - 2, depth))
    return emit(MatMul(block=block), *align([a, b], kept=2))


Ints = Sequence[int] | None
Pads = tuple[Sequence[Dim], Sequence[Dim]] | None


def conv(x: Value, w: Value, strides: Ints = None, dilations: Ints = None, pads: Pads = None, groups: int = 1) -> Value:
    """Convolves `[batch, channels, *space]`. `pads` is the amounts before and after each space axis."""
    if x.rank == w.rank >= 3:
        message = f"the input {format_shape(x.shape)} has the wrong channels for the weights {format_shape(w.shape)}"
        require_equal(x.shape[1], w.shape[1] * groups, message)
        x = retype(x, replaced(x.shape, 1, w.shape[1] * groups))
    return _slide(Conv(*_geometry(x, strides, dilations, pads), False, groups), w.shape[2:], x, w)


def pool(
    kind: str, x: Value, window: Sequence[int], strides: Ints = None, dilations: Ints = None, pads: Pads = None
) -> Value:
    return _slide(Pool(*_geometry(x, strides, dilations, pads), False, kind, tuple(map(int, window))), window, x)


def _geometry(
    x: Value, strides: Ints, dilations: Ints, pads: Pads
) -> tuple[tuple[int, ...], tuple[int, ...], Shape, Shape]:
    ones, zeros = (1,) * (x.rank - 2), (0,) * (x.rank - 2)
    before, after = pads or (zeros, zeros)
    return tuple(map(int, strides or ones)), tuple(map(int, dilations or ones)), as_shape(before), as_shape(after)


def _slide(op: Windowed, window: Sequence[Dim], x: Value, *weights: Value) -> Value:
    op.infer(x.type, *(w.type for w in weights))
    for d, k, dilation, a, b in zip(x.shape[2:], window, op.dilations, op.before, op.after, strict=True):
        require_at_most((k - 1) * dilation + 1, d + a + b, "the window is larger than the padded input")
    return emit(op, x, *weights)
