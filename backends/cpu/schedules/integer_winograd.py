"""Winograd's schedule for integers: factors of 16 bits, sums that wrap at 32, and the direct convolution's very result.

The weights stay bytes in memory. For each block of tiles and each panel, they are transformed into scratch memory one
line of points at a time, just before those points are multiplied.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.matmul.microkernel import Microkernel, Place, Prefetch, Rows
from tenon.backends.cpu.matmul.tiling import Problem, integer_winograd_block
from tenon.backends.cpu.schedules.winograd import Convolution, combination, forward, plane_size
from tenon.ir.dims import Dim
from tenon.ir.types import Array
from tenon.ir.weights.winograd import WinogradIntegers


def schedule(frame: Frame) -> Dim:
    return _IntegerConvolution(frame).write()


class _IntegerConvolution(Convolution):
    factors = "int16"

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        assert isinstance(self.product.packing, WinogradIntegers)
        self.layout = self.product.packing
        *others, self.along_line = [matrices.G for matrices in self.matrices if len(matrices.G) > 1]
        self.across_lines: Array = functools.reduce(np.kron, others) if others else np.ones((1, 1))
        self.taps, self.tap_size = math.prod(self.layout.shape[2:]), self.channels * self.tiling.width
        self.weight_plane = plane_size(self.tap_size, self.factors)
        self.line_weights = frame.scratch(self.factors, len(self.along_line) * self.weight_plane)

    def tiles_in_block(self, problem: Problem) -> int:
        return integer_winograd_block(self.frame.target, self.frame.knobs, self.tiling, problem, self.points)

    def unscaled(self, total: Register) -> Register:
        odd, shift = self.layout.scale
        inverse = int(np.uint32(pow(odd, -1, 2**32)).view(np.int32))
        return self.code.op(tirx.RShift, self.code.op(tirx.Mul, total, inverse), shift)

    def multiply(self, rows: Rows, panel: Dim) -> None:
        code, tiling, span = self.code, self.tiling, len(self.along_line)
        microkernel = Microkernel(self.frame, tiling, self.product.dtype, [], self.channels // 2, dot=self.layout.pairs)
        # The next panel's bytes arrive while all of this one's points are multiplied.
        following, shares = (panel + 1) * self.taps * self.tap_size, rows.count * (self.points // self.taps)
        with code.loop(len(self.across_lines)) as line:
            for number, coefficients in enumerate(self.across_lines):
                code.branch(code.equal(line, number), functools.partial(self.transform_line, coefficients, panel))
            with code.loop(span) as place, code.loop(rows.count) as tile:
                point, (top, height) = line * span + place, rows.tile(tile)
                ahead = Prefetch(Place(self.weights, following), point * rows.count + tile, shares)

                def left(row: int, outer: Sequence[Dim], channel: Dim) -> Register:
                    address = point * self.input_plane + (top + row) * self.channels + channel
                    return self.vectors.load(self.inputs, address)

                rows.for_height(
                    height,
                    lambda height: microkernel.sum(
                        height,
                        left=left,
                        panel=Place(self.line_weights, place * self.weight_plane),
                        result=Place(self.sums, point * self.sum_plane + top * tiling.width),
                        stride=tiling.width,
                        prefetch=ahead if self.weight_lead else None,
                    ),
                )

    def transform_line(self, coefficients: Array, panel: Dim) -> None:
        """`coefficients` combine the taps of the other axes."""
        code, taps, width = self.code, self.along_line.shape[1], 2 * self.tiling.lanes
        origin, used = panel * self.taps * self.tap_size, np.flatnonzero(coefficients)
        with code.loop(self.tap_size // width) as step:

            def read(tap: int) -> Register:
                address = origin + tap * self.tap_size + step * width
                return self.as_factor(self.vectors.load_whole(self.weights, address, width))

            line = [
                combination(code, coefficients[used], [read(int(n) * taps + tap) for n in used]) for tap in range(taps)
            ]
            for place, value in enumerate(forward(code, self.along_line, line)):
                self.vectors.store_whole(self.line_weights, place * self.weight_plane + step * width, value, width)
