"""The matrices of Winograd's minimal filtering: `outputs = A @ ((G @ taps) * (B @ inputs))`."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tenon.ir.types import Array

_POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.75, -0.75, 1.5, -1.5), 8: (0, 1, -1, 2, -2, 0.5, -0.5)}
"""The finite points for each span. Those for 6 give under half the rounding error of the usual 1 and 2."""
_INTEGER_POINTS = {1: (), 4: (0, 1, -1), 6: (0, 1, -1, 2, -2)}
SPANS, INTEGER_SPANS = tuple(_POINTS), tuple(_INTEGER_POINTS)


@dataclass(frozen=True)
class Transforms:
    """Rows 1 and 2 of `B`, and columns 1 and 2 of `A`, belong to opposite points; so do 3 and 4, and 5 and 6."""

    A: Array
    G: Array
    B: Array
    scale: int = 1
    """The outputs come out this many times too large."""
    stride: int = 1
    """Inputs, taps and points whose positions are equal modulo this form a phase. What is said above holds for each."""


@functools.cache
def transforms(outputs: int, taps: int, stride: int = 1) -> Transforms:
    if stride > 1:
        return _interleaved([transforms(outputs, count) for count in phases(taps, stride)])
    if taps == 1:
        return Transforms(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    whole, divisors = _undivided(outputs, taps, _POINTS[outputs + taps - 1])
    return Transforms(whole.A, whole.G / divisors[:, None], whole.B)


@functools.cache
def integer_transforms(outputs: int, taps: int) -> Transforms:
    """Every entry is a whole number. `A` takes the divisors, over their least common multiple."""
    whole, divisors = _undivided(outputs, taps, _INTEGER_POINTS[outputs + taps - 1])
    scale = math.lcm(*map(int, divisors))
    return Transforms(whole.A * (scale / divisors), whole.G, whole.B, scale)


def phases(taps: int, stride: int) -> list[int]:
    """A strided convolution is a sum of some of stride 1, each of every `stride`-th input. These are their taps."""
    return [len(range(first, taps, stride)) for first in range(min(stride, taps))]


def has_transform(outputs: int, taps: int, stride: int, spans: tuple[int, ...]) -> bool:
    """A phase of one tap needs none, but a tile of several outputs must gain in some phase."""
    wanted = {outputs + count - 1 for count in phases(taps, stride) if count > 1}
    return wanted <= set(spans) and (bool(wanted) or outputs == taps == 1)


def _interleaved(each: list[Transforms]) -> Transforms:
    stride, (span, taps) = len(each), np.sum([phase.G.shape for phase in each], 0)
    whole = Transforms(np.zeros((len(each[0].A), span)), np.zeros((span, taps)), np.zeros((span, span)), stride=stride)
    for first, phase in enumerate(each):
        own = slice(first, None, stride)
        whole.A[:, own], whole.G[own, own], whole.B[own, own] = phase.A, phase.G, phase.B
    return whole


def _undivided(outputs: int, taps: int, finite: tuple[float, ...]) -> tuple[Transforms, Array]:
    """Polynomial multiplication by evaluation at finite points and at infinity, transposed.

    The product at each point has still to be divided by that point's divisor.
    """
    span, points = outputs + taps - 1, np.array(finite, np.float64)

    def powers(count: int) -> Array:
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    # Row i of B is the polynomial that is zero at every finite point but the i-th.
    others = [np.delete(points, i) for i in range(span - 1)]
    rows = [np.polynomial.polynomial.polyfromroots(roots) for roots in (*others, points)]
    divisors = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
    inputs = np.array([np.pad(row, (0, span - len(row))) for row in rows])
    return Transforms(powers(outputs).T, powers(taps), inputs), np.array(divisors, np.float64)
