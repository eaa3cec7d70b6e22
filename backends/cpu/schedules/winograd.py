"""The schedule for a convolution whose weights were transformed for Winograd's algorithm.

A tile of outputs needs one product for each point of its input patch, instead of one for each output and tap.
Along a dilated axis, a tile's outputs lie one dilation apart. With a stride of 2, the even and the odd inputs are
transformed apart, and their outputs added.

for each block of tiles:    shared among threads, panel by panel
    transform each tile's patch, padding included, into scratch memory
    for each panel of output channels:
        for each point: multiply [tiles, channels] by [channels, panel]
        transform each tile back, apply the fused ops, and store it
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Literal

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Code, Memory, Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.emit.notes import prepare_once
from tenon.backends.cpu.emit.vectors import LINE_BYTES
from tenon.backends.cpu.matmul.microkernel import Place, Rows
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.cpu.matmul.tiling import Problem, lead, winograd_block
from tenon.backends.cpu.matmul.winograd_tiles import Tiles
from tenon.backends.expressions import indices
from tenon.backends.expressions.rules import padded_input
from tenon.backends.targets import KIB
from tenon.ir import dims, nn
from tenon.ir.dims import Dim
from tenon.ir.types import Array
from tenon.ir.weights.winograd import Winograd
from tenon.ir.winograd import Transforms

Read = Callable[[Sequence[Dim]], Register]
Write = Callable[[Sequence[Dim], Register], None]
Transform = Callable[[Code, Array, list[Register]], list[Register]]
Which = Literal["A", "G", "B"]


class Convolution:
    factors = "float32"
    """The dtype of the transformed inputs and weights."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.code, self.vectors = frame, frame.code, frame.vectors
        self.product = product = Product(frame, frame.algorithm.contractions[0])
        op, weights = product.node.op, product.packing
        assert isinstance(op, nn.Conv) and isinstance(weights, Winograd) and product.packed is not None
        self.op, self.weights, self.outputs, self.spans = op, product.packed, weights.outputs, weights.spans
        self.matrices = weights.matrices
        self.points, self.channels = math.prod(self.spans), weights.shape[1]

        self.space = op.split(product.node.output.shape)[2]
        self.places = Tiles(op, weights, product.node.output.shape)
        self.tiles = self.places.count
        overhang = [n * stride for n, stride in zip(self.places.overhang, op.strides, strict=True)]
        self.source = padded_input(frame.algorithm, op, product.node.inputs[0], overhang)

        self.tiling = product.tiling(self.tiles)
        self.block_tiles = self.tiles_in_block(Problem(self.tiles, weights.shape[0], self.channels, product.dtype))
        self.weight_lead = lead(frame.knobs, "weights_kib", 16, (4, 64)) * KIB // 4
        self.tile_lead = lead(frame.knobs, "tiles", 2, (1, 4))
        self.input_plane = plane_size(self.block_tiles * self.channels, self.factors)
        self.sum_plane = plane_size(self.block_tiles * self.tiling.width, product.computed)
        self.inputs = frame.scratch(self.factors, self.points * self.input_plane)
        self.sums = frame.scratch(product.computed, self.points * self.sum_plane)

    def tiles_in_block(self, problem: Problem) -> int:
        return winograd_block(self.frame.target, self.frame.knobs, self.tiling, problem, self.points)

    def write(self) -> Dim:
        """Writes the kernel, and returns its cost in flops."""
        code = self.code
        blocks = Rows(self.frame, self.tiles, self.block_tiles)
        panels = dims.ceildiv(self.product.columns, self.tiling.width)
        start, end = self.frame.share(blocks.count * panels)
        with code.loop(code.let(dims.ceildiv(end, panels)), code.let(start // panels), limit=blocks.count) as block:
            first, count = blocks.tile(block)
            prepare_once(self.frame, block, functools.partial(self.transform_block, first, count))
            low = code.let(dims.maximum(start - block * panels, 0))
            with code.loop(code.let(dims.minimum(end - block * panels, panels)), low, limit=panels) as panel:
                with self.frame.flushing():
                    self.multiply_block(first, count, blocks.heights, panel)
                with code.loop(count, limit=self.block_tiles) as tile:
                    self.finish_tile(self.corner(first + tile), tile, panel)
        return self.tiles * self.points * self.channels * (2 * self.product.columns + 32)

    def transform_block(self, first: Dim, count: Dim) -> None:
        with self.frame.flushing(), self.code.loop(count, limit=self.block_tiles) as tile:
            self.transform_patch(self.corner(first + tile), tile)

    def corner(self, tile: Dim) -> list[Dim]:
        """The batch and the position of the tile's first output."""
        number = self.code.let(self.places.in_grid(tile)) if self.places.is_reordered else tile
        batch, *places = (self.code.let(n) for n in indices.unflatten(number, self.places.grid))
        steps = zip(places, self.outputs, self.op.dilations, strict=True)
        return [batch, *(self.code.let(n // d * (m - 1) * d + n) for n, m, d in steps)]

    def position(self, corner: Sequence[Dim], offsets: Sequence[Dim]) -> list[Dim]:
        return [n + k * d for n, k, d in zip(corner[1:], offsets, self.op.dilations, strict=True)]

    def read(self, corner: Sequence[Dim], point: Sequence[Dim], channel: Dim) -> Register:
        first = [corner[0], *(n * stride for n, stride in zip(corner[1:], self.op.strides, strict=True))]
        index = self.op.join(corner[0], channel, self.position(first, point))
        return self.as_factor(self.frame.emitter.element(self.source, index))

    def input_address(self, tile: Dim, point: Sequence[Dim], channel: Dim) -> Dim:
        return indices.flatten(point, self.spans) * self.input_plane + tile * self.channels + channel

    def each_channel(self, body: Callable[[Dim], None]) -> None:
        self.vectors.sweep(self.channels, [4 * self.frame.lanes // np.dtype(self.factors).itemsize], body)

    def transform_patch(self, corner: list[Dim], tile: Dim) -> None:
        with self.prefetching(corner):
            self.each_channel(lambda channel: self.transform(lambda at: self.read(corner, at, channel), tile, channel))

    def transform(self, read: Read, tile: Dim, channel: Dim) -> None:
        def write(point: Sequence[Dim], value: Register) -> None:
            self.vectors.store(self.inputs, self.input_address(tile, point, channel), value)

        separable(self.frame, "B", self.matrices, self.factors, read, write)

    def as_factor(self, value: Register) -> Register:
        return value if value.dtype == self.factors else self.code.convert(tirx.Cast, self.factors, value)

    def unscaled(self, total: Register) -> Register:
        return total

    def prefetching(self, corner: list[Dim]) -> AbstractContextManager[None]:
        return self.vectors.prefetching(corner[-1], self.tile_lead * self.outputs[-1] * self.op.dilations[-1])

    def multiply_block(self, first: Dim, count: Dim, known: Sequence[int], panel: Dim) -> None:
        """Fills `sums` for the `count` tiles from `first` on. That count is one of those `known`."""
        self.multiply(Rows(self.frame, count, self.tiling.rows, known), panel)

    def multiply(self, rows: Rows, panel: Dim) -> None:
        """For a schedule that multiplies every tile at every point."""
        raise NotImplementedError

    def sum_outputs(self, tile: Dim, panel: Dim, results: Memory) -> None:
        code, width, lanes = self.code, self.tiling.width, self.tiling.lanes
        with code.loop(self.tiling.vectors) as vector, self.vectors.vector(lanes) as lane:
            column = vector * lanes + lane

            def read(point: Sequence[Dim]) -> Register:
                plane = indices.flatten(point, self.spans) * self.sum_plane
                return self.vectors.load(self.sums, plane + tile * width + column)

            def write(offsets: Sequence[Dim], value: Register) -> None:
                self.vectors.store(
                    results, indices.flatten(offsets, self.outputs) * width + column, self.unscaled(value)
                )

            separable(self.frame, "A", self.matrices, self.product.computed, read, write)

    def finish_tile(self, corner: list[Dim], tile: Dim, panel: Dim) -> None:
        code, width = self.code, self.tiling.width
        results = code.allocate(self.product.computed, math.prod(self.outputs) * width)
        self.sum_outputs(tile, panel, results)
        with ExitStack() as loops, self.prefetching(corner):
            offsets = []
            for first, size, m, d in zip(corner[1:], self.space, self.outputs, self.op.dilations, strict=True):
                inside = m if size % (m * d) == 0 else code.let(dims.clamp(dims.ceildiv(size - first, d), 0, m))
                offsets.append(loops.enter_context(code.loop(inside, limit=m)))
            index = [corner[0], *self.position(corner, offsets), 0, 0]
            sums = Place(results, indices.flatten(offsets, self.outputs) * width)
            self.product.finish_row(self.tiling, index, panel, sums)


def separable(frame: Frame, which: Which, each: list[Transforms], dtype: str, read: Read, write: Write) -> None:
    """Applies a matrix along each axis in turn. Between axes, the vectors wait on the stack."""
    matrices = [getattr(transforms, which) for transforms in each]
    shape = [matrix.shape[1] for matrix in matrices]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    transform = _sum_of_phases if which == "A" else _each_phase
    for axis in reversed(axes):
        size, shape[axis] = shape[axis], len(matrices[axis])
        read_next, write_here = (read, write) if axis == axes[0] else _staging(frame, tuple(shape), dtype)
        with ExitStack() as loops:
            index = [loops.enter_context(frame.code.loop(1 if a == axis else n)) for a, n in enumerate(shape)]
            values = [read(nn.replaced(index, axis, n)) for n in range(size)]
            for n, value in enumerate(transform(frame.code, matrices[axis], each[axis].stride, values)):
                write_here(nn.replaced(index, axis, n), value)
        read = read_next


def _staging(frame: Frame, shape: tuple[int, ...], dtype: str) -> tuple[Read, Write]:
    width, vectors = frame.vectors.width, frame.vectors
    memory = frame.code.allocate(dtype, math.prod(shape) * width)
    return (
        lambda index: vectors.load_whole(memory, indices.flatten(index, shape) * width, width),
        lambda index, value: vectors.store_whole(memory, indices.flatten(index, shape) * width, value, width),
    )


def plane_size(count: int, dtype: str) -> int:
    """A line is added to each point's plane, so that the planes do not share cache sets."""
    return count + LINE_BYTES // np.dtype(dtype).itemsize


def combination(code: Code, weights: Array, values: Sequence[Register]) -> Register:
    """The weighted sum, starting from a term that needs no product."""
    terms = sorted(((float(w), v) for w, v in zip(weights, values, strict=True) if w), key=lambda term: term[0] != 1)
    (weight, total), *rest = terms
    total = total if weight == 1 else code.op(tirx.Mul, total, weight)
    for weight, value in rest:
        if abs(weight) == 1:
            total = code.op(tirx.Add if weight > 0 else tirx.Sub, total, value)
        elif value.dtype.startswith("float"):
            total = code.multiply_add(value, weight, total)
        else:
            total = code.op(tirx.Add if weight > 0 else tirx.Sub, total, code.op(tirx.Mul, value, abs(weight)))
    return total


def _each_phase(code: Code, matrix: Array, stride: int, values: list[Register]) -> list[Register]:
    results = values[:1] * len(matrix)
    for first in range(stride):
        own = slice(first, None, stride)
        results[own] = _unless_trivial(forward, code, matrix[own, own], values[own])
    return results


def _sum_of_phases(code: Code, matrix: Array, stride: int, values: list[Register]) -> list[Register]:
    phases = [_unless_trivial(_backward, code, matrix[:, n::stride], values[n::stride]) for n in range(stride)]
    return [functools.reduce(functools.partial(code.op, tirx.Add), terms) for terms in zip(*phases, strict=True)]


def _unless_trivial(transform: Transform, code: Code, matrix: Array, values: list[Register]) -> list[Register]:
    """The matrices of a phase with one tap only pick values."""
    if (np.count_nonzero(matrix, axis=1) == 1).all():
        return [combination(code, row, values) for row in matrix]
    return transform(code, matrix, values)


def forward(code: Code, matrix: Array, values: list[Register]) -> list[Register]:
    """Rows of opposite points share their even terms, and their odd terms differ only in sign."""
    combine = functools.partial(combination, code, values=values)
    is_even = np.arange(len(values)) % 2 == 0
    results = [combine(matrix[0])]
    for row in matrix[1:-1:2]:
        even, odd = combine(row * is_even), combine(row * ~is_even)
        results += [code.op(tirx.Add, even, odd), code.op(tirx.Sub, even, odd)]
    return [*results, combine(matrix[-1])]


def _backward(code: Code, matrix: Array, values: list[Register]) -> list[Register]:
    """Even outputs need only the sum of each pair of opposite points, and odd outputs only the difference."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    merged = [[values[0], *(code.op(node, *pair) for pair in pairs), values[-1]] for node in (tirx.Add, tirx.Sub)]
    columns = [0, *range(1, len(values) - 1, 2), -1]
    return [combination(code, row[columns], merged[n % 2]) for n, row in enumerate(matrix)]
