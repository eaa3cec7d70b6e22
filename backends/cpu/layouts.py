"""How the CPU schedules want constant weights stored, which includes the choice of algorithm."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field

from tenon.backends.cpu import dots
from tenon.backends.cpu.tiling import Problem, Tilings, typical
from tenon.backends.targets import Target
from tenon.ir import dims, nn
from tenon.ir.choices import Choice, Knobs
from tenon.ir.dims import Dim, Shape
from tenon.ir.kernel import WinogradWeights
from tenon.ir.types import F32, DType

_TYPICAL_SIDE = 512
_MEMORY_BYTES_PER_CYCLE = 6
_WEIGHT_PENALTY = 0.25
"""Weights cost disk, memory and loading time too: this much of their time from memory is added."""
_INPUT_CYCLES, _OUTPUT_CYCLES = 2.0, 1.25
"""To transform one vector of one point along one axis."""
_LATENCY_BOUND_ROWS = 4
_WORTHWHILE = 0.9


@dataclass(frozen=True)
class Layouts:
    target: Target
    knobs: Knobs = field(default_factory=Knobs)
    tests_borders = False

    def choosing(self, choice: Choice | None) -> Layouts:
        return Layouts(self.target, choice.layout if choice else Knobs())

    def panel_width(self, rows: Dim, columns: Dim, depth: Dim, dtype: DType) -> int:
        problem = Problem(rows, columns, depth, dtype)
        lanes = Tilings(problem, self.target).lanes
        is_narrow = 4 * typical(columns) <= lanes and typical(depth) >= 8 * lanes
        return 1 if is_narrow else self._width(problem)

    def integer_panels(self, rows: Dim, columns: int, depth: int, weights: DType) -> tuple[int, int, DType]:
        return self._width(Problem(rows, columns, depth, weights)), *dots.operands(self.target, weights)

    def _width(self, problem: Problem) -> int:
        if self.target.levels:
            # One vector of the widest level is whole vectors of the others, and still leaves them rows.
            return Tilings(problem, self.target.levels[-1]).lanes
        return Tilings(problem, self.target).width(self.knobs)

    def winograd(self, op: nn.Conv, weights: tuple[int, ...], result: Shape) -> WinogradWeights | None:
        """The tile with the fewest estimated cycles, if it clearly beats the direct convolution."""
        columns, channels, *window = weights
        axes = sum(taps > 1 for taps in window)
        if axes not in (1, 2) or self.choosing(None).panel_width(1, columns, channels * math.prod(window), F32) == 1:
            return None
        batch, _, space = op.split(result)
        images, sides = _guess(batch, 1), [_guess(side, _TYPICAL_SIDE) for side in space]
        lanes = self.target.vector_bytes // 4

        def product(rows: int, points: int) -> float:
            arithmetic = max(rows, _LATENCY_BOUND_ROWS) * points * channels * -(-columns // lanes) / 2
            memory = 4 * points * channels * columns / _MEMORY_BYTES_PER_CYCLE
            return max(arithmetic, memory) + _WEIGHT_PENALTY * memory

        def tiles(outputs: tuple[int, ...]) -> int:
            steps = zip(sides, outputs, op.dilations, strict=True)
            return images * math.prod(-(-side // (m * d)) * d for side, m, d in steps)

        def cycles(outputs: tuple[int, ...]) -> float:
            points = math.prod(m + taps - 1 for m, taps in zip(outputs, window, strict=True))
            vectors = -(-channels // lanes) * _INPUT_CYCLES + -(-columns // lanes) * _OUTPUT_CYCLES
            return product(tiles(outputs), points) + tiles(outputs) * points * axes * vectors

        # Rounding error grows with the span, and multiplies across axes.
        spans = (4, 6, 8) if axes == 1 else (4, 6)
        choices = [[1] if taps == 1 else [span - taps + 1 for span in spans if span > taps] for taps in window]
        # A tile is named by its sides as digits, and the direct convolution by 0.
        by_name = {int("".join(map(str, outputs))): outputs for outputs in itertools.product(*choices)}
        costs = {name: cycles(outputs) for name, outputs in by_name.items()}
        costs[0] = product(images * math.prod(sides), math.prod(window))
        best = min(costs, key=lambda name: costs[name] * (1 if name else _WORTHWHILE))
        if (name := self.knobs.pick("winograd", best, costs, costs.__getitem__)) == 0:
            return None
        width = self._width(Problem(tiles(by_name[name]), columns, channels, F32))
        return WinogradWeights(weights, width, by_name[name])


def _guess(dim: Dim, symbol: int) -> int:
    try:
        return max(dims.bounds(dims.substitute(dim, dict.fromkeys(dims.symbols(dim), symbol)))[0], 1)
    except ZeroDivisionError:
        return symbol
