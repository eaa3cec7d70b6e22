"""The discrete Fourier transform of any length, from matrix products.

A signal is `[rows, samples, parts]`, with one part if it is real and two if it is complex.
"""

import math
from collections.abc import Callable

import numpy as np

from tenon.frontend.ops.numerics import along, flip
from tenon.ir import nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim
from tenon.ir.types import F64, I64, DType

FORWARD, INVERSE = -1, 1
"""The sign of the exponent."""

_DIRECT_LIMIT = 512
"""Up to this length, a transform is one product with the matrix of all its coefficients."""

_Transform = Callable[[Value, Dim, int], Value]


def transform(x: Value, length: Dim, sign: int, bins: Dim | None = None, parts: int = 2) -> Value:
    """The first `bins` and `parts` of the unscaled transform. `x` has at most `length` samples; the rest are 0."""
    kept = length if bins is None else bins

    def direct() -> list[Value]:
        return [_direct(x, length, sign, kept, parts)]

    def fast() -> list[Value]:
        return [nn.strided_slice(_fast(x, length, sign), (0, 0, 0), (x.shape[0], kept, parts))]

    if isinstance(length, int):
        return (direct() if length <= _DIRECT_LIMIT else fast())[0]
    (result,) = nn.cond(nn.dims_tensor(length) <= _DIRECT_LIMIT, direct, fast)
    return nn.conform(result, (x.shape[0], kept, parts), "the transform has the wrong shape")


def _cosines(steps: Value, turn: Dim, dtype: DType) -> Value:
    """cos(2 pi steps / turn). Whole turns are dropped in integers, so a large angle loses no precision."""
    angles = nn.cast(nn.iota(turn), F64) * math.tau / turn
    return nn.gather(nn.cast(nn.elementwise("cos", angles), dtype), nn.elementwise("rem", steps, turn))


def _roots(steps: Value, turn: Dim, dtype: DType) -> Value:
    """exp(2 pi i steps / turn), with a new last axis for the parts. A sine is a cosine a quarter turn earlier."""
    return _cosines(nn.reshape(steps, (*steps.shape, 1)) * 4 - nn.iota(2) * turn, 4 * turn, dtype)


def _multiply(a: Value, b: Value) -> Value:
    real, imaginary = nn.slice_axis(b, -1, 0, 1), nn.slice_axis(b, -1, 1, 1)
    return a * real + flip(a, -1) * (imaginary * np.array([-1, 1]))


def _complex(x: Value, length: Dim) -> Value:
    return nn.pad(x, (0, 0, 0), (0, length - x.shape[1], 2 - x.shape[2]))


def _direct(x: Value, length: Dim, sign: int, bins: Dim | None = None, parts: int = 2) -> Value:
    rows, samples, given = x.shape
    bins = length if bins is None else bins
    sample, part_in, frequency, part_out = (
        along(nn.iota(size), axis, 4) for axis, size in enumerate((samples, given, bins, parts))
    )
    basis = _cosines(sample * frequency * (4 * sign) + (part_in - part_out) * length, 4 * length, x.dtype)
    product = nn.matmul(nn.reshape(x, (rows, samples * given)), nn.reshape(basis, (samples * given, bins * parts)))
    return nn.reshape(product, (rows, bins, parts))


def _fast(x: Value, length: Dim, sign: int) -> Value:
    if not isinstance(length, int):
        # Any square can be split, whatever factors the length turns out to have.
        root = nn.elementwise("sqrt", nn.cast(nn.dims_tensor(2 * length), F64))
        (side,) = nn.bind_dims(nn.cast(root, I64) + 1, "side", low=1, high=2**31)
        return _bluestein(x, length, sign, side * side, lambda y, _, way: _split(y, side, side, way, _direct))
    factor = next(n for n in range(min(math.isqrt(length), _DIRECT_LIMIT), 0, -1) if length % n == 0)
    if factor > 1:
        return _split(_complex(x, length), factor, length // factor, sign, transform)
    return _bluestein(x, length, sign, 1 << (2 * length).bit_length(), transform)


def _split(x: Value, first: Dim, second: Dim, sign: int, smaller: _Transform) -> Value:
    """One step of Cooley-Tukey, on `first * second` complex samples."""
    rows = x.shape[0]

    def along_columns(grid: Value) -> Value:
        _, height, width, _ = grid.shape
        columns = nn.reshape(nn.transpose(grid, (0, 2, 1, 3)), (rows * width, height, 2))
        return nn.reshape(smaller(columns, height, sign), (rows, width, height, 2))

    twiddles = _roots(along(nn.iota(second), 0, 2) * nn.iota(first) * sign, first * second, x.dtype)
    spectrum = along_columns(_multiply(along_columns(nn.reshape(x, (rows, first, second, 2))), twiddles))
    return nn.reshape(nn.transpose(spectrum, (0, 2, 1, 3)), (rows, first * second, 2))


def _bluestein(x: Value, length: Dim, sign: int, padded: Dim, other: _Transform) -> Value:
    """The transform as a convolution with a chirp, done by transforms of a `padded` length, twice as long or more."""

    def chirp(positions: Value, way: int) -> Value:
        return _roots(nn.elementwise("rem", positions * positions, 2 * length) * way, 2 * length, x.dtype)

    weights, positions = chirp(nn.iota(length), sign), nn.iota(padded)
    signal = other(_complex(_multiply(_complex(x, length), weights), padded), padded, FORWARD)
    kernel = other(nn.with_rank(chirp(nn.minimum(positions, -positions + padded), -sign), 3), padded, FORWARD)
    convolved = other(_multiply(signal, kernel / padded), padded, INVERSE)
    nn.require_at_most(length, padded, "the transform is too long")
    return _multiply(nn.slice_axis(convolved, 1, 0, length), weights)
