"""Vector loops, loads and stores. An index is a dim, and its lane is one of the symbols in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Code, Memory, Register, Variable, integer, vector_type
from tenon.ir import dims
from tenon.ir.dims import Dim, Expr

LINE_BYTES = 64
_NEAR = 2**29


@dataclass(frozen=True)
class Lanes:
    """`index` runs over the first `count` lanes of a vector. The others are never loaded or stored."""

    index: Expr
    width: int
    count: Dim
    guard: Register | None = None
    """Nor are the lanes where this is false."""

    @property
    def is_masked(self) -> bool:
        return self.count != self.width or self.guard is not None


class Vectors:
    def __init__(self, code: Code, has_cache: bool = True) -> None:
        self.code, self._has_cache = code, has_cache
        self.lanes: Lanes | None = None
        self.irregular = 0
        """How many accesses have had to go lane by lane."""
        self._loaded: list[tuple[Memory, Dim]] | None = None
        self._ahead: dict[Expr, Dim] = {}

    @property
    def width(self) -> int:
        """Of the values being computed: 1 outside a vector loop."""
        return self.lanes.width if self.lanes else 1

    @contextmanager
    def prefetching(self, index: Dim, distance: Dim) -> Iterator[None]:
        """Inside, each access that moves with this loop index also asks for its line `distance` turns ahead."""
        self._ahead = {index: index + distance} if isinstance(index, Expr) and dims.is_symbol(index) else {}
        yield
        self._ahead = {}

    def _look_ahead(self, memory: Memory, first: Dim, width: int) -> None:
        if memory.is_large and (later := dims.substitute(first, self._ahead)) != first:
            for offset in range(0, width, LINE_BYTES // np.dtype(memory.dtype).itemsize):
                self.prefetch(memory, later + offset)

    @contextmanager
    def watch(self) -> Iterator[list[tuple[Memory, Dim]]]:
        """Collects what is loaded."""
        self._loaded = []
        yield self._loaded
        self._loaded = None

    @contextmanager
    def using(self, lanes: Lanes | None) -> Iterator[None]:
        outer, self.lanes = self.lanes, lanes
        try:
            yield
        finally:
            self.lanes = outer

    @contextmanager
    def vector(self, width: int, count: Dim | None = None) -> Iterator[Dim]:
        """Makes what is written inside act on a vector, and gives the lane."""
        lanes = Lanes(dims.index(self.code.name("lane"), width), width, width if count is None else count)
        with self.using(lanes if width > 1 else None):
            yield lanes.index if width > 1 else 0

    def sweep(self, extent: Dim, widths: Sequence[int], body: Callable[[Dim], None]) -> None:
        """Writes `body(index)` for all of `0..extent - 1`: whole vectors of each width in turn, then the rest."""
        code, done = self.code, 0 * extent
        for width in widths:
            steps = extent // width
            if steps - done // width != 0:
                with code.loop(steps, done // width) as step, self.vector(width) as lane:
                    body(step * width + lane)
            done = steps * width

        def rest() -> None:
            left = extent - done
            with self.vector(left) if isinstance(left, int) else self.vector(widths[-1], left) as lane:
                body(done + lane)

        if isinstance(extent - done, Expr):
            code.branch(code.less(done, extent), rest)
        elif done != extent:
            rest()

    def varies(self, *index: Dim) -> bool:
        return self.lanes is not None and self.lanes.index in dims.symbols(*index)

    def at_lane(self, dim: Dim, lane: Dim) -> Dim:
        return dim if self.lanes is None else dims.substitute(dim, {self.lanes.index: lane})

    def slope(self, dim: Dim) -> Dim | None:
        return 0 if self.lanes is None else dims.coefficient(dim, self.lanes.index)

    def mask(self) -> Register:
        assert self.lanes is not None
        width, count = self.lanes.width, tirx.Cast("int32", self.code.dim(self.lanes.count))
        positions = tirx.Ramp(integer(0, "int32"), integer(1, "int32"), width)
        counted = Register(tirx.LT(positions, tirx.Broadcast(count, width)), "bool", width)
        return counted if self.lanes.guard is None else self.code.op(tirx.And, counted, self.lanes.guard)

    @contextmanager
    def only_where(self, guard: Register) -> Iterator[None]:
        """Inside, only these of the lanes are in use. It is skipped if that leaves none."""
        assert self.lanes is not None
        guard = Register(guard.spread(self.lanes.width), "bool", self.lanes.width)
        guard = self.code.op(tirx.And, guard, self.mask()) if self.lanes.is_masked else guard
        with self.code.when(self.code.any(guard)), self.using(replace(self.lanes, guard=guard)):
            yield

    @contextmanager
    def _lanes_in_use(self) -> Iterator[Dim]:
        """A loop over them, in which nothing is a vector."""
        lanes, code = self.lanes, self.code
        assert lanes is not None
        self.irregular += 1
        flags = None if lanes.guard is None else self.spilled(code.convert(tirx.Cast, "uint8", lanes.guard))
        with (
            code.loop(lanes.count, limit=lanes.width) as lane,
            self.using(None),
            nullcontext() if flags is None else code.when(code.op(tirx.NE, self.load_whole(flags, lane, 1), 0)),
        ):
            yield lane

    def spilled(self, value: Register) -> Memory:
        """The vector as an array, from which a loop can pick lanes."""
        assert self.lanes is not None
        memory = self.code.allocate(value.dtype, self.lanes.width)
        self.store_whole(memory, 0, value, self.lanes.width)
        return memory

    def each_lane(self, dtype: str, compute: Callable[[Callable[[Dim], Dim]], Register]) -> Register:
        """Builds a vector from scalars. `compute` gets a function that fixes the lane in a dim."""
        lanes, code = self.lanes, self.code
        assert lanes is not None
        stored = "uint8" if dtype == "bool" else dtype
        staging = code.allocate(stored, lanes.width)
        if lanes.is_masked:
            self.store_whole(staging, 0, code.constant(0, stored), lanes.width)
        with self._lanes_in_use() as lane:
            value = compute(lambda dim: dims.substitute(dim, {lanes.index: lane}))
            self.store(staging, lane, code.convert(tirx.Cast, stored, value) if dtype == "bool" else value)
        vector = self.load_whole(staging, 0, lanes.width)
        return code.op(tirx.NE, vector, 0) if dtype == "bool" else vector

    def value(self, dim: Dim) -> Register:
        """A dim as int64 data."""
        slope, code = self.slope(dim), self.code
        if slope is None:
            return self.each_lane("int64", lambda fix: self.value(fix(dim)))
        if self.lanes is None or slope == 0:
            return Register(code.dim(dim), "int64")
        ramp = tirx.Ramp(code.dim(self.at_lane(dim, 0)), code.dim(slope), self.lanes.width)
        return code.keep(Register(ramp, "int64", self.lanes.width))

    def is_nonnegative(self, dim: Dim) -> Register:
        """For a dim that is linear in the lane. With a small slope, 32 bits are enough for the comparison."""
        slope, code = self.slope(dim), self.code
        if self.lanes is None or not isinstance(slope, int) or not 0 < abs(slope) < _NEAR // self.lanes.width:
            return code.op(tirx.GE, self.value(dim), 0)
        first = tirx.Cast("int32", code.dim(dims.clamp(self.at_lane(dim, 0), -_NEAR, _NEAR)))
        ramp = Register(tirx.Ramp(first, integer(slope, "int32"), self.lanes.width), "int32", self.lanes.width)
        return code.op(tirx.GE, ramp, 0)

    def load(self, memory: Memory, address: Dim) -> Register:
        slope, lanes, code = self.slope(address), self.lanes, self.code
        if self._loaded is not None:
            self._loaded.append((memory, address))
        if lanes is None or slope == 0:
            return self.load_whole(memory, address, 1)
        first = self.at_lane(address, 0)
        if slope == 1 and not lanes.is_masked:
            self._look_ahead(memory, first, lanes.width)
            return self.load_whole(memory, first, lanes.width)
        if slope == 1:
            zeros = code.constant(0, memory.dtype).spread(lanes.width)
            operands = self._pointer(memory, first), self.mask().expr, zeros
            loaded = tirx.call_llvm_intrin(vector_type(memory.dtype, lanes.width), "llvm.masked.load", *operands)
            return code.keep(Register(loaded, memory.dtype, lanes.width))
        if isinstance(slope, Expr) and dims.bounds(slope) == (0, 1):
            # An axis that may or may not be broadcast.
            result = Variable(code, memory.dtype, lanes.width)
            code.branch(
                code.equal(slope, 1),
                lambda: result.set(self.load(memory, first + lanes.index)),
                lambda: result.set(self.load(memory, first)),
            )
            return result.value
        if not lanes.is_masked and (picks := self._picks(address - first)) is not None:
            return self._load_and_pick(memory, first, picks)
        return self.each_lane(memory.dtype, lambda fix: self.load(memory, fix(address)))

    def _picks(self, offset: Dim) -> list[int] | None:
        """Each lane's offset, if those are known now and lie within two vectors, as for a stride of 2 or a repeat."""
        assert self.lanes is not None
        if set(dims.symbols(offset)) != {self.lanes.index}:
            return None
        picks = [dims.bounds(self.at_lane(offset, lane))[0] for lane in range(self.lanes.width)]
        return picks if 0 < max(picks) - min(picks) < 2 * self.lanes.width else None

    def _load_and_pick(self, memory: Memory, first: Dim, picks: list[int]) -> Register:
        """Two runs, which may overlap, cover what is picked and reach no further."""
        low, high = min(picks), max(picks)
        width = 1 << (high - low).bit_length() - 1
        second = high + 1 - width
        runs = [self.load_whole(memory, first + start, width).expr for start in (low, second)]
        runs *= -(-len(picks) // (2 * width))  # TVM gives no more lanes than it takes.
        order = [n - low if n < low + width else n - second + width for n in picks]
        return self.code.keep(Register(tirx.Shuffle(runs, order), memory.dtype, len(picks)))

    def store(self, memory: Memory, address: Dim, value: Register) -> None:
        lanes, code = self.lanes, self.code
        if lanes is None:
            self.store_whole(memory, address, value, 1)
        elif self.slope(address) != 1:
            staging = self.spilled(value)
            with self._lanes_in_use() as lane:
                place = dims.substitute(address, {lanes.index: lane})
                self.store_whole(memory, place, self.load_whole(staging, lane, 1), 1)
        elif lanes.is_masked:
            operands = value.spread(lanes.width), self._pointer(memory, self.at_lane(address, 0)), self.mask().expr
            code.add(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.masked.store", *operands)))
        else:
            self._look_ahead(memory, self.at_lane(address, 0), lanes.width)
            self.store_whole(memory, self.at_lane(address, 0), value, lanes.width)

    def load_whole(self, memory: Memory, first: Dim, width: int) -> Register:
        return self.code.keep(Register(tirx.BufferLoad(memory.buffer, self._run(first, width)), memory.dtype, width))

    def store_whole(self, memory: Memory, first: Dim, value: Register, width: int) -> None:
        self.code.add(tirx.BufferStore(memory.buffer, value.spread(width), self._run(first, width)))

    def prefetch(self, memory: Memory, address: Dim) -> None:
        """Asks for a line to be brought into the second cache. Any address is safe."""
        if not self._has_cache:
            return
        options = [integer(value, "int32") for value in (0, 2, 1)]
        self.code.add(
            tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", self._pointer(memory, address), *options))
        )

    def _run(self, first: Dim, width: int) -> list[Any]:
        start = self.code.dim(first)
        return [start if width == 1 else tirx.Ramp(start, integer(1), width)]

    def _pointer(self, memory: Memory, address: Dim) -> Any:
        return tirx.address_of(tirx.BufferLoad(memory.buffer, self._run(address, 1)))
