"""Where the tiles of a Winograd convolution lie, and which of them need each point.

A tile that hangs over the edge of the result has no use for its last points along that axis: 7 outputs in tiles of 2
need 15 points, not 16. In a small image that counts, so its tiles are put in an order in which those that need a point
are always neighbours. The last column comes first, then the other columns row by row, and then the corner:

    3 4 5 0
    6 7 8 1
    9 a b 2
    c d e f
"""

from __future__ import annotations

import math

import numpy as np

from tenon.ir import dims, nn
from tenon.ir.dims import Dim, Shape
from tenon.ir.weights.winograd import Winograd

_MOST_REORDERED = 64
"""Among more tiles, those at the edge are too few to matter."""


class Tiles:
    def __init__(self, op: nn.Conv, weights: Winograd, result: Shape) -> None:
        batch, _, space = op.split(result)
        reaches = [m * dilation for m, dilation in zip(weights.outputs, op.dilations, strict=True)]
        counts = [dims.ceildiv(n, reach) for n, reach in zip(space, reaches, strict=True)]
        self.grid = (batch, *(count * dilation for count, dilation in zip(counts, op.dilations, strict=True)))
        self.count = dims.product(self.grid)
        self.overhang = [count * reach - n for count, reach, n in zip(counts, reaches, space, strict=True)]
        """How many outputs of the last tile lie outside the result, along each axis."""
        self._spans = self._needed = weights.spans
        is_small = isinstance(self.count, int) and 1 < self.count <= _MOST_REORDERED
        if is_small and batch == 1 and op.dilations == (1, 1):
            inside = (
                each.A[: len(each.A) - dims.fixed(n)] for each, n in zip(weights.matrices, self.overhang, strict=True)
            )
            self._needed = tuple(int(np.flatnonzero(matrix.any(0))[-1]) + 1 for matrix in inside)

    @property
    def is_reordered(self) -> bool:
        return self._needed != self._spans

    def in_grid(self, tile: Dim) -> Dim:
        """The tile's number if they were counted row by row."""
        if not self.is_reordered or (columns := self.grid[2]) == 1:
            return tile
        last_column = self.grid[1] - 1
        is_in_last, is_corner = dims.less(tile, last_column), dims.less(self.count - 2, tile)
        other = dims.maximum(tile - last_column, 0)
        among_others = other + other // (columns - 1) - is_corner
        return is_in_last * (tile * columns + columns - 1) + (1 - is_in_last) * among_others

    def needing(self, point: Dim) -> tuple[Dim, Dim]:
        """The first tile that needs the point, and the end of them."""
        if not self.is_reordered:
            return 0, self.count
        row = point // self._spans[1]
        without_row = dims.less(self._needed[0] - 1, row)
        without_column = dims.less(self._needed[1] - 1, point - row * self._spans[1])
        dropped = dims.maximum(without_row * self.grid[2], without_column)
        return without_column * (self.grid[1] - 1), self.count - dropped

    @property
    def ranges(self) -> list[tuple[Dim, Dim]]:
        """For each point."""
        return list(map(self.needing, range(math.prod(self._spans))))
