"""The parameters of the contraction schedule, and their defaults for a CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tenon.backends.targets import KIB, Target
from tenon.backends.targets.instructions import Dot
from tenon.ir import dims
from tenon.ir.choices import Knobs
from tenon.ir.dims import Dim
from tenon.ir.types import F32, DType, compute_type, is_float

_MAX_ROWS, _MAX_VECTORS = 12, 4
_L1_WAYS, _L1_WAY_BYTES = 8, 4096
_FMA_UNITS, _FMA_LATENCY, _LOAD_UNITS = 2, 4, 2
_L2_BYTES_PER_CYCLE = 20
_LOAD_CYCLES = 0.03
_LEAST_INTEGER_TILES = 32
_WORTH_A_TILE = 32


@dataclass(frozen=True)
class Problem:
    """`[rows, depth] x [depth, columns]`."""

    rows: Dim
    columns: Dim
    depth: Dim
    dtype: DType
    constants: int = 0
    """The registers that the innermost loop needs for them."""
    dot: Dot | None = None
    """The instruction, for integers."""
    is_plain: bool = True
    """Whether its schedule has a narrower tile for the last panel."""


@dataclass(frozen=True)
class Tiling:
    rows: int
    """The most rows in a register tile."""
    vectors: int
    """The vectors in a row of a register tile. A panel of the right operand is this wide."""
    lanes: int
    unroll: int
    """Steps of the depth in one turn of the innermost loop."""
    dot: Dot | None = None

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def typical(dim: Dim) -> int:
    """A guess at a dim, for choices that affect only speed."""
    return dims.guess(dim) if isinstance(dim, int) else max(dims.guess(dim), dims.TYPICAL)


def spare_vectors(columns: Dim, vectors: int, lanes: int) -> int:
    """Those of the last panel that hold no columns, if leaving them out is worth a second tile's code."""
    needed = dims.ceildiv(columns, lanes)
    return spare if isinstance(needed, int) and (spare := -needed % vectors) * _WORTH_A_TILE >= needed else 0


class Tilings:
    """The register tiles that fit a problem on a CPU. The default is the one with the fewest estimated cycles."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self.target, self.constants, self.dot = target, problem.constants, problem.dot
        self.heights = problem.dot.heights if problem.dot else ()
        self.lanes = max(target.vector_bytes // max(compute_type(problem.dtype).itemsize, 4), 1)
        self.rows, self.columns = typical(problem.rows), typical(problem.columns)
        self.is_by_lane = target.factor_lanes > 1 and is_float(problem.dtype)
        self.plain_columns = problem.columns if problem.dtype == F32 and problem.is_plain else 0
        self.is_narrow = problem.dtype.itemsize < 4
        self.keeps_product = not (target.has_fma if is_float(problem.dtype) else target.dots[0].accumulates)
        self.sums_apart = self.keeps_product and not is_float(problem.dtype)
        depth_bytes = problem.depth * problem.dtype.itemsize
        self.rows_share_a_set = isinstance(depth_bytes, int) and depth_bytes % _L1_WAY_BYTES == 0

    def width(self, knobs: Knobs, name: str = "width") -> int:
        def cost(width: int) -> float:
            return self._cycles(self._default_rows(width // self.lanes), width // self.lanes)

        # Among tiles that the estimate cannot tell apart: the fastest as measured on AVX2 and AVX-512, and for many
        # narrow registers the one with the fewest loads.
        usual = 3 if self.target.registers <= 16 else 2 if self.target.vector_bytes > 16 else 4
        usual = 2 if self.is_narrow else usual  # Each vector of narrow weights must be widened, once for all rows.
        most = min(-(-self.columns // self.lanes), len(self.heights) or self.target.registers // 4)
        widths = [vectors * self.lanes for vectors in range(1, most + 1)]
        default = min(
            widths[:_MAX_VECTORS], key=lambda width: cost(width) * (1 + abs(width // self.lanes - usual) / 100)
        )
        return knobs.pick(name, default, widths, cost)

    def tiling(self, knobs: Knobs, width: int, prefix: str = "") -> Tiling:
        vectors = max(width // self.lanes, 1)
        # Of the limits that cut a known number of rows alike, only the lowest is a choice.
        limits = range(1, self._fitting_rows(vectors) + 1)
        heights = {-(-self.rows // -(-self.rows // limit)) for limit in limits}
        default = self._default_rows(vectors)
        others = [n for n in heights if -(-self.rows // n) != -(-self.rows // default)]
        rows = knobs.pick(f"{prefix}rows", default, others, lambda rows: self._cycles(rows, vectors))
        # LLVM reorders the sums of unrolled integer steps, and then runs out of registers.
        # For WebAssembly it does so with floats too, and the engine unrolls by itself.
        usual = 1 if self.sums_apart or self.target.arch == "wasm32" else 4 if rows * vectors <= 16 else 2
        usual = self.target.factor_lanes if self.is_by_lane else usual
        usual, least = (self.dot.unroll or usual, self.dot.runs_together) if self.dot else (usual, 1)
        unroll = knobs.pick(f"{prefix}unroll", usual, [n for n in (1, 2, 4, 8) if n >= least], lambda n: 1 + 0.04 / n)
        return Tiling(rows, vectors, self.lanes, unroll, self.dot)

    def _fitting_rows(self, vectors: int) -> int:
        if self.heights:
            return max(min(self.heights[vectors - 1] if vectors <= len(self.heights) else 1, self.rows), 1)
        # Beside the totals: a row of the panel, one broadcast, and a product where no instruction also adds it.
        free = self.target.registers - vectors - 1 - self.keeps_product - self.constants
        if self.is_by_lane:  # Each row keeps several steps in a register.
            return max(min(free // (vectors + 1), self.rows), 1)
        return max(min(free // vectors, self.rows), 1)

    def _default_rows(self, vectors: int) -> int:
        if self.heights:
            return self._fitting_rows(vectors)
        # Rows that share one set of the first cache evict each other unless it has a way for each, and for the panel.
        most = _L1_WAYS - 2 if self.rows_share_a_set else _MAX_ROWS
        # With totals in more than three quarters of the registers, LLVM spills some in an unrolled loop.
        return min(self._fitting_rows(vectors), most, max(self.target.registers * 3 // 4 // vectors, 1))

    def _cycles(self, tallest: int, vectors: int) -> float:
        tiles, panels = -(-self.rows // tallest), -(-self.columns // (vectors * self.lanes))
        last = vectors - spare_vectors(self.plain_columns, vectors, self.lanes)
        return tiles * ((panels - 1) * self._step(self.rows / tiles, vectors) + self._step(self.rows / tiles, last))

    def _step(self, height: float, vectors: int) -> float:
        cycles = max(
            max(height * vectors, _FMA_UNITS * _FMA_LATENCY) / _FMA_UNITS,
            (height + vectors) / _LOAD_UNITS,
            vectors * self.target.vector_bytes / _L2_BYTES_PER_CYCLE,
        )
        # Even while they keep up, loads and the start of each tile take a little from the arithmetic.
        return cycles + (height + vectors) * _LOAD_CYCLES


def cached_count(knobs: Knobs, name: str, default_bytes: int, item_bytes: int, least: int, most: Dim) -> int:
    """How many items make a block that stays in a cache. The parameter is the block's size in KiB."""
    default = max(default_bytes // KIB, 1)

    def count(kib: int) -> int:
        return max(min(kib * KIB // max(item_bytes, 1), dims.bounds(most)[1]), least)

    def blocks(kib: int) -> int:
        return -(-most // count(kib)) if isinstance(most, int) else count(kib)

    # Of the sizes that cut the items alike, the nearest to the default is the choice.
    distinct = {blocks(kib): kib for kib in (max(default * n // 8, 1) for n in (1, 64, 2, 32, 4, 16, 8))}
    return count(knobs.pick(f"{name}_kib", default, distinct.values(), _near(default)))


def lead(knobs: Knobs, name: str, default: int, others: Iterable[int]) -> int:
    """How far ahead to prefetch. With 0 nothing is prefetched."""
    return knobs.pick(f"prefetch_{name}", default, (0, *others), lambda distance: 1.0 if distance else 1.01)


def _near(default: int) -> Callable[[int], float]:
    return lambda value: 1 + math.log2(value / default) ** 2 / 200


def winograd_block(target: Target, knobs: Knobs, tiling: Tiling, problem: Problem, points: int) -> int:
    """The most tiles to transform at a time: enough to reuse the weights, few enough to stay in the second cache."""
    tiles, channels, columns = problem.rows, typical(problem.depth), typical(problem.columns)
    fitting = target.l2_bytes // 2 // (4 * points * (channels + tiling.width)) // tiling.rows
    weights_fit = 4 * points * channels * columns <= target.l2_bytes // 2
    default = min(max(fitting, 1), 3) if weights_fit else min(max(fitting, 5), 8)
    return _block(knobs, tiling, tiles, default)


def integer_winograd_block(target: Target, knobs: Knobs, tiling: Tiling, problem: Problem, points: int) -> int:
    """Each block transforms the weights again, so blocks are larger than for floats."""
    fitting = target.l2_bytes // 2 // (points * (2 * typical(problem.depth) + 4 * tiling.width)) // tiling.rows
    return _block(knobs, tiling, problem.rows, max(fitting, -(-_LEAST_INTEGER_TILES // tiling.rows)))


def _block(knobs: Knobs, tiling: Tiling, tiles: Dim, default: int) -> int:
    # A block larger than all the tiles is no other choice.
    most = -(-dims.bounds(tiles)[1] // tiling.rows)
    default = min(default, most)
    choices = {min(n, most) for n in (1, 2, 3, 4, 6, 8, 12, 18)}
    return min(tiling.rows * knobs.pick("block_tiles", default, choices, _near(default)), dims.bounds(tiles)[1])


def strassen_share(rows: int, columns: int, depth: int, target: Target) -> float:
    """Its estimated time, as a share of the plain product's. Each size spreads the cost of one kind of sum."""
    # Fitted on AVX2. Wider vectors are taken to speed up only the products.
    return 0.885 + (2.5 / max(rows, 1) + 14 / columns + 8 / depth) * max(target.vector_bytes / 32, 1)
