"""How the CPU schedules want constant weights stored, which includes the choice of algorithm."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tenon.backends.cpu.matmul.tiling import Problem, Tilings, strassen_share, typical
from tenon.backends.cpu.matmul.winograd_costs import ConvolutionCosts, Tile
from tenon.backends.targets import Target
from tenon.backends.targets.instructions import Dot
from tenon.ir import nn
from tenon.ir.choices import Choice, Knobs
from tenon.ir.dims import Dim, Shape
from tenon.ir.types import F32, I16, Array, DType
from tenon.ir.weights.packed import CorrectedPairs, IntegerPanels, ShortSums
from tenon.ir.weights.winograd import WinogradIntegers, WinogradWeights

_WORTHWHILE = 0.9
_STRASSEN_WORTHWHILE, _STRASSEN_WORTH_TRYING = 0.97, 1.05
_SAMPLED_WEIGHTS = 2**16
_CORRECTION_CYCLES = 1.45
"""For one weight and one row."""
_TOP_BIT_CYCLES, _TOP_BIT_ROW_CYCLES = 0.05, 3.0
"""To multiply the few top bits of a run by one vector of columns, and to find them in a vector of a row."""


@dataclass(frozen=True)
class Layouts:
    target: Target
    knobs: Knobs = field(default_factory=Knobs)
    tests_borders = False
    rounds_blocks = True
    pixel_bytes = 0

    @property
    def cache_bytes(self) -> int:
        return self.target.l2_bytes

    def choosing(self, choice: Choice | None) -> Layouts:
        return Layouts(self.target, choice.layout if choice else Knobs())

    def panel_width(self, rows: Dim, columns: Dim, depth: Dim, dtype: DType) -> int:
        problem = Problem(rows, columns, depth, dtype)
        lanes = Tilings(problem, self.target).lanes
        is_narrow = 4 * typical(columns) <= lanes and typical(depth) >= 8 * lanes
        return 1 if is_narrow else self._width(problem)

    def integer_panels(self, rows: Dim, columns: int, depth: int, weights: Array, mostly_small: bool) -> IntegerPanels:
        dot, short_sums = self._dot(weights, mostly_small)
        # The best level needs the narrowest panels, and the others lose next to nothing by them.
        best = self.target.using_dot().levels[-1] if self.target.dot_levels else self.target
        tiled_by = best.dot_for(dot.run, rows=typical(rows), pairs_fit=dot.joins_runs)
        width = self._width(Problem(rows, columns, depth, weights.dtype, dot=tiled_by))
        joins_runs = short_sums is None and self.target.dot_for(dot.run, pairs_fit=True).joins_runs
        return IntegerPanels(width, dot.run, dot.left, short_sums, joins_runs)

    def _dot(self, weights: Array, mostly_small: bool = False) -> tuple[Dot, ShortSums | None]:
        """The best instruction that takes these weights, which have a row for each column."""
        best, *others = (dot for dot in self.target.dots if dot.right.itemsize >= weights.itemsize)
        if best.widened_by is None:
            return best, None
        columns, depth = weights.shape
        sample = np.pad(weights[:: max(weights.size // _SAMPLED_WEIGHTS, 1)], [(0, 0), (0, -depth % best.run)])

        def cycles(dot: Dot, sums: ShortSums | None) -> float:
            """For one vector of columns, and as many steps of the depth as the best instruction takes."""
            if sums is None:
                return dot.cycles * best.run / dot.run
            share = np.count_nonzero(sums.excess(sample.reshape(len(sample), -1, 1, best.run))) / sample.size
            top_bits = _TOP_BIT_CYCLES + _TOP_BIT_ROW_CYCLES / columns if sums.left_bits == 7 else 0
            return dot.cycles + float(share) * self.target.vector_bytes * _CORRECTION_CYCLES + top_bits

        joined = self.target.dot_for(best.run, pairs_fit=True)
        ways = [(others[0], None), (best, ShortSums(1, 8)), (joined, ShortSums(2, 8)), (joined, ShortSums(2, 7))]
        usable = ways[:1] if depth > CorrectedPairs.MAX_DEPTH else ways if mostly_small else ways[:-1]
        return min(usable, key=lambda way: cycles(*way))

    def _width(self, problem: Problem) -> int:
        if len({level.vector_bytes for level in self.target.levels}) > 1:
            # One vector of the widest level is whole vectors of the others, and still leaves them rows.
            return Tilings(problem, self.target.levels[-1]).lanes
        return Tilings(problem, self.target).width(self.knobs)

    def strassen_width(self, rows: Dim, columns: int, depth: int) -> int | None:
        # Two vectors leave a register for the sums that are formed beside the tile's.
        width = max(2 * self.target.vector_bytes // 4, *(level.vector_bytes // 4 for level in self.target.levels), 1)
        share = strassen_share(typical(rows), columns, depth, self.target) * (1 + -columns % (2 * width) / columns)
        if depth % 2 or share > _STRASSEN_WORTH_TRYING:
            return None
        # It has been timed only on x86.
        default = int(share <= _STRASSEN_WORTHWHILE and self.target.arch == "x86_64")
        return width if self.knobs.pick("strassen", default, (0, 1), lambda on: share if on else 1) else None

    def winograd(self, op: nn.Conv, weights: tuple[int, ...], result: Shape) -> WinogradWeights | None:
        layer = ConvolutionCosts(op, weights, result, self.target)
        if layer.axes not in (1, 2) or self.choosing(None).panel_width(1, weights[0], math.prod(weights[1:]), F32) == 1:
            return None
        # Rounding error grows with the span, and multiplies across axes.
        outputs = self._tile(layer.tile_shapes((4, 6, 8) if layer.axes == 1 else (4, 6)), layer.float_cycles)
        if outputs is None:
            return None
        return WinogradWeights(
            weights, self._width(Problem(layer.tiles(outputs), weights[0], weights[1], F32, is_plain=False)), outputs
        )

    def integer_winograd(self, op: nn.Conv, weights: Array, result: Shape) -> WinogradIntegers | None:
        layer, shape = ConvolutionCosts(op, weights.shape, result, self.target), weights.shape
        pairs = next((dot for dot in self.target.dots if (dot.run, dot.right) == (2, I16)), None)
        if layer.axes not in (1, 2) or shape[1] % 2 or pairs is None:
            return None
        exact = [tile for tile in layer.tile_shapes((4, 6)) if WinogradIntegers(shape, 1, tile).is_exact(weights)]
        direct, _ = self._dot(np.moveaxis(weights, 1, -1).reshape(len(weights), -1))
        outputs = self._tile(exact, functools.partial(layer.integer_cycles, direct, pairs))
        if outputs is None:
            return None
        return WinogradIntegers(shape, self._width(Problem(layer.tiles(outputs), shape[0], shape[1], I16)), outputs)

    def _tile(self, tiles: list[Tile], cycles: Callable[[Tile | None], float]) -> Tile | None:
        """The tile with the fewest estimated cycles, if it clearly beats the direct convolution."""
        # A tile is named by its sides as digits, and the direct convolution by 0.
        by_name: dict[int, Tile | None] = {int("".join(map(str, tile))): tile for tile in tiles}
        by_name[0] = None
        costs = {name: cycles(tile) for name, tile in by_name.items()}
        best = min(costs, key=lambda name: costs[name] * (1 if name else _WORTHWHILE))
        return by_name[self.knobs.pick("winograd", best, costs, costs.__getitem__)]
