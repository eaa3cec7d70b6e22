"""How the CUDA schedules want constant weights stored: each column's depth in one run, as tensor cores read it."""

from __future__ import annotations

from tenon.ir import nn
from tenon.ir.choices import Choice
from tenon.ir.dims import Dim, Shape
from tenon.ir.types import I8, I16, U8, Array, DType
from tenon.ir.weights.packed import IntegerPanels
from tenon.ir.weights.winograd import WinogradIntegers, WinogradWeights

PACK_BYTES = 16
"""The widest load of one thread."""
SECTOR_BYTES = 32
"""The least that is fetched from global memory."""


class Layouts:
    tests_borders = True
    rounds_blocks = False
    pixel_bytes = PACK_BYTES
    cache_bytes = 0

    def choosing(self, choice: Choice | None) -> Layouts:
        return self

    def panel_width(self, rows: Dim, columns: Dim, depth: Dim, dtype: DType) -> int:
        """Where a column's run would straddle sectors, the columns lie side by side instead."""
        is_ragged = depth * dtype.itemsize % SECTOR_BYTES != 0 and columns * dtype.itemsize % SECTOR_BYTES == 0
        return columns if is_ragged and isinstance(columns, int) else 1

    def integer_panels(self, rows: Dim, columns: int, depth: int, weights: Array, mostly_small: bool) -> IntegerPanels:
        return IntegerPanels(1, SECTOR_BYTES, U8) if weights.dtype == I8 else IntegerPanels(1, 1, I16)

    def strassen_width(self, rows: Dim, columns: int, depth: int) -> None:
        return None

    def winograd(self, op: nn.Conv, weights: tuple[int, ...], result: Shape) -> WinogradWeights | None:
        return None

    def integer_winograd(self, op: nn.Conv, weights: Array, result: Shape) -> WinogradIntegers | None:
        return None
