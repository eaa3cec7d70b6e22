"""Ops that are defined by a decomposition into simpler ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenon.ir.builder import Builder, emit
from tenon.ir.core import Block, Op, Value
from tenon.ir.nn.elementwise import Pointwise, bitcast, cast, elementwise, maximum, minimum
from tenon.ir.nn.movement import conform, normalize_axis, reshape
from tenon.ir.nn.reduction import reduce
from tenon.ir.types import F32, I32, U8, TensorType, Type, compute_type, is_float

_ROUNDER = 1.5 * 2**23
"""Adding it rounds to even, and leaves the integer in the low bits."""
_ROUNDER_BITS = 0x4B400000


class Composite(Op):
    """A float op whose result has the type of its first operand."""

    def decompose(self, *inputs: Any) -> Value:
        """Builds the op from others, in fp32 or wider."""
        raise NotImplementedError(self.name)

    def infer(self, *inputs: Any) -> TensorType:
        self.expect(inputs and all(is_float(t.dtype) for t in inputs), "needs floats", *inputs)
        result = self.definition(inputs).results[0].type
        self.expect(result == inputs[0], "the parameters are larger than the input", *inputs)
        return TensorType(result.dtype, result.shape)

    def expand(self, inputs: Sequence[Value]) -> Value:
        """Builds the decomposition in the current block."""
        dtype = inputs[0].dtype
        return cast(self.decompose(*(cast(x, compute_type(dtype)) for x in inputs)), dtype)

    def definition(self, types: Sequence[Type]) -> Block:
        """The decomposition as a block of its own."""
        with Builder(Block([Value(t) for t in types])) as builder:
            builder.block.results = [self.expand(builder.block.args)]
        return builder.block


@dataclass(frozen=True)
class Softmax(Composite):
    name = "nn.softmax"
    axis: int

    def decompose(self, x: Value) -> Value:
        self.expect(0 <= self.axis < x.rank, "the axis is out of range", x.type)
        weights = elementwise("exp", x - reduce("max", x, [self.axis]))
        return weights * (1 / reduce("sum", weights, [self.axis]))


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Gives the axes from `axis` on a mean of 0 and a variance of 1. Scale and bias are separate ops."""

    name = "nn.layer_norm"
    axis: int
    epsilon: float

    def decompose(self, x: Value) -> Value:
        self.expect(0 <= self.axis < x.rank, "the axis is out of range", x.type)
        axes = range(self.axis, x.rank)
        centred = x - reduce("mean", x, axes)
        return centred * (1 / elementwise("sqrt", reduce("mean", centred * centred, axes) + self.epsilon))


@dataclass(frozen=True)
class RmsNorm(LayerNorm):
    """A LayerNorm that leaves the mean in: it gives the axes a mean square of 1."""

    name = "nn.rms_norm"

    def decompose(self, x: Value) -> Value:
        self.expect(0 <= self.axis < x.rank, "the axis is out of range", x.type)
        return x * (1 / elementwise("sqrt", reduce("mean", x * x, range(self.axis, x.rank)) + self.epsilon))


@dataclass(frozen=True)
class Silu(Composite, Pointwise):
    name = "nn.silu"

    def decompose(self, x: Value) -> Value:
        return x * elementwise("sigmoid", x)


@dataclass(frozen=True)
class Gelu(Composite, Pointwise):
    name = "nn.gelu"
    approximate: bool

    def decompose(self, x: Value) -> Value:
        if self.approximate:
            # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
            return x * elementwise("sigmoid", math.sqrt(8 / math.pi) * (x + 0.044715 * (x * x * x)))
        return x * 0.5 * (1 + elementwise("erf", x * math.sqrt(0.5)))


@dataclass(frozen=True)
class Quantize(Composite, Pointwise):
    """The uint8 `zero + round(x * steps)`, saturated. NaN gives a value that is not specified."""

    name = "nn.quantize"
    steps: float
    zero: int

    def infer(self, *inputs: Any) -> TensorType:
        self.expect([t.dtype for t in inputs] == [F32] and 0 <= self.zero < 256, "needs fp32, and a byte as zero")
        return TensorType(U8, inputs[0].shape)

    def expand(self, inputs: Sequence[Value]) -> Value:
        # The sum's bits grow with it. Clamped as integers, they become bytes by instructions that saturate.
        steps = bitcast(self._from_lowest(inputs[0]) + _ROUNDER, I32) - (_ROUNDER_BITS - self.zero)
        return cast(minimum(maximum(steps, 0), 255), U8)

    def centred(self, x: Value) -> Value:
        """The result less its zero point, as fp32."""
        return minimum(self._from_lowest(x), 255 - self.zero) + _ROUNDER - _ROUNDER

    def _from_lowest(self, x: Value) -> Value:
        """The quarter rounds away. LLVM takes two instructions for a maximum with exactly 0."""
        return maximum(x * self.steps, -self.zero - 0.25)


@dataclass(frozen=True)
class BatchNorm(Composite):
    """Inference on `[batch, channels, ...]`, with a vector each of scale, bias, mean and variance."""

    name = "nn.batch_norm"
    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
        def per_channel(vector: Value) -> Value:
            return reshape(vector, (*vector.shape, *[1] * (x.rank - 2)))

        return (x - per_channel(mean)) * per_channel(scale / elementwise("sqrt", variance + self.epsilon)) + (
            per_channel(bias)
        )


def softmax(x: Value, axis: int = -1) -> Value:
    return emit(Softmax(normalize_axis(axis, x.rank)), x)


def layer_norm(x: Value, axis: int = -1, epsilon: float = 1e-5) -> Value:
    return emit(LayerNorm(normalize_axis(axis, x.rank), float(epsilon)), x)


def rms_norm(x: Value, axis: int = -1, epsilon: float = 1e-5) -> Value:
    return emit(RmsNorm(normalize_axis(axis, x.rank), float(epsilon)), x)


def silu(x: Value) -> Value:
    return emit(Silu(), x)


def gelu(x: Value, approximate: bool = False) -> Value:
    return emit(Gelu(approximate), x)


def batch_norm(x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float = 1e-5) -> Value:
    channels = x.shape[normalize_axis(1, x.rank)]
    vectors = [
        conform(v, [channels], "each parameter needs one value per channel") for v in (scale, bias, mean, variance)
    ]
    return emit(BatchNorm(float(epsilon)), x, *vectors)
