"""Rows of a left operand that is stored narrow, widened once into scratch memory and not again for each panel.

An instruction that multiplies two rows at once reads them as one row of twice the length, in which they take turns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.emit.vectors import LINE_BYTES
from tenon.backends.cpu.matmul.microkernel import Left, Microkernel, Place
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.cpu.matmul.top_bits import TopBits
from tenon.backends.expressions import indices
from tenon.ir import dims
from tenon.ir.dims import Dim


class Staging:
    def __init__(self, product: Product, source: Microkernel, rows: int) -> None:
        """`source` is the tile that would read the operand where it lies."""
        self._product, self._source, dot = product, source, product.dot
        self._dtype, self._run = (dot.left.name, dot.run) if dot else (product.computed, 1)
        self._itemsize = np.dtype(self._dtype).itemsize
        # An odd number of lines spreads the rows over the cache's sets. What lies past a row meets weights of zero.
        per_line = LINE_BYTES // self._itemsize
        self._stride = (dims.ceildiv(product.depth, per_line) // 2 * 2 + 1) * per_line
        self._together = source.instruction_rows
        self._turn = self._run * (source.tiling.dot.steps if source.tiling.dot else 1)
        """How many elements of a row lie side by side, where rows take turns."""
        self._memory = product.frame.scratch(self._dtype, -(-rows // self._together) * self._together * self._stride)
        is_ragged = self._together > 1 and source.run % self._turn != 0
        self._whole_row = product.frame.scratch(self._dtype, self._stride) if is_ragged else None
        self.tile = replace(source, outer=[], run=dims.ceildiv(product.depth, self._run), dot=dot)
        self._top_bits = TopBits(product.frame, self.tile, rows) if product.splits_top_bits(source) else None
        if self._top_bits is not None:
            self.tile = replace(self.tile, afterwards=self._top_bits.add)

    def fill(self, row: Dim, index: Sequence[Dim]) -> None:
        product, source, code, vectors = self._product, self._source, self._product.code, self._product.vectors
        with ExitStack() as loops:
            outer = [loops.enter_context(code.loop(extent)) for extent in source.outer]
            start = indices.flatten(outer, source.outer) * source.run

            def copy(position: Dim) -> None:
                value = product.left_rows([index])(0, outer, position)
                narrowed = value if value.dtype == self._dtype else code.convert(tirx.Cast, self._dtype, value)
                if self._whole_row is not None:
                    vectors.store(self._whole_row, start + position, narrowed)
                elif self._together > 1:
                    self._store_in_turns(row, vectors.at_lane(start + position, 0), narrowed, vectors.width)
                else:
                    vectors.store(self._memory, row * self._stride + start + position, narrowed)

            self._sweep(copy)
        if self._whole_row is not None:
            with code.loop(dims.ceildiv(product.depth, self._turn)) as turn:
                values = vectors.load_whole(self._whole_row, turn * self._turn, self._turn)
                self._store_in_turns(row, turn * self._turn, values, self._turn)
        if self._top_bits is not None:
            self._top_bits.take(row, Place(self._memory, row * self._stride))

    def _sweep(self, copy: Callable[[Dim], None]) -> None:
        frame, count = self._product.frame, self._source.run
        lanes = max(4 * frame.lanes // self._itemsize, 1)
        if frame.target.has_cache:
            frame.vectors.sweep(count, [2 * lanes, lanes], copy)
            return
        # LLVM makes a loop of one copy into a call of memcpy, and a microcontroller's may move a byte at a time.
        with frame.code.loop(turns := count // (4 * lanes)) as turn:
            for n in range(4):
                with frame.vectors.vector(lanes) as lane:
                    copy((4 * turn + n) * lanes + lane)
        done = 4 * lanes * turns
        frame.vectors.sweep(frame.code.let(count - done), [2 * lanes, lanes], lambda position: copy(done + position))

    def _store_in_turns(self, row: Dim, position: Dim, values: Register, count: int) -> None:
        together, turn = self._together, self._turn
        origin = row // together * together * self._stride + row % together * turn
        for first in range(0, count, turn):
            part = values.lanes(range(first, first + turn))
            self._product.vectors.store_whole(self._memory, origin + (position + first) * together, part, turn)

    def rows(self, first: Dim) -> Left:
        """The left operand of `tile`."""
        assert first == 0 or self._top_bits is None
        vectors = self._product.vectors
        return lambda row, outer, position: vectors.load(self._memory, (first + row) * self._stride + position)
