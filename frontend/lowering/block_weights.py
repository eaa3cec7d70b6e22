"""Builds matrices that stay packed, from weights that a model has quantised in blocks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenon.frontend.lowering.coded_types import is_coded_integer, levels_of
from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Value
from tenon.ir.types import CODED_BITS, F32, I8, U8, Array
from tenon.ir.weights.blocks import BITS, DequantizeBlocks


def from_codes(
    codes: Array, bits: int, block: Sequence[int], scales: Array, zeros: Array | float, levels: Array | None = None
) -> Value:
    """`codes` has one in each byte. The scales and zeros broadcast to one for each block."""
    op = DequantizeBlocks(codes.shape, bits, tuple(block))
    zeros = np.asarray(zeros, None if isinstance(zeros, np.ndarray) else F32)
    is_uniform = zeros.size and (zeros == zeros.flat[0]).all()
    zeros = np.asarray(zeros.flat[0], F32) if is_uniform else np.broadcast_to(zeros, op.blocks)
    operands = [op.pack(codes), np.broadcast_to(scales, op.blocks), zeros, *([] if levels is None else [levels])]
    return emit(op, *(nn.constant(np.array(operand, order="C")) for operand in operands))


def from_quantised(weights: Array, block: Sequence[int], scales: Array, zeros: Array | None) -> Value:
    """From weights and zero points of one type, which has 8 bits or fewer."""
    dtype = weights.dtype
    width = CODED_BITS.get(dtype, 8)
    bits, mask = next(n for n in BITS if n >= width), np.uint8((1 << width) - 1)
    if dtype in CODED_BITS and not is_coded_integer(dtype):
        levels = np.resize(levels_of(dtype), 1 << bits)
        return from_codes(
            weights.view(U8) & mask, bits, block, scales, 0 if zeros is None else zeros.astype(F32), levels
        )
    # Flipping the sign bit makes a signed integer an unsigned one that is larger by that bit.
    offset = np.uint8(1 << (width - 1) if dtype == I8 or dtype.name in ("int4", "int2") else 0)
    centre = float(offset) if zeros is None else (zeros.view(U8) & mask) ^ offset
    return from_codes((weights.view(U8) & mask) ^ offset, bits, block, scales, centre)
