"""Rounding to 8 bits in blocks along the last axis, which a `MatMul` with a `block` does to its left operand.

A block's largest magnitude becomes 127 steps. A block that holds a NaN or an infinity gives NaN.
"""

import numpy as np

from tenon.ir.core import Value
from tenon.ir.nn.elementwise import elementwise, maximum
from tenon.ir.nn.movement import pad, reshape, slice_axis
from tenon.ir.nn.reduction import reduce
from tenon.ir.types import Array

STEPS = 127
LEAST_RANGE = 2.0**-118
"""The least that a block's largest magnitude counts as. The scale's inverse is then finite, and denormals give 0."""


def evaluate(x: Array, block: int) -> Array:
    padded = np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, -x.shape[-1] % block)])
    blocks = padded.reshape(-1, block)
    largest = np.maximum(np.abs(blocks).max(-1, keepdims=True), LEAST_RANGE)
    rounded = np.rint(blocks * (STEPS / largest)) * (largest / STEPS)
    return np.asarray(rounded).reshape(padded.shape)[..., : x.shape[-1]]


def build(x: Value, block: int) -> Value:
    """The same as ops of its own."""
    *rows, depth = x.shape
    blocks, none = (depth + block - 1) // block, [0] * len(rows)
    padded = x if blocks * block == depth else pad(x, [*none, 0], [*none, blocks * block - depth])
    split = reshape(padded, (*rows, blocks, block))
    largest = maximum(reduce("max", elementwise("abs", split), [x.rank]), LEAST_RANGE)
    rounded = elementwise("round", split * (STEPS / largest)) * (largest / STEPS)
    return slice_axis(reshape(rounded, padded.shape), -1, 0, depth)
