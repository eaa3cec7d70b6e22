"""Estimated cycles for a convolution, direct and with each of Winograd's tiles."""

from __future__ import annotations

import itertools
import math
import statistics

from tenon.backends.cpu.matmul.winograd_tiles import Tiles
from tenon.backends.targets import Target
from tenon.backends.targets.instructions import Dot
from tenon.ir import dims, nn, winograd
from tenon.ir.dims import Shape
from tenon.ir.weights.winograd import WinogradWeights

_IMAGE_SIDE = 512
_MEMORY_BYTES_PER_CYCLE = 6
_WEIGHT_PENALTY = 0.25
"""Weights cost disk, memory and loading time too: this much of their time from memory is added."""
_INPUT_CYCLES, _OUTPUT_CYCLES = 2.0, 1.25
"""To transform one vector of one point along one axis."""
_LATENCY_BOUND_ROWS = 4
_INTEGER_WEIGHT_CYCLES = 2.0
"""To transform one vector of one point of the weights."""

Tile = tuple[int, ...]
"""The outputs along each axis."""


class ConvolutionCosts:
    def __init__(self, op: nn.Conv, weights: tuple[int, ...], result: Shape, target: Target) -> None:
        self.op, self.weights, self.result, self.dilations = op, weights, result, op.dilations
        self.columns, self.channels, *self.window = weights
        self.axes = sum(taps > 1 for taps in self.window)
        batch, _, space = op.split(result)
        self.images, self.sides = dims.guess(batch, 1), [dims.guess(side, _IMAGE_SIDE) for side in space]
        self.lanes = target.vector_bytes // 4
        self.column_vectors = -(-self.columns // self.lanes)

    def tile_shapes(self, spans: tuple[int, ...]) -> list[Tile]:
        sides = [
            [m for m in range(min(taps, 2), max(spans)) if winograd.has_transform(m, taps, stride, spans)]
            for taps, stride in zip(self.window, self.op.strides, strict=True)
        ]
        return list(itertools.product(*sides))

    def tiles(self, tile: Tile | None) -> int:
        """Without a tile, here and below, the convolution is the direct one."""
        if tile is None:
            return self.images * math.prod(self.sides)
        steps = zip(self.sides, tile, self.dilations, strict=True)
        return self.images * math.prod(-(-side // (m * d)) * d for side, m, d in steps)

    def float_cycles(self, tile: Tile | None) -> float:
        depth = self._points(tile) * self.channels
        arithmetic = max(self._rows(tile), _LATENCY_BOUND_ROWS) * depth * self.column_vectors / 2
        memory = 4 * depth * self.columns / _MEMORY_BYTES_PER_CYCLE
        return max(arithmetic, memory) + _WEIGHT_PENALTY * memory + self._transforms(tile, self.lanes)

    def integer_cycles(self, direct: Dot, transformed: Dot, tile: Tile | None) -> float:
        dot = transformed if tile else direct
        vectors = self._points(tile) * -(-self.channels // dot.run) * self.column_vectors
        arithmetic = self.tiles(tile) * vectors * dot.cycles
        return arithmetic + self._transforms(tile, 2 * self.lanes) + (vectors * _INTEGER_WEIGHT_CYCLES if tile else 0)

    def _layout(self, tile: Tile) -> WinogradWeights:
        return WinogradWeights(self.weights, self.lanes, tile, self.op.strides)

    def _points(self, tile: Tile | None) -> int:
        return math.prod(self._layout(tile).spans if tile else self.window)

    def _rows(self, tile: Tile | None) -> float:
        """How many tiles need a point, on average."""
        if tile is None or not (places := Tiles(self.op, self._layout(tile), self.result)).is_reordered:
            return self.tiles(tile)
        return statistics.fmean(dims.fixed(end - start) for start, end in places.ranges)

    def _transforms(self, tile: Tile | None, input_lanes: int) -> float:
        each = -(-self.channels // input_lanes) * _INPUT_CYCLES + self.column_vectors * _OUTPUT_CYCLES
        return self.tiles(tile) * self._points(tile) * self.axes * each if tile else 0
