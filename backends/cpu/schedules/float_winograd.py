"""Winograd's schedule for floats, which computes a tile directly where the transforms would spoil it.

The transforms mix a whole patch, so each output gets a rounding error in proportion to the patch's largest input, and
any NaN or infinity there. That is harmless only if each output's own window holds an input of about that size. To show
that it does, a few witnesses are measured, of which each window holds one. An input's size is the largest, over its
channels, of its magnitude times that of its weights.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from tvm import tirx

from tenon.backends.cpu.emit.code import Memory, Register, Variable
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.matmul.microkernel import Microkernel, Place, Prefetch, Rows
from tenon.backends.cpu.schedules import winograd_weights
from tenon.backends.cpu.schedules.winograd import Convolution
from tenon.backends.expressions import indices
from tenon.ir import dims
from tenon.ir.dims import Dim
from tenon.ir.types import F32
from tenon.ir.weights.winograd import WinogradTransform, WinogradWeights

_MOST_CONTRAST = 64.0
"""Between the largest input of a patch and the least of its witnesses."""
_HEADROOM, _LARGEST = 2.0**16, 2.0**112
"""Sizes are measured this many times too large, and must stay below that, so that no transform can overflow."""


def schedule(frame: Frame) -> Dim:
    last = frame.algorithm.block.nodes[-1].op
    if isinstance(last, WinogradTransform):
        return winograd_weights.schedule(frame, last)
    return _FloatConvolution(frame).write()


class _FloatConvolution(Convolution):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.direct_weights, self.channel_weights = self.product.companions
        packing = self.product.node.inputs[1].producer
        assert packing is not None and isinstance(packing.op, WinogradWeights)
        self.layout, self.stored = packing.op, packing.inputs[1].dtype
        self.is_direct = frame.scratch("uint8", self.block_tiles)

    def transform_patch(self, corner: list[Dim], tile: Dim) -> None:
        code, peak = self.code, self.zeros(self.frame.lanes)

        def transform(channel: Dim) -> None:
            largest = self.zeros(self.vectors.width)

            def read(point: Sequence[Dim]) -> Register:
                largest.set(self.larger(largest.value, value := self.read(corner, point, channel)))
                return value

            self.transform(read, tile, channel)
            self.measure(peak, code.convert(tirx.reinterpret, "float32", largest.value), channel)

        def copy() -> None:
            with ExitStack() as loops:
                point = [loops.enter_context(code.loop(self.frame.rolled(span))) for span in self.spans]
                self.each_channel(
                    lambda n: self.vectors.store(
                        self.inputs, self.input_address(tile, point, n), self.read(corner, point, n)
                    )
                )

        with self.prefetching(corner):
            self.each_channel(transform)
        size, least = self.across_lanes(peak), self.least_witness(corner)
        is_even = code.op(tirx.LE, size, code.op(tirx.Mul, least, _MOST_CONTRAST))
        is_direct = code.op(tirx.Not, code.op(tirx.And, is_even, code.op(tirx.LT, size, _LARGEST)))
        self.vectors.store(self.is_direct, tile, code.convert(tirx.Cast, "uint8", is_direct))
        code.branch(is_direct, copy)

    def least_witness(self, corner: list[Dim]) -> Register:
        """A witness in the padding moves to the nearest input, which is in any window that held it and some input."""
        code, op = self.code, self.op
        least = code.variable(code.constant(_LARGEST, "float32"))
        sizes = op.split(self.product.node.inputs[0].shape)[2]
        with ExitStack() as loops:
            point = []
            for axis, (m, taps, stride) in enumerate(self.layout.axes):
                sharing = (taps - 1) // stride + 1  # So many neighbouring windows have an input in common.
                first = loops.enter_context(code.loop(self.frame.rolled(-(-m // sharing)))) * sharing
                middle = ((dims.minimum(first + sharing, m) - 1 + first) * stride + taps - 1) // 2
                start, step = corner[1 + axis] * stride - op.before[axis], op.dilations[axis]
                inside = dims.clamp(middle, dims.ceildiv(-start, step), (sizes[axis] - 1 - start) // step)
                point.append(code.let(dims.clamp(inside, 0, self.spans[axis] - 1)))
            size = self.zeros(self.frame.lanes)
            self.each_channel(lambda channel: self.measure(size, self.read(corner, point, channel), channel))
            found = self.across_lanes(size)
            least.set(code.select(code.op(tirx.LT, found, least.value), found, least.value))
        return least.value

    def multiply_block(self, first: Dim, count: Dim, known: Sequence[int], panel: Dim) -> None:
        """The sums of a point that a tile does not need are left as they were. They reach no output that is stored."""
        code, places = self.code, self.places
        with code.loop(self.points) as point:
            skipped, needing = 0 * first, count
            if places.is_reordered:
                start, end = places.needing(point)
                skipped = code.let(dims.clamp(start - first, 0, count))
                needing = code.let(dims.maximum(dims.minimum(end - first, count) - skipped, 0))
            counts = self.counts_needing() if places.is_reordered else known
            self.multiply_point(point, skipped, Rows(self.frame, needing, self.tiling.rows, counts), panel)

    def counts_needing(self) -> list[int]:
        """How many of a block's tiles may need a point."""
        blocks = Rows(self.frame, self.tiles, self.block_tiles)
        short, taller = divmod(dims.fixed(self.tiles), dims.fixed(blocks.count))
        ends = [n * short + min(n, taller) for n in range(dims.fixed(blocks.count) + 1)]
        pairs = itertools.product(itertools.pairwise(ends), set(self.places.ranges))
        counts = {dims.fixed(dims.minimum(b, d) - dims.maximum(a, c)) for (a, b), (c, d) in pairs}
        return [count for count in counts if count > 0]

    def multiply_point(self, point: Dim, skipped: Dim, rows: Rows, panel: Dim) -> None:
        tiling, size = self.tiling, self.channels * self.tiling.width
        microkernel = Microkernel(self.frame, tiling, F32, [], self.channels)
        origin = (panel * self.points + point) * size
        with self.code.loop(rows.count) as tile:
            top, height = rows.tile(tile)
            top = self.frame.opaque(skipped + top) if skipped != 0 else top
            ahead = Prefetch(Place(self.weights, origin + max(size, self.weight_lead)), tile, rows.count)

            def left(row: int, outer: Sequence[Dim], channel: Dim) -> Register:
                return self.vectors.load(self.inputs, point * self.input_plane + (top + row) * self.channels + channel)

            rows.for_height(
                height,
                lambda height: microkernel.sum(
                    height,
                    left=left,
                    panel=Place(self.weights, origin),
                    result=Place(self.sums, point * self.sum_plane + top * tiling.width),
                    stride=tiling.width,
                    prefetch=ahead if self.weight_lead else None,
                ),
            )

    def sum_outputs(self, tile: Dim, panel: Dim, results: Memory) -> None:
        self.code.branch(
            self.code.op(tirx.NE, self.vectors.load(self.is_direct, tile), 0),
            lambda: self.sum_directly(tile, panel, results),
            lambda: Convolution.sum_outputs(self, tile, panel, results),
        )

    def sum_directly(self, tile: Dim, panel: Dim, results: Memory) -> None:
        """From the patch itself, which has taken the place of its transform."""
        code, width = self.code, self.tiling.width
        taps = [self.frame.rolled(size) for size in self.layout.shape[2:]]
        narrow = None if self.stored == F32 else self.stored
        product = Microkernel(self.frame, replace(self.tiling, unroll=1), F32, taps, self.channels, weights=narrow)
        rows = Rows(self.frame, math.prod(self.outputs), self.tiling.rows)
        with code.loop(rows.count) as number:
            top, height = rows.tile(number)
            corners = [indices.unflatten(top + row, self.outputs) for row in range(self.tiling.rows)]
            corners = [[n * stride for n, stride in zip(at, self.op.strides, strict=True)] for at in corners]
            starts = [code.let(self.input_address(tile, corner, 0)) for corner in corners]
            rows.for_height(
                height,
                lambda height: product.sum(
                    height,
                    left=lambda row, tap, n: self.vectors.load(
                        self.inputs, starts[row] + self.input_address(0, tap, n)
                    ),
                    panel=Place(self.direct_weights, panel * self.product.depth * width),
                    result=Place(results, top * width),
                    stride=width,
                ),
            )

    # Magnitudes are compared by their bits, by which NaN is the largest.

    def zeros(self, width: int) -> Variable:
        return self.code.variable(self.code.constant(0, "int32"), width)

    def larger(self, bits: Register, value: Register) -> Register:
        code = self.code
        return code.op(
            tirx.Max, bits, code.op(tirx.BitwiseAnd, code.convert(tirx.reinterpret, "int32", value), 2**31 - 1)
        )

    def measure(self, size: Variable, value: Register, channel: Dim) -> None:
        code = self.code
        weighted = code.op(
            tirx.Mul, code.op(tirx.Mul, value, _HEADROOM), self.vectors.load(self.channel_weights, channel)
        )
        if 1 < weighted.width < size.width:
            padded = [weighted.expr, *[code.constant(0, "float32").expr] * (size.width - weighted.width)]
            weighted = Register(tirx.Shuffle(padded, list(range(size.width))), "float32", size.width)
        size.set(self.larger(size.value, weighted))

    def across_lanes(self, size: Variable) -> Register:
        bits = self.code.keep(size.value)
        while bits.width > 1:
            half = bits.width // 2
            bits = self.code.op(tirx.Max, bits.lanes(range(half)), bits.lanes(range(half, bits.width)))
        return self.code.convert(tirx.reinterpret, "float32", bits)
