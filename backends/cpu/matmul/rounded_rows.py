"""Rows of a left operand, rounded to 8 bits in blocks as `nn.rounding` defines it, in scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.targets.instructions import Dot
from tenon.ir import dims, nn
from tenon.ir.dims import Dim
from tenon.ir.nn.rounding import LEAST_RANGE, STEPS

_ROUNDER = np.float32(1.5 * 2**23)
"""Adding it rounds to even, and leaves the integer in the low bits."""
Reader = Callable[[int, Dim, int], Register]
"""Reads, for a row of a tile and a position in one block, so many integers."""


class RoundedRows:
    def __init__(self, product: Product, tiles: Dim, tallest: int, dtype: str, order: Sequence[int], dot: Dot) -> None:
        """The integers are stored as `dtype`, with each few neighbours in this order.

        If the instruction takes several rows at once, those take turns, with as many integers as it takes of each.
        """
        op = product.node.op
        assert isinstance(op, nn.MatMul) and op.block is not None
        self._product, self._code, self._vectors = product, product.code, product.vectors
        self._size, self._blocks, self._order = op.block, dims.ceildiv(product.depth, op.block), order
        self._width = min(op.block, 4 * product.frame.lanes)
        self._together, self._turn = dot.rows, dot.run * dot.steps if dot.rows > 1 else self._width
        self._height = -(-tallest // dot.rows) * dot.rows
        self._integers = product.frame.scratch(dtype, tiles * self._blocks * self._height * self._size)
        self._facts = product.frame.scratch("float32", tiles * self._blocks * self._height * 2)

    def _place(self, tile: Dim, row: Dim, block: Dim) -> Dim:
        """A tile's rows lie together for each block, so that it reads memory in order."""
        return (tile * self._blocks + block) * self._height + row

    def _address(self, tile: Dim, row: Dim, block: Dim, position: Dim) -> Dim:
        own, turns = row % self._together, position // self._turn
        start = self._place(tile, row - own, block) * self._size
        return start + position + (turns * (self._together - 1) + own) * self._turn

    def reader(self, tile: Dim, block: Dim) -> Reader:
        return lambda row, at, count: self._vectors.load_whole(
            self._integers, self._address(tile, row, block, at), count
        )

    def scale_and_sum(self, tile: Dim, row: Dim, block: Dim) -> list[Register]:
        """What one step is worth, and the sum of the block's integers. Both are fp32."""
        return [self._vectors.load_whole(self._facts, 2 * self._place(tile, row, block) + n, 1) for n in (0, 1)]

    def fill(self, tile: Dim, row: Dim, index: Sequence[Dim]) -> None:
        product, code, vectors, size = self._product, self._code, self._vectors, self._size
        whole = product.depth // size
        with code.loop(whole) as block:
            self._round(tile, row, block, lambda n: product.left(index, [block * size + n]))
        if whole != self._blocks:
            padded = code.allocate("float32", size)
            vectors.sweep(size, [self._width], lambda n: vectors.store(padded, n, code.constant(0, "float32")))
            vectors.sweep(
                product.depth % size,
                [self._width],
                lambda n: vectors.store(padded, n, product.left(index, [whole * size + n])),
            )
            self._round(tile, row, whole, lambda n: vectors.load(padded, n))

    def _round(self, tile: Dim, row: Dim, block: Dim, read: Callable[[Dim], Register]) -> None:
        code, vectors, width, turn = self._code, self._vectors, self._width, self._turn
        largest = self._largest(read)
        inverse, total = code.op(tirx.Div, STEPS, largest), code.variable(code.constant(0, "int32"), width)
        order = [first + n for first in range(0, width, len(self._order)) for n in self._order]
        with code.loop(self._size // width) as step:
            with vectors.vector(width) as lane:
                scaled = code.op(tirx.Mul, read(step * width + lane), inverse)
            # The minimum keeps LLVM from fusing the product with the sum, which would round some ties otherwise.
            rounded = code.op(tirx.Add, code.op(tirx.Min, scaled, STEPS), float(_ROUNDER))
            integers = code.op(tirx.Sub, code.convert(tirx.reinterpret, "int32", rounded), _ROUNDER.view("i").item())
            total.update(tirx.Add, integers)
            narrow = code.convert(tirx.Cast, self._integers.dtype, integers).spread(width)
            for first in range(0, width, turn):
                part = Register(tirx.Shuffle([narrow], order[first : first + turn]), self._integers.dtype, turn)
                vectors.store_whole(self._integers, self._address(tile, row, block, step * width + first), part, turn)
        # An infinity makes the scale NaN, as it does the rounded block, so that no activation can hide it.
        scale = code.multiply_add(largest, 0, code.op(tirx.Div, largest, STEPS))
        for n, fact in enumerate((scale, code.convert(tirx.Cast, "float32", code.across("add", total.value)))):
            vectors.store_whole(self._facts, 2 * self._place(tile, row, block) + n, fact, 1)

    def _largest(self, read: Callable[[Dim], Register]) -> Register:
        """Magnitudes compare as their bits do, which puts NaN above all."""
        code, width = self._code, self._width
        bits = code.variable(code.constant(0, "int32"), width)
        with code.loop(self._size // width) as step, self._vectors.vector(width) as lane:
            value = code.convert(tirx.reinterpret, "int32", read(step * width + lane))
            bits.update(tirx.Max, code.op(tirx.BitwiseAnd, value, 2**31 - 1))
        most = code.op(tirx.Max, code.across("smax", bits.value), np.float32(LEAST_RANGE).view("i").item())
        return code.convert(tirx.reinterpret, "float32", most)
