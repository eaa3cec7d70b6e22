"""Takes the top bit off the bytes of staged rows, and multiplies it apart: x * w = (x & 127) * w + (x & 128) * w.

Bytes of 7 bits leave room in a 16-bit sum for twice the weights. After a ReLU few bytes have the top bit, so each row
keeps a list of the runs that do. Any bytes give the exact sums, but many large ones take longer.
"""

from __future__ import annotations

from tvm import tirx

from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.matmul import dots
from tenon.backends.cpu.matmul.microkernel import Microkernel, Place
from tenon.ir import dims
from tenon.ir.dims import Dim


class TopBits:
    def __init__(self, frame: Frame, tile: Microkernel, rows: int) -> None:
        self._frame, self._tile = frame, tile
        self._runs, self._bits = (frame.scratch("int32", rows * tile.run) for _ in range(2))
        self._counts = frame.code.allocate("int64", rows)

    def take(self, row: Dim, staged: Place) -> None:
        """`staged` is the row's bytes, which have room up to a whole vector."""
        code, vectors, runs, lanes = self._frame.code, self._frame.vectors, self._tile.run, self._tile.tiling.lanes
        count, words = code.counter(), code.allocate("int32", lanes)
        with code.loop(self._frame.rolled(dims.ceildiv(runs, lanes))) as step:
            address = staged.offset + 4 * lanes * step
            values = vectors.load_whole(staged.memory, address, 4 * lanes)
            with code.when(code.any(code.op(tirx.GE, values, 128))):
                vectors.store_whole(staged.memory, address, code.op(tirx.BitwiseAnd, values, 127), 4 * lanes)
                vectors.store_whole(words, 0, dots.as_bits(code, code.op(tirx.BitwiseAnd, values, 128)), lanes)
                with code.loop(dims.minimum(runs - lanes * step, lanes), limit=lanes) as lane:
                    # Each run is written, but only one with a top bit is counted, which needs no branch.
                    place, bits = row * runs + code.as_dim(count.value), vectors.load(words, lane)
                    vectors.store(self._bits, place, bits)
                    vectors.store(
                        self._runs, place, code.convert(tirx.Cast, "int32", vectors.value(lanes * step + lane))
                    )
                    count.update(tirx.Add, code.convert(tirx.Cast, "int64", code.op(tirx.NE, bits, 0)))
        vectors.store(self._counts, row, count.value)

    def add(self, height: int, panel: Place, sums: Place, stride: Dim) -> None:
        """One run at a time, since 128 times a pair of any weights just fits 16 bits."""
        frame, code, vectors, tiling = self._frame, self._frame.code, self._frame.vectors, self._tile.tiling
        assert tiling.dot is not None
        size = self._tile.step_size // tiling.vectors
        with code.loop(frame.rolled(height)) as row:
            count = code.as_dim(vectors.load(self._counts, row))
            with code.when(code.less(0, count)):
                places = [sums.offset + row * stride + n * tiling.lanes for n in range(tiling.vectors)]
                totals = [code.variable(vectors.load_whole(sums.memory, n, tiling.lanes), tiling.lanes) for n in places]
                with code.loop(count) as number:
                    run, bits = (vectors.load(x, row * self._tile.run + number) for x in (self._runs, self._bits))
                    start = panel.offset + code.as_dim(code.convert(tirx.Cast, "int64", run)) * self._tile.step_size
                    for n, total in enumerate(totals):
                        weights = vectors.load_whole(panel.memory, start + n * size, size)
                        total.set(dots.accumulate(code, frame.target, tiling.dot, bits, weights, total.value))
                for place, total in zip(places, totals, strict=True):
                    vectors.store_whole(sums.memory, place, total.value, tiling.lanes)
