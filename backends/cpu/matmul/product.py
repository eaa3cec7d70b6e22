"""One contraction of a kernel as a schedule sees it: its factors, its panels and its epilogue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Memory, Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.emit.shuffles import transpose_block
from tenon.backends.cpu.emit.vectors import LINE_BYTES
from tenon.backends.cpu.matmul.microkernel import Microkernel, Place
from tenon.backends.cpu.matmul.tiling import Problem, Tiling, Tilings, spare_vectors, typical
from tenon.backends.expressions import indices
from tenon.backends.expressions.algorithm import Contraction
from tenon.ir import dims
from tenon.ir.dims import Dim
from tenon.ir.types import DType, compute_type
from tenon.ir.weights.packed import CorrectedPairs, Interleaved, PackedWeights

_MAX_PREFETCHED_LINES = 4
"""For each row and panel. More would stall the loads, and the hardware follows a longer run by itself."""


class Product:
    def __init__(self, frame: Frame, contraction: Contraction) -> None:
        self.frame, self.code, self.vectors, self.emitter = frame, frame.code, frame.vectors, frame.emitter
        self.contraction, self.node = contraction, contraction.node
        self.shape = frame.algorithm.shapes[contraction.stage.name]
        self.dtype = self.node.output.dtype
        self.computed = compute_type(self.dtype).name

        total = contraction.stage.op.body[0]
        self._left, self._right = total.source[0].a, total.source[0].b
        self._depth_names = [axis.var.name for axis in total.axis]
        self.depth_shape = [self.emitter.index(axis.dom.extent, self.emitter.globals) for axis in total.axis]
        self.depth, self.columns = dims.product(self.depth_shape), self.shape[contraction.column]
        self.origin: list[Dim] = [0] * len(self.shape)
        self.row_axes = [axis for axis in contraction.rows if self.shape[axis] != 1]

        self.packing: PackedWeights | None = None
        self.packed: Memory | None = None
        self.companions: list[Memory] = []
        """What else is stored with the packed weights."""
        self.narrow_weights: DType | None = None
        source = self.node.inputs[1].producer
        if source is not None and isinstance(source.op, PackedWeights):
            self.packing = source.op
            self.packed, *self.companions = (frame.inputs[frame.algorithm.block.args.index(x)] for x in source.inputs)
            if source.inputs[0].dtype != self.dtype:
                self.narrow_weights = source.inputs[0].dtype
        self.dot = self.packing if isinstance(self.packing, Interleaved) else None
        self.stored_depth = dims.ceildiv(self.depth, self.dot.run) * self.dot.run if self.dot else self.depth

    def tiling(self, rows: Dim, prefix: str = "") -> Tiling:
        target, dot = self.frame.target, None
        if self.dot is not None:
            dot = target.dot_for(self.dot.run, rows=typical(rows), pairs_fit=self.dot.pairs_fit)
        needs_ones = dot is not None and dot.widened_by is not None
        tilings = Tilings(Problem(rows, self.columns, self.depth, self.dtype, int(needs_ones), dot), target)
        width = self.packing.width if self.packing else tilings.width(self.frame.knobs, f"{prefix}panel")
        return tilings.tiling(self.frame.knobs, width, prefix)

    def size(self, axes: Sequence[int]) -> Dim:
        return dims.product(self.shape[axis] for axis in axes)

    def place(self, index: Sequence[Dim], axes: Sequence[int], flat: Dim) -> list[Dim]:
        return indices.place(index, self.shape, axes, flat)

    def at_column(self, index: Sequence[Dim], column: Dim) -> list[Dim]:
        return self.place(index, [self.contraction.column], column)

    def left(self, index: Sequence[Dim], depth: Sequence[Dim]) -> Register:
        return self._factor(self._left, index, depth)

    def right(self, index: Sequence[Dim], depth: Sequence[Dim]) -> Register:
        return self._factor(self._right, index, depth)

    def _factor(self, expr: Any, index: Sequence[Dim], depth: Sequence[Dim]) -> Register:
        bindings = self.emitter.bind(self.contraction.stage, index).extended(self._depth_names, depth)
        return self.emitter.value(expr, bindings)

    def _slopes(self, read: Callable[[Dim], object], extent: Dim) -> set[Dim | None]:
        """How each address that `read(position)` loads grows with the position; None if unevenly."""
        with self.code.trial(), self.code.loop(dims.maximum(extent, 2)) as position, self.vectors.watch() as addresses:
            read(position)
        assert isinstance(position, dims.Expr)
        return {dims.coefficient(address, position) for _, address in addresses}

    def rows_are_evenly_spaced(self) -> bool:
        def read(row: Dim) -> None:
            self.left(self.place(self.origin, self.row_axes, row), [0] * len(self.depth_shape))

        return None not in self._slopes(read, self.size(self.row_axes))

    def right_lies_in_rows(self) -> bool:
        depth = [0] * len(self.depth_shape)
        return self._slopes(lambda n: self.right(self.at_column(self.origin, n), depth), self.columns) == {1}

    def microkernel(self, tiling: Tiling) -> Microkernel:
        """Its run is the longest that the left operand holds evenly spaced."""
        shape, count = self.depth_shape, len(self.depth_shape)

        def read(first: int, position: Dim) -> None:
            self.left(self.origin, indices.place([0] * count, shape, range(first, count), position))

        first = 0
        while first < count - 1 and None in self._slopes(functools.partial(read, first), dims.product(shape[first:])):
            first += 1
        return Microkernel(
            self.frame, tiling, self.dtype, shape[:first], dims.product(shape[first:]), self.narrow_weights
        )

    def left_rows(self, rows: Sequence[Sequence[Dim]]) -> Callable[[int, Sequence[Dim], Dim], Register]:
        """The left operand of a register tile whose rows have these indices."""
        return lambda row, outer, position: self.left(
            rows[row], [*outer, *indices.unflatten(position, self.depth_shape[len(outer) :])]
        )

    def left_runs(self, rows: Sequence[Sequence[Dim]]) -> Callable[[int, Sequence[Dim], Dim], Register]:
        """The same, but for a dot instruction in the dtype that it takes."""
        read, dot = self.left_rows(rows), self.dot
        return read if dot is None else lambda *place: self.code.convert(tirx.Cast, dot.left.name, read(*place))

    def prefetch_left(self, tile: Microkernel, index: Sequence[Dim], part: Dim, parts: int) -> None:
        """Asks for one of `parts` shares of a row's last run, which is the one that no earlier row has read."""
        with self.code.trial(), self.vectors.watch() as loaded:
            self.left_rows([index])(0, [extent - 1 for extent in tile.outer], 0)
        for memory, address in loaded:
            per_line = LINE_BYTES // np.dtype(memory.dtype).itemsize
            lines = min(-(-typical(tile.run) // (per_line * parts)), _MAX_PREFETCHED_LINES)
            for line in range(lines if typical(tile.run) >= per_line and address != 0 else 0):
                self.vectors.prefetch(memory, address + (part * lines + line) * per_line)

    def splits_top_bits(self, tile: Microkernel) -> bool:
        has_short_sums = tile.tiling.dot is not None and tile.tiling.dot.widened_by is not None
        return has_short_sums and isinstance(self.dot, CorrectedPairs) and self.dot.left_bits == 7

    def needs_staging(self, tile: Microkernel) -> bool:
        """Whether the left operand is stored otherwise than the tile's instructions read it."""
        with self.code.trial(), self.vectors.watch() as loaded:
            self.left(self.origin, [0] * len(self.depth_shape))
        if self.dot is None:
            return any(memory.dtype != self.computed for memory, _ in loaded)
        if tile.instruction_rows > 1 or self.splits_top_bits(tile):
            return True
        slopes = self._slopes(lambda k: self.left_rows([self.origin])(0, [0] * len(tile.outer), k), tile.run)
        is_ready = [memory.dtype for memory, _ in loaded] == [self.dot.left.name] and slopes == {1}
        # Corrections hold only if runs are joined as they are counted through the whole depth.
        together = self.dot.short_sums.runs if isinstance(self.dot, CorrectedPairs) and tile.outer else 1
        fits = is_ready and self.dot.run > 1 and tile.run % (together * self.dot.run) == 0
        # Staged rows are read through one pointer in one loop, which pays where sums and pointers share registers.
        usual = int(tile.tiling.lanes == 1 and len(tile.outer) > 0)
        return not fits or bool(self.frame.knobs.pick("staged", usual, (0, 1), lambda on: 1 + abs(on - usual) / 20))

    def for_panel(self, tile: Microkernel, panel: Dim, write: Callable[[Microkernel], None]) -> None:
        """Writes a narrower tile for the last panel, if that is far from full."""
        tiling = tile.tiling
        if spare := 0 if self.dot else spare_vectors(self.columns, tiling.vectors, tiling.lanes):
            last = functools.partial(write, replace(tile, spare=spare))
            self.code.choose(self.columns // tiling.width - 1 - panel, lambda: write(tile), last)
        else:
            write(tile)

    def each_column(self, tiling: Tiling, panel: Dim, body: Callable[[Dim], None]) -> None:
        """Calls the body with vectors of the places in the panel that hold real columns."""
        code, lanes, width = self.code, tiling.lanes, tiling.width

        def whole() -> None:
            # Vectors whose lanes are not a power of two are several times slower.
            self.vectors.sweep(width, [n * lanes for n in (8, 4, 2, 1) if width // lanes & n] or [lanes], body)

        def part() -> None:
            self.vectors.sweep(code.let(self.columns % width), [lanes], body)

        if self.columns % width == 0:
            whole()
        elif self.columns // width == 0:
            part()
        else:
            code.branch(code.less(panel, self.columns // width), whole, part)

    def pack(self, tiling: Tiling, index: Sequence[Dim], first_panel: Dim, panels: Dim, memory: Memory) -> None:
        """Copies panels of the right operand to the start of the memory."""
        code, width = self.code, tiling.width
        is_transposed = len(self.depth_shape) == 1 and self._slopes(lambda k: self.right(index, [k]), self.depth) == {1}
        with code.loop(panels) as offset:
            panel, start = first_panel + offset, offset * self.depth * width

            def copy_rows(first: Dim = 0) -> None:
                with ExitStack() as loops:
                    depth = [loops.enter_context(code.loop(extent, first)) for extent in self.depth_shape]
                    row = start + indices.flatten(depth, self.depth_shape) * width

                    def copy(place: Dim) -> None:
                        value = self.right(self.at_column(index, panel * width + place), depth)
                        self.vectors.store(memory, row + place, value)

                    if self.columns % width != 0:
                        self.vectors.store_whole(memory, row, code.constant(0, self.computed), width)
                    self.each_column(tiling, panel, copy)

            if is_transposed and tiling.lanes > 1:
                self._pack_transposed(tiling, index, panel, Place(memory, start))
                copy_rows(self.depth // tiling.lanes * tiling.lanes)
            else:
                copy_rows()

    def _pack_transposed(self, tiling: Tiling, index: Sequence[Dim], panel: Dim, place: Place) -> None:
        """Reads vectors along the depth and turns them in registers. Places past the last column repeat it."""
        code, lanes = self.code, tiling.lanes
        with code.loop(tiling.vectors) as group:
            first = panel * tiling.width + group * lanes
            columns = [code.let(dims.minimum(first + n, self.columns - 1)) for n in range(lanes)]
            with code.loop(self.depth // lanes) as step:
                with self.vectors.vector(lanes) as lane:
                    read = [self.right(self.at_column(index, n), [step * lanes + lane]) for n in columns]
                for n, row in enumerate(transpose_block(code, read)):
                    address = place.offset + (step * lanes + n) * tiling.width + group * lanes
                    self.vectors.store_whole(place.memory, address, row, lanes)

    def finish_row(self, tiling: Tiling, index: Sequence[Dim], panel: Dim, sums: Place) -> None:
        """Applies the fused ops to one row of a tile, and stores it."""

        def finish(place: Dim) -> None:
            at = self.contraction.to_result(self.at_column(index, panel * tiling.width + place))
            self.frame.finish(
                self.node, self.contraction.stage, at, self.vectors.load(sums.memory, sums.offset + place)
            )

        self.each_column(tiling, panel, finish)
