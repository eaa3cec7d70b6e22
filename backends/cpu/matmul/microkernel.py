"""The register tile: the innermost loops of every matrix product.

Tiles of each height have code of their own, since a guard inside a tile costs more than half its speed.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Memory, Register, Variable
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.emit.vectors import LINE_BYTES
from tenon.backends.cpu.matmul import dots
from tenon.backends.cpu.matmul.tiling import Tiling
from tenon.backends.expressions import indices, scalars
from tenon.ir import dims
from tenon.ir.dims import Dim
from tenon.ir.types import DType, compute_type, is_float
from tenon.ir.weights.packed import Interleaved

_CHAINS = 8
_MEMORY_BOUND_ROWS = 2
"""So few rows leave no arithmetic to hide a prefetch behind, and the hardware streams faster alone."""


Left = Callable[[int, Sequence[Dim], Dim], Register]
Turn = Callable[[Dim], None]
"""Writes something into the innermost loop, given the number of its turn."""
_Totals = Iterator[tuple[tuple[int, int], Register]]
"""Each vector of a tile's sums, after its row and its number in the row."""


@dataclass(frozen=True)
class Place:
    """Where something starts in memory."""

    memory: Memory
    offset: Dim


@dataclass(frozen=True)
class Prefetch:
    """Fetches `panel` while `tiles` tiles are summed. This is the one at `tile` among them."""

    panel: Place
    tile: Dim
    tiles: Dim


class Rows:
    """Rows cut into the fewest tiles, whose heights differ by one at most."""

    def __init__(self, frame: Frame, rows: Dim, tallest: int, among: Sequence[int] = ()) -> None:
        """If `rows` is known to be one of `among`, code is written only for the heights that those give."""
        self._frame, self.code, self.tallest = frame, frame.code, tallest
        self.count = self.code.let(dims.ceildiv(rows, tallest))
        self._short = self.code.let(rows // self.count)
        self._taller = self.code.let(rows - self._short * self.count)
        self.heights = list(range(tallest, 0, -1))
        if known := [rows] if isinstance(rows, int) else among:
            cuts = [(n, max(-(-n // tallest), 1)) for n in known]
            self.heights = sorted({h for n, count in cuts for h in (n // count, -(-n // count))}, reverse=True)

    def tile(self, number: Dim) -> tuple[Dim, Dim]:
        """The first row and the height."""
        first = number * self._short + dims.minimum(number, self._taller)
        return self._frame.opaque(first), self.code.let(self._short + dims.less(number, self._taller))

    def for_height(self, height: Dim, write: Callable[[int], None]) -> None:
        def pick(first: int, *others: int) -> None:
            if others:
                self.code.branch(self.code.equal(height, first), lambda: write(first), lambda: pick(*others))
            else:
                write(first)

        pick(*self.heights)


@dataclass(frozen=True)
class Microkernel:
    frame: Frame
    tiling: Tiling
    dtype: DType
    outer: Sequence[Dim]
    run: Dim
    """The depth is a nest of `outer` loops around one `run`, along which the left operand is evenly spaced."""
    weights: DType | None = None
    """What the panels hold, if that is narrower than `dtype`."""
    dot: Interleaved | None = None
    """If the weights are so, each step of `run` is one of their runs. `left` still counts elements, and reads vectors.

    For an instruction that takes several rows, `left` gives those as one row: see `Staging`.
    """
    afterwards: Callable[[int, Place, Place, Dim], None] | None = None
    """Adds what `left` leaves out, given the height, the panel, the result and its stride."""
    spare: int = 0
    """So many vectors at the end of a panel's rows hold no columns, and are not summed."""

    @property
    def instruction_rows(self) -> int:
        return self.tiling.dot.rows if self.tiling.dot else 1

    @property
    def step_size(self) -> int:
        return self.tiling.width * (self.dot.run if self.dot else 1)

    def sum(
        self,
        height: int,
        *,
        left: Left,
        panel: Place,
        result: Place,
        stride: Dim,
        prefetch: Prefetch | None = None,
        meanwhile: Turn = lambda turn: None,
    ) -> None:
        """`left(row, outer index, place in the run)` times a panel. Rows of the result are `stride` apart.

        `meanwhile` writes other work, which the multiplications then hide.
        """
        with self.frame.flushing() if is_float(self.dtype) else nullcontext():
            write, fetch = self._sum if self.dot is None else self._sum_runs, self._prefetcher(height, prefetch)

            def each_turn(turn: Dim) -> None:
                fetch(turn)
                meanwhile(turn)

            for (row, n), value in write(height, left, panel, each_turn):
                address = result.offset + row * stride + n * self.tiling.lanes
                self.frame.vectors.store_whole(result.memory, address, value, self.tiling.lanes)
        if self.afterwards is not None:
            self.afterwards(height, panel, result, stride)

    def _sum(self, height: int, left: Left, panel: Place, each_turn: Turn) -> _Totals:
        code, tiling = self.frame.code, self.tiling
        computed = compute_type(self.dtype).name
        # Widened weights arrive faster than the few sums of a short tile can take them, so those are split.
        used = tiling.vectors - self.spare
        wanted = _CHAINS // (height * used) if self.weights is not None else 1
        places = list(itertools.product(range(height), range(used)))
        chains = [
            {place: Variable(code, computed, tiling.lanes) for place in places}
            for _ in range(min(max(wanted, 1), tiling.unroll))
        ]
        for total in (total for totals in chains for total in totals.values()):
            total.set(code.constant(0, computed))

        with ExitStack() as loops:
            outer = [loops.enter_context(code.loop(extent)) for extent in self.outer]
            runs_done = indices.flatten(outer, self.outer)

            def step(position: Dim, totals: dict[tuple[int, int], Variable], read: Left = left) -> None:
                start, size = (
                    panel.offset + (runs_done * self.run + position) * self.step_size,
                    self.step_size // tiling.vectors,
                )
                right = [self._load(panel.memory, start + n * size, size) for n in range(used)]
                for row in range(height):
                    scalar = read(row, outer, position)
                    for n, vector in enumerate(right):
                        totals[row, n].set(self._multiply_add(scalar, vector, totals[row, n].value))

            turns = self.run // tiling.unroll
            with code.loop(turns) as turn:
                each_turn(runs_done * turns + turn)
                read = self._by_lane(left, outer, turn * tiling.unroll)
                for n in range(tiling.unroll):
                    step(turn * tiling.unroll + n, chains[n % len(chains)], read)
            with code.loop(self.run, turns * tiling.unroll) as position:
                step(position, chains[0])

        for place in places:
            yield place, functools.reduce(functools.partial(code.op, tirx.Add), [each[place].value for each in chains])

    def _by_lane(self, left: Left, outer: Sequence[Dim], first: Dim) -> Left:
        """For the turn that starts at `first`. Where it pays, one load brings several steps of a row."""
        code, vectors = self.frame.code, self.frame.vectors
        count = min(self.frame.target.factor_lanes, self.tiling.lanes, self.tiling.unroll)
        if count == 1:
            return left
        with code.trial(), vectors.vector(count) as lane, vectors.watch() as loaded:
            left(0, outer, first + lane)
            if {vectors.slope(address) for _, address in loaded} != {1}:
                return left

        @functools.cache
        def load(row: int, start: int) -> Register:
            with vectors.vector(count) as lane:
                return left(row, outer, first + start + lane)

        def read(row: int, outer: Sequence[Dim], position: Dim) -> Register:
            step = position - first
            assert isinstance(step, int)
            return load(row, step - step % count).lanes(range(step % count, step % count + 1))

        return read

    def _sum_runs(self, height: int, left: Left, panel: Place, each_turn: Turn) -> _Totals:
        assert self.dot is not None
        code, vectors, tiling, run = self.frame.code, self.frame.vectors, self.tiling, self.dot.run
        dot, size = tiling.dot or self.frame.target.dot_for(run), self.step_size // tiling.vectors
        sums = dots.tile_of_sums(code, self.frame.target, dot, height, tiling.vectors, tiling.lanes)

        with ExitStack() as loops:
            outer = [loops.enter_context(code.loop(extent)) for extent in self.outer]
            runs_done = indices.flatten(outer, self.outer)

            def steps(first: Dim, count: int) -> None:
                def of_row(row: int, step: int) -> Register:
                    runs = min(count, dot.steps) if dot.rows == 1 else dot.steps * dot.rows
                    with vectors.vector(run * runs) as lane:
                        return left(row, outer, (first + step) * run * dot.rows + lane)

                def of_panel(step: int, n: int) -> Register:
                    start = panel.offset + (runs_done * self.run + first + step) * self.step_size
                    return dots.prepare(code, dot, vectors.load_whole(panel.memory, start + n * size, size))

                sums.add(of_row, of_panel, count)

            turns = self.run // tiling.unroll
            # LLVM would unroll a short loop of these whole, reorder its sums, and run out of registers.
            stays_rolled = dot.joins_runs and dot.widened_by is not None and turns not in (0, 1)
            with code.loop(self.frame.rolled(turns) if stays_rolled else turns, limit=turns) as turn:
                each_turn(runs_done * turns + turn)
                for n in range(0, tiling.unroll, dot.runs_together):
                    steps(turn * tiling.unroll + n, dot.runs_together)
            done, count = turns * tiling.unroll, dot.runs_together
            while count:
                with code.loop(self.run // count, done // count) as number:
                    steps(number * count, count)
                done, count = self.run // count * count, count // 2

        for place in itertools.product(range(height), range(tiling.vectors)):
            yield place, sums.total(*place)

    def _prefetcher(self, height: int, prefetch: Prefetch | None) -> Turn:
        """Spreads the requests evenly over all turns, so that the loads never queue behind them."""
        if prefetch is None or height <= _MEMORY_BOUND_ROWS:
            return lambda turn: None
        code, tiling, memory = self.frame.code, self.tiling, prefetch.panel.memory
        per_turn = tiling.unroll * self.step_size
        lines = -(-per_turn * np.dtype(memory.dtype).itemsize // LINE_BYTES)
        # A short tile comes only from a few rows, so it may be the only one.
        fewest = prefetch.tiles if isinstance(prefetch.tiles, int) else 2 if 3 * height > 2 * tiling.rows else 1
        requests = -(-lines // max(fewest, 1))
        pace = code.let(dims.ceildiv(per_turn, prefetch.tiles * requests))
        turns = dims.product(self.outer) * (self.run // tiling.unroll)
        start = code.let(prefetch.panel.offset + prefetch.tile * turns * requests * pace)

        def fetch(turn: Dim) -> None:
            for n in range(requests):
                self.frame.vectors.prefetch(memory, start + (turn * requests + n) * pace)

        return fetch

    def _load(self, memory: Memory, address: Dim, count: int) -> Register:
        stored = self.frame.vectors.load_whole(memory, address, count)
        if stored.dtype == compute_type(self.dtype).name:
            return stored
        source = self.dtype if self.weights is None else self.weights
        return self.frame.emitter.apply(
            lambda x: scalars.cast(scalars.widen(x, source), compute_type(self.dtype)), stored
        )

    def _multiply_add(self, a: Register, b: Register, total: Register) -> Register:
        code = self.frame.code
        if is_float(self.dtype):
            return code.multiply_add(a, b, total)
        return code.op(tirx.Add, code.op(tirx.Mul, a, b), total)
