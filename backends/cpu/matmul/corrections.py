"""Adds to a tile's sums, one weight at a time, what was taken off `CorrectedPairs` weights."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.matmul.microkernel import Place
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.expressions import indices
from tenon.ir import dims
from tenon.ir.dims import Dim
from tenon.ir.weights.packed import CorrectedPairs


def add_corrections(product: Product, panel: Dim, rows: Sequence[Sequence[Dim]], sums: Place, stride: Dim) -> None:
    """`panel` counts through all groups. `rows` are the indices of the tile's rows, whose sums are `stride` apart."""
    if not isinstance(product.packing, CorrectedPairs):
        return
    code, vectors, (listed,) = product.code, product.vectors, product.companions

    def as_dim(value: Register, high: int = dims.MAX_DIM) -> Dim:
        return code.as_dim(code.convert(tirx.Cast, "int64", value), 0, high)

    start, end = (as_dim(vectors.load(listed, panel + n)) for n in (0, 1))
    with code.loop(end, start) as position:
        entry = vectors.load(listed, position)
        amount = code.op(tirx.RShift, entry, 24)
        place = as_dim(code.op(tirx.BitwiseAnd, code.op(tirx.RShift, entry, 16), 0xFF), 0xFF)
        step = as_dim(code.op(tirx.BitwiseAnd, entry, 0xFFFF), dims.bounds(product.depth)[1] - 1)
        depth = indices.unflatten(step, product.depth_shape)
        for number, index in enumerate(rows):
            address, term = sums.offset + number * stride + place, code.op(tirx.Mul, product.left(index, depth), amount)
            vectors.store(sums.memory, address, code.op(tirx.Add, vectors.load(sums.memory, address), term))
