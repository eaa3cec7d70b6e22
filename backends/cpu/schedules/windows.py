"""The schedule for depthwise convolution and pooling with channels last.

for each band of columns, and each line of outputs:    shared among threads
    for each strip of neighbouring outputs in the band, and each vector or two of channels:
        for each line of the window that lies inside the input:
            update every total in the strip, loading each input once
        apply the fused ops, and store the strip

Strips that touch the left or right border have code of their own, with a test before each load.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack

from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.emit.reductions import Reduction
from tenon.backends.cpu.emit.vectors import LINE_BYTES
from tenon.backends.cpu.matmul.tiling import cached_count, lead, typical
from tenon.backends.cpu.schedules.rows import is_costly
from tenon.backends.expressions import indices
from tenon.backends.expressions.algorithm import Window
from tenon.ir import dims, nn
from tenon.ir.dims import Dim
from tenon.ir.types import compute_type

_MAX_UNROLLED_TAPS = 16
_SHORTEST_STRIP, _LONGEST_STRIP = 4, 8
_STRIPS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20)
_FLOPS_PER_OUTPUT = 16
_L2S_IN_L3 = 10
_LARGE_SIDE = 512
"""What a dynamic side is taken to be, since a missing prefetch costs more than a needless one."""


def fits(window: Window | None) -> bool:
    if window is None or not isinstance(op := window.node.op, nn.Windowed):
        return False
    return op.channels_last and isinstance(window.size[-1], int) and window.size[-1] <= _MAX_UNROLLED_TAPS


def schedule(frame: Frame) -> Dim:
    """Writes the kernel, and returns its cost in flops."""
    assert frame.algorithm.window is not None
    _Strips(frame, frame.algorithm.window).write()
    return frame.result_type.size * (3 * dims.product(frame.algorithm.window.size) + _FLOPS_PER_OUTPUT)


class _Strips:
    def __init__(self, frame: Frame, window: Window) -> None:
        self.frame, self.code, self.vectors, self.window = frame, frame.code, frame.vectors, window
        op = window.node.op
        assert isinstance(op, nn.Windowed)
        self.op, self.shape, self.space = op, window.node.output.shape, window.node.inputs[0].shape[1:-1]
        self.stage = frame.algorithm.stages[window.node.output]
        self.taps = typical(window.size[-1])
        self.width = frame.lanes * self._vectors()
        # The strip's totals and one line of weights share the registers.
        fitting = max(frame.target.registers * frame.lanes // self.width - self.taps - 1, _SHORTEST_STRIP)
        choices = [n for n in _STRIPS if n <= fitting + 2]
        # Without vectors, each input is converted by itself, and a long strip shares that among more outputs.
        usual = _LONGEST_STRIP if frame.lanes > 1 else 2 * _LONGEST_STRIP
        longest = frame.knobs.pick("strip", min(usual, fitting), choices, lambda n: 1 + 4 / n**2)
        outputs = self.shape[-2]
        self.length = -(-outputs // -(-outputs // longest)) if isinstance(outputs, int) else longest

        # A function such as SiLU is one long chain for each vector, so it waits for the rest of the pixel.
        self.finishes_pixels = frame.lanes > 1 and any(map(is_costly, frame.algorithm.block.nodes))
        dtype = compute_type(window.node.output.dtype).name
        if self.finishes_pixels:
            self.stride = self.shape[-1] + self.width
            self.totals = frame.scratch(dtype, self.length * self.stride)
        else:
            self.stride, self.totals = self.width, self.code.allocate(dtype, self.length * self.width)

    def _vectors(self) -> int:
        """Two use more of a cache line while it is there. Pixels that are a power of two apart soon evict it."""
        lanes, fit = self.frame.lanes, 2 * (self.taps + _SHORTEST_STRIP + 1) <= self.frame.target.registers
        whole, rest = divmod(typical(self.shape[-1]), 2 * lanes)
        is_useful = 4 < 4 * lanes < LINE_BYTES and whole >= (3 if rest else 1)
        return self.frame.knobs.pick("vectors", 2 if fit and is_useful else 1, (1, 2))

    def _is_far(self) -> bool:
        """Whether the input may lie in main memory. From its last cache, an x86 core follows the lines better alone."""
        x, target = self.window.node.inputs[0], self.frame.target
        is_large = dims.guess(dims.product(x.shape[1:]), _LARGE_SIDE) * x.dtype.itemsize > _L2S_IN_L3 * target.l2_bytes
        return is_large or target.arch != "x86_64"

    def write(self) -> None:
        code, op, lines = self.code, self.op, self.shape[:-2]
        strips = dims.ceildiv(self.shape[-2], self.length)
        # Going down a band of strips keeps the lines that windows share in the cache.
        strip_bytes = typical(dims.product(self.window.size[:-1]) * self.shape[-1]) * self.length * op.strides[-1] * 4
        cached = cached_count(self.frame.knobs, "band", self.frame.target.l2_bytes // 4, strip_bytes, 1, strips)
        per_band, bands = (strips, 1) if self.frame.by_lines else (cached, dims.ceildiv(strips, cached))
        start, end = self.frame.share(pieces := dims.product(lines) * bands)
        with code.loop(end, start, limit=pieces) as piece:
            batch, band, *line = (code.let(n) for n in indices.unflatten(piece, (lines[0], bands, *lines[1:])))
            last = code.let(dims.minimum((band + 1) * per_band, strips))
            with code.loop(last, band * per_band, limit=strips) as strip:
                ahead = lead(self.frame.knobs, "lines", int(self._is_far()), (1, 2))
                with self.vectors.prefetching(line[-1] if line else strip, ahead):
                    self.strip([batch, *line], strip * self.length)

    def strip(self, line: Sequence[Dim], first: Dim) -> None:
        code, op, vectors, lanes = self.code, self.op, self.vectors, self.frame.lanes
        leftmost = first * op.strides[-1] - op.before[-1]
        rightmost = leftmost + (self.length - 1) * op.strides[-1] + (self.taps - 1) * op.dilations[-1]
        is_inside = code.less(-1, dims.minimum(leftmost, self.space[-1] - 1 - rightmost))
        is_whole = self.shape[-2] % self.length == 0
        count = self.length if is_whole else code.let(dims.minimum(self.shape[-2] - first, self.length))
        ranges = [self.taps_inside(axis, position) for axis, position in enumerate(line[1:])]

        def finish(n: Dim, channel: Dim) -> None:
            value = vectors.load_whole(self.totals, self.place(n, channel), vectors.width)
            self.frame.finish(self.window.node, self.stage, [*line, first + n, channel], value)

        def channels(channel: Dim) -> None:
            total = functools.partial(self.total, line, first, channel, ranges)
            code.branch(is_inside, lambda: total(self.window.inside), lambda: total(self.window.bordered))
            if not self.finishes_pixels:
                with code.loop(count) as n:
                    finish(n, channel)

        vectors.sweep(self.shape[-1], sorted({self.width, lanes}, reverse=True), channels)
        if self.finishes_pixels:
            with code.loop(count) as n:
                vectors.sweep(self.shape[-1], [4 * lanes, lanes], functools.partial(finish, n))

    def place(self, n: Dim, channel: Dim) -> Dim:
        """Where a vector of the strip's totals waits."""
        return n * self.stride + (self.vectors.at_lane(channel, 0) if self.finishes_pixels else 0)

    def taps_inside(self, axis: int, position: Dim) -> tuple[Dim, Dim]:
        """The end and the start of the taps that fall inside the input."""
        corner, dilation = position * self.op.strides[axis] - self.op.before[axis], self.op.dilations[axis]
        end = dims.clamp(dims.ceildiv(self.space[axis] - corner, dilation), 0, self.window.size[axis])
        return self.code.let(end), self.code.let(dims.maximum(dims.ceildiv(-corner, dilation), 0))

    def total(
        self, line: Sequence[Dim], first: Dim, channel: Dim, ranges: list[tuple[Dim, Dim]], stage: object
    ) -> None:
        emitter = self.frame.emitter
        strip = [Reduction.of(emitter, stage, [*line, first + n, channel]) for n in range(self.length)]
        totals = [reduction.start(self.vectors.width) for reduction in strip]
        with ExitStack() as loops:
            outer = [loops.enter_context(self.code.loop(*bounds)) for bounds in ranges]
            # In the order of the inputs, so that each is loaded once and soon dead.
            steps = [(n, tap) for n in range(self.length) for tap in range(self.taps)]
            for n, tap in sorted(
                steps, key=lambda step: step[0] * self.op.strides[-1] + step[1] * self.op.dilations[-1]
            ):
                strip[n].accumulate(totals[n], [*outer, tap])
        for n, total in enumerate(totals):
            self.vectors.store_whole(self.totals, self.place(n, channel), total.value, self.vectors.width)
