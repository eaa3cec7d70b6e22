"""The matrices of Winograd's minimal filtering: `outputs = A @ ((G @ taps) * (B @ inputs))`."""

import functools
from dataclasses import dataclass

import numpy as np

from tenon.ir.types import Array

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
MAX_SPAN = len(_POINTS) + 1


@dataclass(frozen=True)
class Transforms:
    """Rows 1 and 2 of `B`, and columns 1 and 2 of `A`, belong to opposite points; so do 3 and 4, and 5 and 6."""

    A: Array
    G: Array
    B: Array


@functools.cache
def transforms(outputs: int, taps: int) -> Transforms:
    """Polynomial multiplication by evaluation at finite points and at infinity, transposed."""
    span = outputs + taps - 1
    points = np.array(_POINTS[: span - 1], np.float64)

    def powers(count: int) -> Array:
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    # Row i of B is the polynomial that is zero at every finite point but the i-th. Its divisor goes to G.
    others = [np.delete(points, i) for i in range(span - 1)]
    rows = [np.polynomial.polynomial.polyfromroots(roots) for roots in (*others, points)]
    divisors = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
    inputs = np.array([np.pad(row, (0, span - len(row))) for row in rows])
    return Transforms(powers(outputs).T, powers(taps) / np.array(divisors)[:, None], inputs)
