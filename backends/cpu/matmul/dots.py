"""Writes exact sums of integer products, with the instruction that a record describes.

`tile_of_sums` holds a register tile, for any instruction. `accumulate` adds one run of one row to one vector of sums,
for the instructions that work so: those with one row, and without `multiplied_by`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Code, Register, Variable, vector_type
from tenon.backends.targets import Target
from tenon.backends.targets.instructions import Dot

Rows = Callable[[int, int], Register]
"""Reads a row's runs from a given one on, as many as one load brings, as a vector of `Dot.left`."""
Weights = Callable[[int, int], Register]
"""Reads, for a run and a vector of columns, what `prepare` gives."""


def prepare(code: Code, dot: Dot, stored: Register) -> Register:
    """The weights of one vector of columns, as `accumulate` takes them."""
    return stored if stored.dtype == dot.right.name else code.convert(tirx.Cast, dot.right.name, stored)


def as_bits(code: Code, runs: Register) -> Register:
    """Runs of the left operand, one in each lane. `accumulate` takes one."""
    if runs.width == 1:
        return code.convert(tirx.Cast, "int32", runs)
    return _reinterpret(code, runs, "int32")


def accumulate(code: Code, target: Target, dot: Dot, left: Register, right: Register, total: Register) -> Register:
    """`left` is a scalar that holds one run's values. The sums wrap, which Winograd's rely on."""
    assert dot.rows == 1 and dot.multiplied_by is None, dot.name
    lanes = total.width
    if not dot.intrinsics:
        return code.op(tirx.Add, total, Register(tirx.Mul(left.spread(lanes), right.expr), "int32", lanes))
    if dot.unpacked_by is not None:
        return _accumulate_unpacked(code, dot, left, as_bits(code, right), total)
    return _accumulate_runs(code, target, dot, [(_copies(code, dot, left, lanes), right)], total)


def _accumulate_runs(
    code: Code, target: Target, dot: Dot, runs: list[tuple[Register, Register]], total: Register
) -> Register:
    """Each run has a vector of each operand. Several are added in 16 bits, before they are widened."""
    lanes = total.width
    # LLVM does not split an intrinsic whose vectors are wider than the CPU's.
    width = max(n for n, (_, feature) in dot.intrinsics.items() if n <= lanes and feature in (None, *target.features))
    sums = []
    for first in range(0, lanes, width):
        places = range(dot.run * first, dot.run * (first + width))
        earlier = [total.lanes(range(first, first + width))] if dot.accumulates else []
        factors = [[x.lanes(places) for x in (reversed(run) if dot.by_lane else run)] for run in runs]
        products = [_apply(code, dot, width, *earlier, *each) for each in factors]
        sums.append(_widen(code, dot, functools.reduce(functools.partial(code.op, tirx.Add), products)))
    result = _pick(sums, range(lanes)) if sums[1:] else sums[0]
    return result if dot.accumulates else code.op(tirx.Add, total, result)


def tile_of_sums(code: Code, target: Target, dot: Dot, height: int, vectors: int, lanes: int) -> Sums:
    """Sums of zero, for `height` rows and `vectors` vectors of columns."""
    kind = _BlockSums if dot.rows > 1 else _HalfSums if dot.multiplied_by else _JoinedSums if dot.joins_runs else Sums
    return kind(code, target, dot, height, vectors, lanes)


class Sums:
    """A register tile, with a lane for each row and column."""

    parts = 1
    """How many registers `dot.rows` rows of one vector of columns take."""

    def __init__(self, code: Code, target: Target, dot: Dot, height: int, vectors: int, lanes: int) -> None:
        self.code, self.target, self.dot, self.lanes = code, target, dot, lanes
        self.rows, self.vectors = range(0, height, dot.rows), range(vectors)
        places = itertools.product(self.rows, self.vectors, range(self.parts))
        self.registers = {place: Variable(code, "int32", lanes) for place in places}
        for register in self.registers.values():
            register.set(code.constant(0, "int32"))

    def add(self, rows: Rows, weights: Weights, count: int) -> None:
        """Adds the products of `count` runs, which is `dot.runs_together` at most."""
        runs = functools.cache(lambda row: as_bits(self.code, rows(row, 0)))
        for step in range(count):
            right = [weights(step, n) for n in self.vectors]
            for row, n in itertools.product(self.rows, self.vectors):
                left, total = runs(row).lanes(range(step, step + 1)), self.registers[row, n, 0]
                total.set(accumulate(self.code, self.target, self.dot, left, right[n], total.value))

    def total(self, row: int, vector: int) -> Register:
        return self.registers[row, vector, 0].value


class _JoinedSums(Sums):
    """Two runs share the instruction that widens their products."""

    def add(self, rows: Rows, weights: Weights, count: int) -> None:
        code, dot = self.code, self.dot
        right = [[weights(step, n) for step in range(count)] for n in self.vectors]
        for row in self.rows:
            left = [_copies(code, dot, as_bits(code, rows(row, step)), self.lanes) for step in range(count)]
            for n in self.vectors:
                runs, total = list(zip(left, right[n], strict=True)), self.registers[row, n, 0]
                total.set(_accumulate_runs(code, self.target, dot, runs, total.value))


class _HalfSums(Sums):
    """Each column has two lanes, one for each half of its runs. They are added only at the end."""

    parts = 2

    def add(self, rows: Rows, weights: Weights, count: int) -> None:
        code, dot, together = self.code, self.dot, 2 if self.dot.joins_runs else 1
        runs = functools.cache(lambda row: as_bits(code, rows(row, 0)))
        for first in range(0, count, together):
            steps = range(first, min(first + together, count))
            right = [[weights(step, n) for step in steps] for n in self.vectors]
            for row in self.rows:
                left = [_copies(code, dot, runs(row).lanes(range(step, step + 1)), self.lanes) for step in steps]
                for n, half in itertools.product(self.vectors, (0, 1)):
                    products = [_multiply_half(code, dot, half, *pair) for pair in zip(left, right[n], strict=True)]
                    joined = functools.reduce(functools.partial(code.op, tirx.Add), products)
                    total = self.registers[row, n, half]
                    total.set(_add_pairs(code, dot, total.value, joined))

    def total(self, row: int, vector: int) -> Register:
        halves = [self.registers[row, vector, half].value for half in (0, 1)]
        return self.code.op(tirx.Add, *(_pick(halves, range(first, 2 * self.lanes, 2)) for first in (0, 1)))


class _BlockSums(Sums):
    """Each register is a block of two rows by two columns. `rows` gives two runs of a row, then two of the next."""

    parts = 2

    def add(self, rows: Rows, weights: Weights, count: int) -> None:
        code, right = self.code, {}
        for n in self.vectors:
            runs = [as_bits(code, weights(step, n)) for step in range(count)]
            runs += [_zeros(code, "int32", self.lanes)] * (2 - count)
            for half, order in enumerate(((0, 4, 1, 5), (2, 6, 3, 7))):  # Each column's two runs come together.
                right[n, half] = _reinterpret(code, _pick(runs, order), self.dot.right.name)
        for row in self.rows:
            left = rows(row, 0)
            for (n, half), columns in right.items():
                total = self.registers[row, n, half]
                total.set(_apply(code, self.dot, self.lanes, total.value, left, columns))

    def total(self, row: int, vector: int) -> Register:
        blocks = [self.registers[row - row % 2, vector, half].value for half in (0, 1)]
        return _pick(blocks, [2 * (row % 2) + lane for lane in (0, 1, 4, 5)])


def _apply(code: Code, dot: Dot, lanes: int, *operands: Register) -> Register:
    dtype, width = ("int32", lanes) if dot.widened_by is None else ("int16", 2 * lanes)
    return _call(code, dot.intrinsics[lanes][0], dtype, width, *operands)


def _widen(code: Code, dot: Dot, sums: Register) -> Register:
    if dot.widened_by is None:
        return sums
    ones = Register(code.constant(1, sums.dtype).spread(sums.width), sums.dtype, sums.width)
    return _apply(code, dot.widened_by, sums.width // 2, sums, ones)


def _multiply_half(code: Code, dot: Dot, half: int, left: Register, right: Register) -> Register:
    assert dot.multiplied_by is not None
    width = right.width // 2
    factors = (x.lanes(range(half * width, (half + 1) * width)) for x in (left, right))
    return _call(code, dot.multiplied_by, "int16", width, *factors)


def _add_pairs(code: Code, dot: Dot, total: Register, products: Register) -> Register:
    if dot.accumulates:
        return _apply(code, dot, total.width, total, products)
    return code.op(tirx.Add, total, _apply(code, dot, total.width, products))


def _accumulate_unpacked(code: Code, dot: Dot, left: Register, right: Register, total: Register) -> Register:
    """The even bytes of two words, and then the odd ones. The instruction that unpacks them also rotates."""
    assert dot.unpacked_by is not None
    for bits in (0, 8):
        words = [code.intrinsic("llvm.fshr", word, word, bits) for word in (left, right)]
        pairs = [_call(code, name, "int32", 1, word) for name, word in zip(dot.unpacked_by, words, strict=True)]
        total = _apply(code, dot, 1, *pairs, total)
    return total


def _call(code: Code, intrinsic: str, dtype: str, width: int, *operands: Register) -> Register:
    call = tirx.call_llvm_pure_intrin(vector_type(dtype, width), intrinsic, *(x.expr for x in operands))
    return code.keep(Register(call, dtype, width))


def _copies(code: Code, dot: Dot, run: Register, lanes: int) -> Register:
    return _reinterpret(code, Register(run.spread(lanes), run.dtype, lanes), dot.left.name)


def _zeros(code: Code, dtype: str, width: int) -> Register:
    return Register(code.constant(0, dtype).spread(width), dtype, width)


def _pick(vectors: Iterable[Register], lanes: Iterable[int]) -> Register:
    """Lanes are numbered through all the vectors."""
    vectors, lanes = list(vectors), list(lanes)
    return Register(tirx.Shuffle([x.expr for x in vectors], lanes), vectors[0].dtype, len(lanes))


def _reinterpret(code: Code, x: Register, dtype: str) -> Register:
    width = x.width * np.dtype(x.dtype).itemsize // np.dtype(dtype).itemsize
    return code.keep(Register(tirx.reinterpret(vector_type(dtype, width), x.expr), dtype, width))
