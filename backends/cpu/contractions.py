"""The schedule for matrix products and dense convolutions.

    for each batch, band of rows and block of panels:    shared among threads, tile by tile
        pack the block, unless it was packed when compiling
        for each tile of rows:
            for each panel:
                sum the tile in registers, prefetching the next block
                apply the fused ops to it, and store it

Tiles of each height have code of their own, since a guard inside a tile costs more than half its speed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from tvm import tirx

from tenon.backends.cpu import functions
from tenon.backends.cpu.code import Register, Variable
from tenon.backends.cpu.frame import Frame
from tenon.backends.cpu.tiling import Problem, Tiling, default_tiling, typical
from tenon.backends.expressions import indices, scalars
from tenon.ir import dims, nn
from tenon.ir.dims import Dim
from tenon.ir.kernel import Unpack
from tenon.ir.types import compute_type, is_float

_LINE_BYTES = 64


class Schedule:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code, self.vectors, self.evaluator = frame, frame.code, frame.vectors, frame.evaluator
        assert frame.algorithm.contraction is not None
        self.contraction = contraction = frame.algorithm.contraction
        self.shape = frame.algorithm.shapes[contraction.stage.name]
        self.dtype = contraction.node.output.dtype
        self.computed = compute_type(self.dtype).name

        total = contraction.stage.op.body[0]
        self.left, self.right = total.source[0].a, total.source[0].b
        self.depth_names = [axis.var.name for axis in total.axis]
        self.depth_shape = [self.evaluator.index(axis.dom.extent, self.evaluator.globals) for axis in total.axis]
        self.depth, self.columns = dims.product(self.depth_shape), self.shape[contraction.column]

        source = contraction.node.inputs[1].producer
        self.unpack = source.op if source is not None and isinstance(source.op, Unpack) else None
        if source is not None and self.unpack is not None:
            self.panels = frame.inputs[frame.algorithm.block.args.index(source.inputs[0])]

        # Rows are numbered along lines. A line is all of them, unless that would divide by a run-time size.
        rows = [axis for axis in contraction.rows if self.shape[axis] != 1]
        is_static = all(isinstance(self.shape[axis], int) for axis in rows[1:])
        self.row_axes = rows if is_static or self.rows_are_evenly_spaced(rows) else rows[-1:]
        self.line_axes = rows[: len(rows) - len(self.row_axes)]
        self.rows = self.size(self.row_axes)

    def default_parameters(self) -> Tiling:
        problem = Problem(self.rows, self.columns, self.depth, self.dtype)
        return default_tiling(problem, self.frame.target, self.unpack.width if self.unpack else None)

    def size(self, axes: Sequence[int]) -> Dim:
        return dims.product(self.shape[axis] for axis in axes)

    def place(self, index: Sequence[Dim], axes: Sequence[int], flat: Dim) -> list[Dim]:
        return indices.place(index, self.shape, axes, flat)

    def factor(self, expr: Any, index: Sequence[Dim], depth: Sequence[Dim]) -> Register:
        bindings = self.evaluator.bind(self.contraction.stage, index).extended(self.depth_names, depth)
        return self.evaluator.value(expr, bindings)

    def is_linear(self, read: Callable[[Dim], object], extent: Dim) -> bool:
        """Whether every address that `read(position)` loads is linear in the position."""
        with self.code.trial(), self.code.loop(dims.maximum(extent, 2)) as position, self.vectors.watch() as addresses:
            read(position)
        assert isinstance(position, dims.Expr)
        return all(dims.coefficient(address, position) is not None for address in addresses)

    def rows_are_evenly_spaced(self, axes: list[int]) -> bool:
        origin, depth = [0] * len(self.shape), [0] * len(self.depth_shape)
        return self.is_linear(lambda n: self.factor(self.left, self.place(origin, axes, n), depth), self.size(axes))

    def inner_depth_axes(self) -> int:
        """How many of the last depth axes the left operand holds as one even run."""
        count = len(self.depth_shape)

        def read(axes: range, position: Dim) -> None:
            self.factor(self.left, [0] * len(self.shape), indices.place([0] * count, self.depth_shape, axes, position))

        runs = (range(first, count) for first in range(count - 1))
        even = (
            run
            for run in runs
            if self.is_linear(functools.partial(read, run), dims.product(self.depth_shape[run[0] :]))
        )
        return len(next(even, range(1)))

    def write(self, tiling: Tiling) -> Dim:
        """Writes the kernel, and returns its cost in flops."""
        code, frame, batch_axes = self.code, self.frame, self.contraction.batch
        self.tiling, self.inner_axes = tiling, self.inner_depth_axes()
        self.tile = code.allocate(self.computed, tiling.rows * tiling.width)
        self.panel_count = dims.ceildiv(self.columns, tiling.width)
        self.panel_size = self.depth * tiling.width

        itemsize = np.dtype(self.computed).itemsize
        per_block = max(tiling.block_bytes // (typical(self.depth) * tiling.width * itemsize), 1)
        blocks = dims.ceildiv(self.panel_count, per_block)
        if isinstance(blocks, int):
            per_block = typical(dims.ceildiv(self.panel_count, max(blocks, 1)))
        if self.unpack is None:
            self.panels = frame.scratch(self.computed, per_block * self.panel_size)

        per_line = code.let(dims.ceildiv(self.rows, tiling.rows))
        tiles = code.let(self.size(self.line_axes) * per_line)
        tile_bytes = tiling.rows * typical(self.depth_shape[-1]) * itemsize
        bands = code.let(dims.ceildiv(tiles, max(tiling.band_bytes // tile_bytes, 1))) if blocks != 1 else 1
        per_band = code.let(dims.ceildiv(tiles, bands))

        visits = self.size(batch_axes) * bands * blocks
        start, end = frame.share(visits * per_band)
        with code.loop(code.let(dims.ceildiv(end, per_band)), code.let(start // per_band), limit=visits) as visit:
            batch, band, block = indices.unflatten(visit, [self.size(batch_axes), bands, blocks])
            index = self.place([0] * len(self.shape), batch_axes, batch)
            first_panel = code.let(block * per_block)
            panels = code.let(dims.minimum(self.panel_count - first_panel, per_block))
            if isinstance(self.panel_count, int) and self.panel_count % per_block == 0:
                panels = per_block
            if self.unpack is None:
                self.pack(index, first_panel, panels)
            origin = code.let((batch * self.panel_count + first_panel) * self.panel_size) if self.unpack else 0

            first_tile = code.let(band * per_band)
            low = code.let(first_tile + dims.maximum(start - visit * per_band, 0))
            high = code.let(dims.minimum(first_tile + dims.minimum(end - visit * per_band, per_band), tiles))
            pace = code.let(self.prefetch_pace(per_band))
            with code.loop(high, low, limit=tiles) as tile:
                line, place = indices.unflatten(tile, [self.size(self.line_axes), per_line])
                short, taller = code.let(self.rows // per_line), code.let(self.rows % per_line)
                first_row = code.let(place * short + dims.minimum(place, taller))
                height = code.let(short + dims.less(place, taller))
                at_line = self.place(index, self.line_axes, line)
                with code.loop(panels) as panel:
                    turns = ((tile - low) * panels + panel) * (self.depth // tiling.unroll)
                    ahead = code.let(origin + panels * self.panel_size + turns * pace)
                    self.sum_tile_of(
                        height, per_line, at_line, first_row, origin + panel * self.panel_size, ahead, pace
                    )
                    self.finish_tile(height, at_line, first_row, first_panel + panel)
        return 2 * dims.product(self.shape) * self.depth + 16 * self.depth * self.columns

    def prefetch_pace(self, tiles: Dim) -> Dim:
        """The elements to prefetch in each turn, so that the next block arrives as this one ends."""
        per_turn = self.tiling.unroll * self.tiling.width
        return dims.minimum(dims.ceildiv(per_turn, tiles), _LINE_BYTES // np.dtype(self.panels.dtype).itemsize)

    def each_column(self, panel: Dim, body: Callable[[Dim], None]) -> None:
        """Calls the body with vectors of the places in the panel that hold real columns."""
        code, lanes, width = self.code, self.tiling.lanes, self.tiling.width
        rest = self.columns % width

        def whole() -> None:
            for first in range(0, width, lanes):
                with self.vectors.vector(lanes) as lane:
                    body(first + lane)

        if rest == 0:
            whole()
        elif self.panel_count == 1:
            self.vectors.sweep(self.columns, [lanes], body)
        else:
            code.branch(
                code.less(panel, self.columns // width),
                whole,
                lambda: self.vectors.sweep(code.let(rest), [lanes], body),
            )

    def pack(self, index: list[Dim], first_panel: Dim, panels: Dim) -> None:
        code, width = self.code, self.tiling.width
        with code.loop(panels) as panel, ExitStack() as loops:
            depth = [loops.enter_context(code.loop(extent)) for extent in self.depth_shape]
            row = panel * self.panel_size + indices.flatten(depth, self.depth_shape) * width

            def copy(place: Dim) -> None:
                column = self.place(index, [self.contraction.column], (first_panel + panel) * width + place)
                self.vectors.store(self.panels, row + place, self.factor(self.right, column, depth))

            if self.columns % width != 0:
                for first in range(0, width, self.tiling.lanes):
                    self.vectors.store_whole(
                        self.panels, row + first, code.constant(0, self.computed), self.tiling.lanes
                    )
            self.each_column(first_panel + panel, copy)

    def sum_tile_of(self, height: Dim, per_line: Dim, *where: Any) -> None:
        """Picks the code for this height. A line's tiles differ by one row at most."""
        heights = list(range(self.tiling.rows, 0, -1))
        if isinstance(self.rows, int) and isinstance(per_line, int):
            heights = sorted({self.rows // per_line, -(-self.rows // per_line)}, reverse=True)

        def pick(first: int, *others: int) -> None:
            if others:
                self.code.branch(
                    self.code.equal(height, first), lambda: self.sum_tile(first, *where), lambda: pick(*others)
                )
            else:
                self.sum_tile(first, *where)

        pick(*heights)

    def sum_tile(self, height: int, index: list[Dim], first_row: Dim, panel: Dim, ahead: Dim, pace: Dim) -> None:
        code, tiling = self.code, self.tiling
        rows = [self.place(index, self.row_axes, first_row + row) for row in range(height)]
        totals = [[Variable(code, self.computed, tiling.lanes) for _ in range(tiling.vectors)] for _ in rows]
        for row_totals in totals:
            for total in row_totals:
                total.set(code.constant(0, self.computed))

        split = len(self.depth_shape) - self.inner_axes
        with ExitStack() as loops:
            outer = [loops.enter_context(code.loop(extent)) for extent in self.depth_shape[:split]]
            run = dims.product(self.depth_shape[split:])
            before = indices.flatten(outer, self.depth_shape[:split]) * run

            def step(position: Dim) -> None:
                depth = [*outer, *indices.unflatten(position, self.depth_shape[split:])]
                address = panel + (before + position) * tiling.width
                right = [self.panel_vector(address + n * tiling.lanes) for n in range(tiling.vectors)]
                for row, row_totals in zip(rows, totals, strict=True):
                    left = self.factor(self.left, row, depth)
                    for total, vector in zip(row_totals, right, strict=True):
                        total.set(self.multiply_add(left, vector, total.value))

            turns = run // tiling.unroll
            with code.loop(turns) as turn:
                if self.unpack is not None:
                    self.vectors.prefetch(
                        self.panels, ahead + (indices.flatten(outer, self.depth_shape[:split]) * turns + turn) * pace
                    )
                for n in range(tiling.unroll):
                    step(turn * tiling.unroll + n)
            with code.loop(run, turns * tiling.unroll) as position:
                step(position)

        for row, row_totals in enumerate(totals):
            for n, total in enumerate(row_totals):
                self.vectors.store_whole(self.tile, row * tiling.width + n * tiling.lanes, total.value, tiling.lanes)

    def panel_vector(self, address: Dim) -> Register:
        stored = self.vectors.load_whole(self.panels, address, self.tiling.lanes)
        return (
            stored
            if stored.dtype == self.computed
            else self.evaluator.apply(lambda x: scalars.widen(x, self.dtype), stored)
        )

    def multiply_add(self, a: Register, b: Register, total: Register) -> Register:
        if is_float(self.dtype):
            return functions.multiply_add(self.code, a, b, total)
        return self.code.op(tirx.Add, self.code.op(tirx.Mul, a, b), total)

    def finish_tile(self, height: Dim, index: list[Dim], first_row: Dim, panel: Dim) -> None:
        name, width = self.contraction.stage.name, self.tiling.width
        with self.code.loop(height, limit=self.tiling.rows) as row:
            at_row = self.place(index, self.row_axes, first_row + row)

            def finish(place: Dim) -> None:
                # Fusion lets the result read the sums only at the one place that corresponds to its own.
                total = self.vectors.load(self.tile, row * width + place)
                self.evaluator.provided[name] = lambda _: total
                self.frame.write_result(
                    self.result_index(self.place(at_row, [self.contraction.column], panel * width + place))
                )

            self.each_column(panel, finish)

    def result_index(self, index: list[Dim]) -> list[Dim]:
        """Follows one sum through the fused ops to its place in the kernel's result."""
        places = {self.contraction.node.output: list(self.contraction.to_result(index))}
        for node in self.frame.algorithm.block.nodes:
            source = next((value for value in node.inputs if value in places), None)
            if source is None:
                continue
            place = places[source]
            if isinstance(node.op, nn.Transpose):
                place = [place[axis] for axis in node.op.perm]
            elif type(node.op) is nn.Reshape:
                place = indices.reshape(place, source.shape, node.output.shape)
            places[node.output] = place
        return places[self.frame.algorithm.block.results[0]]
