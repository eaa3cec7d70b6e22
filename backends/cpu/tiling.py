"""The parameters of the contraction schedule, and their defaults for a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from tenon.backends.targets import Target
from tenon.ir import dims
from tenon.ir.dims import Dim
from tenon.ir.types import DType, compute_type

_TYPICAL_DIM = 128
_MAX_ROWS = 12
_FMA_UNITS, _FMA_LATENCY, _LOAD_UNITS = 2, 4, 2
_L2_BYTES_PER_CYCLE = 20


@dataclass(frozen=True)
class Problem:
    """`[rows, depth] x [depth, columns]`."""

    rows: Dim
    columns: Dim
    depth: Dim
    dtype: DType


@dataclass(frozen=True)
class Tiling:
    rows: int
    """The most rows in a register tile."""
    vectors: int
    """The vectors in a row of a register tile. A panel of the right operand is this wide."""
    lanes: int
    unroll: int
    """Steps of the depth in one turn of the innermost loop."""
    block_bytes: int
    """The panels that stay in the second cache while the rows pass by."""
    band_bytes: int
    """The rows that stay in the last cache while the blocks pass by."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def typical(dim: Dim) -> int:
    """A guess at a dim, for choices that affect only speed."""
    try:
        guess = dims.substitute(dim, dict.fromkeys(dims.symbols(dim), _TYPICAL_DIM))
    except ZeroDivisionError:
        return _TYPICAL_DIM
    assert isinstance(guess, int)
    return max(guess, 1) if isinstance(dim, int) else max(guess, _TYPICAL_DIM)


def default_tiling(problem: Problem, target: Target, width: int | None = None) -> Tiling:
    """The register tile with the fewest estimated cycles, among those of this width if one is given."""
    lanes = max(target.vector_bytes // max(compute_type(problem.dtype).itemsize, 4), 1)
    rows, columns = typical(problem.rows), typical(problem.columns)

    def tallest(vectors: int) -> int:
        # Beside the totals: a row of the panel, one broadcast, and a product where there is no FMA.
        free = target.registers - vectors - 1 - (not target.has_fma)
        return max(min(free // vectors, _MAX_ROWS, rows), 1)

    def cycles(vectors: int) -> tuple[float, int]:
        tiles, panels = -(-rows // tallest(vectors)), -(-columns // (vectors * lanes))
        height = rows / tiles
        step = max(
            max(height * vectors, _FMA_UNITS * _FMA_LATENCY) / _FMA_UNITS,
            (height + vectors) / _LOAD_UNITS,
            vectors * target.vector_bytes / _L2_BYTES_PER_CYCLE,
        )
        return round(tiles * panels * step), abs(vectors - 2)

    vectors = min(range(1, 5), key=cycles) if width is None else max(width // lanes, 1)
    height = tallest(vectors)
    unroll = 4 if height * vectors <= 16 else 2
    return Tiling(height, vectors, lanes, unroll, target.l2_bytes // 4, 4 * target.l2_bytes)


def winograd_block(target: Target, tiling: Tiling, points: int, channels: int, columns: int) -> int:
    """The most tiles to transform at a time: enough to reuse the weights, few enough to stay in the second cache."""
    fitting = target.l2_bytes // 2 // (4 * points * (channels + tiling.width)) // tiling.rows
    weights_fit = 4 * points * channels * columns <= target.l2_bytes // 2
    return tiling.rows * (min(max(fitting, 1), 3) if weights_fit else min(max(fitting, 5), 8))
