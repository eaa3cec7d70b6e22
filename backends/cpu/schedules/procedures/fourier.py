"""The fast Fourier transform, by Stockham's algorithm, which leaves its results in order.

Real and imaginary parts lie in separate arrays. Each stage reads both halves of one pair of arrays, and writes their
sums and turned differences to the other pair, in alternating runs that are twice as long as the last stage's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm import tirx

from tenon.backends.cpu.emit import functions
from tenon.backends.cpu.emit.code import Code, Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.expressions.rules import checked_fourier_length
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim

Complex = Sequence[Register]

_FINE_ROOTS = 64
_GAP = 80
"""Between arrays, whose starts would otherwise all share a cache set."""


def transform(frame: Frame, op: nn.Fourier, x: Value) -> Dim:
    code, vectors, (rows, length, _) = frame.code, frame.vectors, x.shape
    frame.emitter.element(checked_fourier_length(frame.algorithm, length), [])
    stages = _Stages(frame, x.dtype.name, length)
    stages.make_roots(op.sign)
    start, end = frame.share(rows)
    with code.loop(end, start, limit=rows) as row:
        with code.loop(length // stages.lanes) as step, vectors.vector(stages.lanes) as lane:
            stages.store(0, step * stages.lanes, [frame.read(x, [row, step * stages.lanes + lane, n]) for n in (0, 1)])
        last = stages.run()
        with code.loop(length // stages.lanes) as step:
            real, imaginary = stages.load(last, step * stages.lanes)
            pairs = _interleaved(code, real, imaginary, 1)
            vectors.store_whole(frame.result, 2 * (row * length + step * stages.lanes), pairs, 2 * stages.lanes)
    return 128 * rows * length


def _times(code: Code, a: Complex, b: Complex) -> Complex:
    real = code.op(tirx.Sub, code.op(tirx.Mul, a[0], b[0]), code.op(tirx.Mul, a[1], b[1]))
    return real, code.multiply_add(a[0], b[1], code.op(tirx.Mul, a[1], b[0]))


def _interleaved(code: Code, a: Register, b: Register, run: int) -> Register:
    order = [first + side + n for first in range(0, a.width, run) for side in (0, a.width) for n in range(run)]
    return code.keep(Register(tirx.Shuffle([a.expr, b.expr], order), a.dtype, 2 * a.width))


class _Stages:
    """Pairs 0 and 1 of the arrays take turns to hold the signal. Pair 2 holds the roots of unity."""

    def __init__(self, frame: Frame, dtype: str, length: Dim) -> None:
        self.code, self.vectors, self.lanes = frame.code, frame.vectors, frame.lanes
        self.dtype, self.length, self.half, self.stride = dtype, length, length // 2, length + _GAP
        self.memory = frame.scratch(dtype, 6 * self.stride)

    def load(self, pair: Dim, first: Dim, width: int | None = None) -> Complex:
        starts = ((2 * pair + part) * self.stride + first for part in (0, 1))
        return [self.vectors.load_whole(self.memory, start, width or self.lanes) for start in starts]

    def store(self, pair: Dim, first: Dim, value: Complex) -> None:
        for part, x in enumerate(value):
            self.vectors.store_whole(self.memory, (2 * pair + part) * self.stride + first, x, x.width)

    def make_roots(self, sign: int) -> None:
        """Each is the product, in fp64, of a coarse and a fine one, so that few need a sine and a cosine."""
        code, vectors, lanes = self.code, self.vectors, self.lanes
        unit = code.op(tirx.Div, sign * math.tau, code.convert(tirx.Cast, "float64", vectors.value(self.length)))

        def root(steps: Dim) -> Complex:
            angle = code.op(tirx.Mul, code.convert(tirx.Cast, "float64", vectors.value(steps)), unit)
            return [functions.call(code, name, angle) for name in ("cos", "sin")]

        fine, count = [code.allocate("float64", _FINE_ROOTS) for _ in range(2)], dims.minimum(self.half, _FINE_ROOTS)
        with code.loop(count) as n:
            for memory, part in zip(fine, root(n), strict=True):
                vectors.store(memory, n, part)
        with code.loop(dims.ceildiv(self.half, _FINE_ROOTS)) as block:
            coarse = root(block * _FINE_ROOTS)
            with code.loop(count // lanes) as step:
                product = _times(code, coarse, [vectors.load_whole(memory, step * lanes, lanes) for memory in fine])
                self.store(
                    2, block * _FINE_ROOTS + step * lanes, [code.convert(tirx.Cast, self.dtype, x) for x in product]
                )

    def run(self) -> Dim:
        """From pair 0. Gives the pair that holds the result."""
        code, short_stages = self.code, self.lanes.bit_length() - 1
        for stage in range(short_stages):
            self._within_vectors(stage % 2, 1 << stage)
        source, run = code.counter(short_stages % 2), code.counter(self.lanes)
        with code.repeat_while(Register(tirx.LT(run.value.expr, code.dim(self.length)), "bool")):
            self._across_vectors(code.as_dim(source.value, high=1), code.as_dim(run.value, low=1))
            source.update(tirx.BitwiseXor, 1)
            run.update(tirx.LShift, 1)
        return code.as_dim(source.value, high=1)

    def _butterfly(self, source: Dim, first: Dim, root: Complex) -> tuple[Complex, Complex]:
        parts = list(zip(self.load(source, first), self.load(source, first + self.half), strict=True))
        sums, differences = ([self.code.op(node, a, b) for a, b in parts] for node in (tirx.Add, tirx.Sub))
        return sums, _times(self.code, differences, root)

    def _within_vectors(self, source: int, run: int) -> None:
        code, lanes = self.code, self.lanes
        with code.loop(self.half // lanes) as step:
            repeated = [lane // run * run for lane in range(lanes)]
            roots = [Register(tirx.Shuffle([x.expr], repeated), x.dtype, lanes) for x in self.load(2, step * lanes)]
            parts = zip(*self._butterfly(source, step * lanes, roots), strict=True)
            self.store(1 - source, 2 * step * lanes, [_interleaved(code, a, b, run) for a, b in parts])

    def _across_vectors(self, source: Dim, run: Dim) -> None:
        code, lanes = self.code, self.lanes
        with code.loop(code.let(self.half // run)) as number:
            root = self.load(2, number * run, 1)
            with code.loop(run // lanes) as step:
                sums, differences = self._butterfly(source, number * run + step * lanes, root)
                self.store(1 - source, 2 * number * run + step * lanes, sums)
                self.store(1 - source, (2 * number + 1) * run + step * lanes, differences)
